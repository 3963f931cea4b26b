"""Writing to a terminal or a pipe. Logged text must pass through `safe` or `one_line` first."""

import json
import os
import re
import shutil
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any
from unicodedata import combining, east_asian_width

import click

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

PIPE_WIDTH = 120
PROSE_WIDTH = 100

# Control characters but for line feed and tab, marks that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_UNSAFE_IN_JSON = re.compile("[\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

QUIET_FOR_S = 0.5


def sanitise(text: str) -> str:
    """The text with everything that could steer a terminal spelled out."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, columns: int | None = None) -> str:
    """Safe text on one line, cut with an ellipsis to fit `columns`."""
    if columns is not None:
        columns = max(columns, 1)
        text = text.lstrip()[: columns * 20]
    line = " ".join(sanitise(text).split())
    if columns is None or count_cells(line[: columns * 2 + 1]) <= columns:
        return line
    line = line[: columns - 1]
    while count_cells(line) >= columns:
        line = line[:-1]
    return line + "…"


def wrap(text: str, columns: int | None = None) -> list[str]:
    """Safe text as lines that fit, keeping its own line breaks."""
    room = columns or min(get_width(), PROSE_WIDTH)
    return [part for line in text.split("\n") for part in textwrap.wrap(line, room) or [""]]


def count_cells(text: str) -> int:
    """How many columns of a terminal the text takes."""
    if text.isascii():
        return len(text)
    return sum(
        0 if combining(char) else 2 if east_asian_width(char) in "WF" else 1
        for char in click.unstyle(text)
    )


def get_width() -> int:
    return shutil.get_terminal_size((PIPE_WIDTH, 24)).columns


def use_colour() -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR"):
        return True
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def dim(text: str) -> str:
    return click.style(text, dim=True)


def bold(text: str) -> str:
    return click.style(text, bold=True)


def show(lines: Iterable[str]) -> None:
    """Print lines made with `click.style`: plain in a pipe, paged if they overflow a terminal."""
    text = "\n".join(lines)
    if sys.stdout.isatty() and text.count("\n") + 2 > shutil.get_terminal_size().lines:
        click.echo_via_pager(text, color=use_colour())
    elif text:
        click.echo(text, color=use_colour())


def show_json(value: object) -> None:
    """Print plain values, dataclasses or msgspec structs as JSON."""
    import msgspec

    click.echo(sanitise_json(json.dumps(msgspec.to_builtins(value), ensure_ascii=False, indent=2)))


def show_result(value: object, as_json: bool, lines: Iterable[str]) -> None:
    """Print a command's result as JSON, or else as the lines made of it."""
    if as_json:
        show_json(value)
    else:
        show(lines)


def sanitise_json(text: str) -> bytes:
    """JSON text as UTF-8, with the controls that JSON allows in strings escaped as well."""
    text = _UNSAFE_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
    return text.encode("utf-8", "backslashreplace")


def warn(message: str) -> None:
    click.echo(f"Warning: {one_line(message)}", err=True)


def remark(message: str) -> None:
    """Say something that is not the command's data."""
    click.echo(one_line(message), err=True)


def format_table(
    headings: Sequence[str], rows: Iterable[Sequence[Any]], right: str = ""
) -> list[str]:
    """Aligned columns of safe text. `right` lists, with commas, the headings that hold numbers.

    The last column is cut to fit the terminal.
    """
    grid = [list(headings), *([one_line(str(cell), 400) for cell in row] for row in rows)]
    widths = [max(count_cells(row[index]) for row in grid) for index in range(len(headings))]
    numeric = [heading in right.split(",") for heading in headings]
    room = max(20, get_width() - sum(widths[:-1]) - 2 * len(widths) + 2)
    lines = []
    for row in grid:
        row[-1] = one_line(row[-1], room)
        padded = [
            " " * (size - count_cells(cell)) + cell
            if flush
            else cell + " " * (size - count_cells(cell))
            for cell, size, flush in zip(row, widths, numeric, strict=True)
        ]
        lines.append("  ".join(padded).rstrip())
    return [dim(lines[0]), *lines[1:]]


def abbreviate(number: float | None) -> str:
    """A size at a glance: 950, 12.3k, 167k, 1.2M. Unknown is a question mark."""
    if number is None:
        return "?"
    for unit, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if abs(number) >= size * 0.9995:
            return f"{number / size:.{0 if abs(number) >= size * 99.95 else 1}f}{unit}"
    return str(round(number))


def format_value(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_time(microseconds: int, pattern: str = "%Y-%m-%d %H:%M") -> str:
    """An event's time in the local zone. Unknown is a dash."""
    if not microseconds:
        return "-"
    return datetime.fromtimestamp(microseconds / 1e6, UTC).astimezone().strftime(pattern)


def draw_bar(share: float, columns: int = 20) -> str:
    filled = min(columns, max(round(share * columns), 1 if share > 0 else 0))
    return "█" * filled + "░" * (columns - filled)


@contextmanager
def show_progress(label: str, *, in_bytes: bool = True) -> Iterator[Callable[[int, int], None]]:
    """A function to call with the bytes done and the total. Only a terminal shows the bar."""
    begun = time.monotonic()
    with ExitStack() as stack:
        bars: list[tuple[Progress, TaskID]] = []

        def advance(done: int, total: int) -> None:
            if not bars and sys.stderr.isatty() and time.monotonic() - begun > QUIET_FOR_S:
                from rich.console import Console
                from rich.progress import DownloadColumn, Progress

                columns = (*Progress.get_default_columns(), *[DownloadColumn()] * in_bytes)
                bar = Progress(*columns, console=Console(stderr=True), transient=True)
                bars.append((stack.enter_context(bar), bar.add_task(label, total=total)))
            for bar, task in bars:
                bar.update(task, completed=done, total=total)

        yield advance


def show_secret_search() -> AbstractContextManager[Callable[[int, int], None]]:
    return show_progress("Finding secrets", in_bytes=False)
