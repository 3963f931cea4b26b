"""The frame tree as lines or as JSON. Neither recurses, so any depth works."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import fields

import click

from evs.cli import output
from evs.projections.tree import Node

# Deeper than this, the guide lines give way to a number.
INDENT_MAX_LEVELS = 12

_STATUS = {
    "planned": ("○", "blue"),
    "active": ("●", "yellow"),
    "completed": ("✓", "green"),
    "failed": ("✗", "red"),
    "blocked": ("‖", "magenta"),
    "invalidated": ("⊘", "bright_black"),
}


def render_tree(nodes: Sequence[Node], *, full: bool) -> Iterator[str]:
    guides = {nodes[0].id: ("", "")}  # before a frame's own line, and before the lines below it
    for node in nodes:
        own, below = guides.pop(node.id)
        is_deep = node.depth - nodes[0].depth >= INDENT_MAX_LEVELS
        for child in node.children:
            last = child is node.children[-1]
            guides[child.id] = (
                (f"{below}{child.depth}: ", below)
                if is_deep
                else (below + ("└─ " if last else "├─ "), below + ("   " if last else "│  "))
            )
        yield output.dim(own) + _format_headline(node, output.get_width() - len(own))
        margin = below + ("│ " if node.children else "  ")
        for line in _render_details(node, max(30, output.get_width() - len(margin)), full):
            yield output.dim(margin + line)


def _format_headline(node: Node, room: int) -> str:
    sign, colour = _STATUS[node.status]
    facts = [output.one_line(node.id, 40), node.status]
    if node.calls:
        facts += [
            output.plural(node.calls, "call"),
            f"peak {output.abbreviate(node.peak_prompt_tokens)}",
        ]
    if node.parallel:
        facts.append("parallel")
    tail = " · ".join(facts) + ("  ← here" if node.current and node.depth else "")
    title = output.one_line(node.title, max(30, room - len(tail) - 4))
    return f"{click.style(sign, fg=colour)} {output.bold(title)}  {output.dim(tail)}"


def _render_details(node: Node, room: int, full: bool) -> Iterator[str]:
    changed = ", ".join(node.changed_files or ())
    if node.snapshots_missing:
        changed = "unknown, since its snapshots were dropped or are on another machine"
    if not full:
        if node.depth and (text := node.summary or node.criteria):
            yield output.one_line(text if node.summary else f"Done when: {text}", room)
        if changed:
            yield output.one_line(f"Changed: {changed}", room)
        return
    parts = {
        "Done when": node.criteria,
        "Summary": node.summary,
        "Results": node.results,
        "Decisions": "; ".join(node.decisions),
        "Artifacts": ", ".join(node.artifacts),
        "Read": ", ".join(node.files_read),
        "Changed": changed,
    }
    for name, part in parts.items():
        if part:
            yield from output.wrap(output.sanitise(f"{name}: {part}"), room)


def encode_tree(nodes: Sequence[Node]) -> str:
    names = [field.name for field in fields(Node) if field.name != "children"]
    pieces = []
    depth = nodes[0].depth - 1
    for node in nodes:
        if node.depth <= depth:
            pieces.append("]}" * (depth - node.depth + 1) + ", ")
        flat = json.dumps({name: getattr(node, name) for name in names}, ensure_ascii=False)
        pieces.append(flat[:-1] + ', "children": [')
        depth = node.depth
    return "".join(pieces) + "]}" * (depth - nodes[0].depth + 1)
