"""Logged text in Markdown. It is always code, so it makes no link, mention, picture or markup."""

import re

from evs.cli.output import one_line, sanitise


def format_code(text: str) -> str:
    """Return the text as a code span, on one line."""
    fence = _make_fence(text, 1)
    padding = " " * ("`" in text)
    return f"{fence}{padding}{one_line(text)}{padding}{fence}"


def format_block(text: str) -> str:
    """Return the text as a code block that nothing in it can close."""
    fence = _make_fence(text, 3)
    return f"{fence}text\n{sanitise(text)}\n{fence}"


def _make_fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
