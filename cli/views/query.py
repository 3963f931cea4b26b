"""A query's result as a table, JSON or CSV."""

import csv
import io
import math
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from itertools import islice
from typing import Any

from evs.cli import output

Rows = Iterable[Sequence[object]]

TABLE_MAX_ROWS = 1_000
CELL_MAX_CHARS = 60

_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def render_table(names: Sequence[str], rows: Rows) -> list[str]:
    shown = [[_to_json(value) for value in row] for row in islice(rows, TABLE_MAX_ROWS + 1)]
    # A comma would split a heading in the list of those that hold numbers.
    headings = [output.one_line(name, CELL_MAX_CHARS).replace(",", "‚") for name in names]
    numeric = [
        heading
        for index, heading in enumerate(headings)
        if any(type(row[index]) in (int, float) for row in shown)
    ]
    grid = [
        [
            *(output.one_line(_format_cell(value), CELL_MAX_CHARS) for value in row[:-1]),
            _format_cell(row[-1]),
        ]
        for row in shown[:TABLE_MAX_ROWS]
    ]
    lines = output.format_table(headings, grid, right=",".join(numeric))
    if len(shown) > TABLE_MAX_ROWS:
        lines.append(output.dim(f"The first {TABLE_MAX_ROWS:,} rows. --csv and --json give all."))
    return lines


def to_objects(names: Sequence[str], rows: Rows) -> list[dict[str, Any]]:
    """A column whose name is taken gets `_1`, `_2` and so on, so that none is lost."""
    keys: list[str] = []
    for name in names:
        choices = (f"{name}_{number}" if number else name for number in range(len(names)))
        keys.append(next(key for key in choices if key not in keys))
    return [dict(zip(keys, map(_to_json, row), strict=True)) for row in rows]


def render_csv(names: Sequence[str], rows: Rows) -> Iterator[str]:
    """One record at a time. Text that a spreadsheet would run gets an apostrophe in front."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    for part in ([names], rows):
        for row in part:
            writer.writerow([_format_csv_field(_to_json(value)) for value in row])
            yield buffer.getvalue().removesuffix("\r\n")
            buffer.seek(0)
            buffer.truncate()


def _to_json(value: Any) -> Any:
    """The value in JSON's terms."""
    if isinstance(value, Decimal):  # DuckDB sums integers as decimals
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {str(key): _to_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_to_json(item) for item in value]
    return value.isoformat() if isinstance(value, datetime | date | time) else str(value)


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}" if abs(value) >= 0.001 or not value else f"{value:.2e}"
    return "NULL" if value is None else output.format_value(value)


def _format_csv_field(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        text = output.sanitise(value)
        runs = text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\n"))
        return f"'{text}" if runs else text
    return output.sanitise(output.format_value(value))
