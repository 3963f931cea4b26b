"""A replay as a Markdown transcript, to paste into an issue."""

import html
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import click
from msgspec import structs

from evs._text import take_prefix
from evs.cli.output import PROSE_WIDTH, abbreviate, one_line, plural, sanitise
from evs.cli.views.items import render_message
from evs.cli.views.markdown import format_block
from evs.eventstore.messages import Message, Thinking
from evs.projections.context import ContextItem

ISSUE_MAX_CHARS = 65_536
"""What GitHub takes in an issue or a comment."""
EXCERPT_CHARS = 400

_SPEAKERS = {"person": "User", "summary": "Summary", "harness": "Harness"}
_DIALOGUE = ("User", "Model", "Summary", "Pin", "Brief")
_PREAMBLES = {"system": "System text", "tools": "Tool definitions"}


def render_transcript(
    header: Iterable[str], sections: dict[str, Sequence[ContextItem]], *, full: bool
) -> str:
    """Return the terminal's header, then each section's items. Give items of a masked history."""
    parts = [format_block(click.unstyle("\n".join(header)).strip())]
    for title, items in sections.items():
        parts.append(f"### {title} ({plural(len(items), 'item')})")
        for item in items:
            parts += _render_item(item, full)
    return "\n\n".join(parts)


def _render_item(item: ContextItem, full: bool) -> Iterator[str]:
    facts = f"event {item.seq}, about {abbreviate(item.tokens)} tokens"
    if item.changed_by:
        facts += f", cut at event {item.changed_by}"
    if item.message is None or item.role != "assistant":
        yield from _render_part(item, facts, full)
        return
    # One reply may hold thinking, words and calls.
    for _, blocks in groupby(item.message.blocks, type):
        part = structs.replace(item, message=Message("assistant", tuple(blocks)))
        yield from _render_part(part, facts, full)
        facts = "the same event"


def _render_part(item: ContextItem, facts: str, full: bool) -> Iterator[str]:
    """Dialogue is shown whole. The rest is folded, and cut unless `full`."""
    lines = render_message(item.message) if item.message else [sanitise(item.text)]
    text = click.unstyle("\n".join(lines)).strip("\n") or "(no text in the log)"
    name = _name_item(item)
    if name in _DIALOGUE:
        yield f"**{name}** ({facts})"
        yield format_block(text if full else _wrap_lines(text))
        return
    yield f"<details><summary>{name} ({facts})</summary>"
    shown = text if full else take_prefix(text, EXCERPT_CHARS)
    yield format_block(shown)
    if rest := len(text) - len(shown):
        yield f"… and {plural(rest, 'more character')}"
    yield "</details>"


def _name_item(item: ContextItem) -> str:
    calls = item.message.tool_calls if item.message else []
    if calls:
        return "Model calls " + ", ".join(dict.fromkeys(_format_tool(c.name) for c in calls))
    if item.message and (result := item.message.tool_result):
        outcome = "Error" if result.is_error else "Result"
        return f"{outcome} of {_format_tool(item.tool)}" if item.tool else outcome
    if item.message and item.role == "assistant" and item.origin == "model":
        return "Model thinks" if isinstance(item.message.blocks[0], Thinking) else "Model"
    if item.kind == "message":
        return _SPEAKERS.get(item.origin, "Tool")
    return _PREAMBLES.get(item.kind, item.kind.replace("_", " ").capitalize())


def _format_tool(name: str) -> str:
    """Markdown is not read inside a summary tag."""
    return f"<code>{html.escape(one_line(name, 80))}</code>"


def _wrap_lines(text: str) -> str:
    """A code block does not wrap by itself."""
    wrapper = textwrap.TextWrapper(PROSE_WIDTH, break_long_words=False, break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, text.split("\n")))
