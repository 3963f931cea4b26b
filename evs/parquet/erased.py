"""Hiding, in every dataset of a query, the text that one of them shows as erased."""

from collections.abc import Iterator, Sequence
from itertools import permutations

import duckdb

from evs.eventstore.redaction import CUT, FILLER, spell_text, unescape
from evs.parquet.sources import Source
from evs.projections.dataset.schema import TABLES
from evs.runtime.maintenance.recovery import CONTEXT_MIN_CHARS, find_under_filler

_SAME_EVENT = "a.session = b.session AND a.seq = b.seq"
_SAME_ROWS = (
    ("sessions", "a.session = b.session"),
    ("frames", "a.session = b.session AND a.frame = b.frame"),
    ("reductions", _SAME_EVENT),
    ("messages", _SAME_EVENT),
    # A fork's copy of a message, or one that another import numbered differently.
    (
        "messages",
        "a.time = b.time AND a.role = b.role "
        f"AND length(replace(a.text, '{FILLER}', '')) >= {CONTEXT_MIN_CHARS}",
    ),
)


def find_erased_texts(
    connection: duckdb.DuckDBPyConnection, sources: Sequence[Source]
) -> list[str]:
    """Return the texts that one dataset has where another has filler, the longest first."""
    found = {
        spelling
        for redacted, other in permutations(sources, 2)
        if redacted.manifest.redacted
        for text in _compare(connection, redacted, other)
        for plain in (text.removesuffix(CUT), unescape(text.removesuffix(CUT)))
        for spelling in spell_text(plain)
    }
    texts = sorted(found, key=lambda text: (-len(text), text))
    if texts:
        connection.execute("SET VARIABLE _erased = $1", [texts])
    return texts


def redact_column(column: str, erased: list[str]) -> str:
    """Return the SQL for a column without the texts that `find_erased_texts` returned."""
    if not erased:
        return column
    replace = f"lambda rest, gone: replace(rest, gone, repeat('{FILLER}', length(gone)))"
    return f"list_reduce(list_prepend({column}, getvariable('_erased')), {replace})"


def redact_text(text: str, erased: list[str]) -> str:
    for gone in erased:
        text = text.replace(gone, FILLER * len(gone))
    return text


def _compare(
    connection: duckdb.DuckDBPyConnection, redacted: Source, other: Source
) -> Iterator[str]:
    for table, same in _SAME_ROWS:
        if table in redacted.tables and table in other.tables:
            for name in (c.name for c in TABLES[table].columns if c.kind == "content"):
                pairs = connection.execute(
                    f"SELECT DISTINCT a.{name}, b.{name} FROM {redacted.view(table)} a "
                    f"JOIN {other.view(table)} b ON {same} "
                    f"WHERE contains(a.{name}, '{FILLER}') AND a.{name} <> b.{name}"
                )
                for old, new in pairs.fetchall():
                    yield from find_under_filler(old, new)
