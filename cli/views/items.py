"""Context items as lines: one each at a glance, or whole."""

import re
import textwrap
from collections.abc import Iterator, Sequence

import click

from evs.cli import output
from evs.cli.output import format_value
from evs.eventstore.messages import Message, Text, Thinking, ToolCall, block_text
from evs.projections.context import ContextItem

COLOURS = {
    "system": "blue",
    "tools": "blue",
    "person": "green",
    "model": "cyan",
    "thinking": "bright_black",
    "tool_calls": "yellow",
    "tool_results": "bright_black",
    "harness": "blue",
    "summary": "magenta",
}
LABEL_COLUMNS = 14
# What the user said and what a summary says are worth more than one line at a glance.
PROSE_LINES = 3
MATCH_LINES = 3


def format_heading(sign_columns: int = 0) -> str:
    return output.dim(
        f"{'':{sign_columns}}{'seq':>6}  {'from':{LABEL_COLUMNS}} {'tokens':>6}  text"
    )


def render_items(
    items: Sequence[ContextItem], *, full: bool = False, grep: str | None = None, sign: str = ""
) -> Iterator[str]:
    indent = len(click.unstyle(sign)) + 6 + 2 + LABEL_COLUMNS + 1 + 6 + 2
    room = max(20, output.get_width() - indent)
    for item in items:
        colour = COLOURS[item.category]
        label = output.one_line(format_label(item), LABEL_COLUMNS)
        label += " " * (LABEL_COLUMNS - output.count_cells(label))
        start = (
            f"{sign}{output.dim(f'{item.seq:>6}')}  {click.style(label, fg=colour)} "
            f"{output.abbreviate(item.tokens):>6}"
        )
        if full:
            body = render_message(item.message) if item.message else [output.sanitise(item.text)]
            # Indented, so that logged text cannot pass for a line of the listing.
            yield from (start, textwrap.indent("\n".join(body), " " * 8), "")
            continue
        first, *more = (
            _render_matches(item.text, grep, room) if grep else _render_preview(item, room)
        ) or [""]
        yield f"{start}  {first}".rstrip()
        yield from (" " * indent + line for line in more)


def render_message(message: Message) -> list[str]:
    """A message in full, with a tool call's arguments one below the other."""
    lines = []
    for block in message.blocks:
        if isinstance(block, ToolCall):
            lines.append(click.style(f"→ {output.one_line(block.name)}", fg="yellow"))
            for name, value in block.arguments().items():
                text = textwrap.indent(output.sanitise(format_value(value)), "    ").lstrip()
                lines.append(f"  {output.dim(output.one_line(name) + ':')} {text}")
        elif isinstance(block, Thinking):
            lines.append(output.dim(f"(thinking) {output.sanitise(block.text)}"))
        else:
            lines.append(output.sanitise(block_text(block)))
    return lines


def format_label(item: ContextItem) -> str:
    if item.kind == "tool_call":
        return f"→ {item.tool or 'tool'}"
    if item.role == "tool":
        return f"← {item.tool or 'result'}"
    return item.origin if item.kind == "message" else item.kind.replace("_", " ")


def _render_preview(item: ContextItem, room: int) -> list[str]:
    if item.message and (calls := item.message.tool_calls):
        said = " ".join(block.text for block in item.message.blocks if isinstance(block, Text))
        lines = [output.one_line(said, room)] if said.strip() else []
        named = len(calls) > 1 or bool(lines)
        for call in calls:
            name = f"→ {call.name} " if named else ""
            lines.append(output.one_line(name + format_arguments(call), room))
        return lines
    if item.category in ("person", "summary") or item.kind in ("pin", "brief"):
        text = output.one_line(item.text, room * (PROSE_LINES + 1))
        lines = textwrap.wrap(text, room, max_lines=PROSE_LINES, placeholder=" …")
        return [output.bold(line) if item.origin == "person" else line for line in lines]
    if item.changed_by:
        note = f"[cut at {item.changed_by}] "
        text = output.one_line(item.text, room - len(note))
        return [click.style(note, fg="red") + output.dim(text)]
    text = output.one_line(item.text, room) or "(no text in the log)"
    return [text if item.category == "model" else output.dim(text)]


def format_arguments(call: ToolCall) -> str:
    """The values alone, a path or a command first: the names rarely add anything."""
    arguments = call.arguments()
    telling = ("command", "cmd", "pattern", "file_path", "filePath", "path", "description")
    first = [arguments[name] for name in telling if name in arguments][:2]
    return " · ".join(map(format_value, first or arguments.values()))


def _render_matches(text: str, term: str, room: int) -> list[str]:
    pattern = re.compile(re.escape(term), re.IGNORECASE)
    hits = [found for line in text.split("\n") if (found := pattern.search(line))]
    lines = []
    for hit in hits[:MATCH_LINES]:
        begin = max(0, hit.start() - room // 3)
        line = output.one_line(("…" if begin else "") + hit.string[begin:], room)
        lines.append(pattern.sub(lambda found: click.style(found[0], reverse=True), line))
    if len(hits) > MATCH_LINES:
        lines.append(output.dim(f"and {output.plural(len(hits) - MATCH_LINES, 'more line')}"))
    return lines or [output.one_line(text, room)]
