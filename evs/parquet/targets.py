"""The files that a query writes, of which DuckDB would overwrite any without asking."""

import os
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import duckdb

from evs.errors import EvsError, FileChanged

STDOUT = frozenset({"/dev/stdout", "stdout", "STDOUT"})

# The settings and parameters that name a file for DuckDB's own logs and profiles.
_FILE_SETTINGS = frozenset(
    {b"log_query_path", b"profile_output", b"profiling_output", b"save_location", b"storage_path"}
)
_SETS_FILES = frozenset({b"set", b"pragma", b"enable_logging", b"enable_profiling"})
_WORD = re.compile(rb'\w+|"\w+"|:=|=>|.')
_BLANK = rb"(?:\s|--.*|/\*(?s:.*?)\*/)*+"
# What follows must not be more of the name: strings on two lines are one.
_TARGET = re.compile(
    rb"""%s(?:'((?:[^']|'')*+)'|"([^"]++)"|([\w./]++))%s(?:[(),;\w]|\Z)""" % (_BLANK, _BLANK)
)


def check_targets(sql: str) -> set[str]:
    """Return the names that a query writes to, or refuse it if that would replace a file."""
    targets = list(_iter_targets(sql))
    for name, fills_folder in targets:
        _check_target(name, fills_folder)
    return {name for name, _ in targets}


def _check_target(name: str, fills_folder: bool) -> None:
    """Refuse a file that DuckDB would overwrite, or a folder whose files it would."""
    path = Path(os.path.expanduser(re.sub(r"^file:(//(localhost)?)?(?=/)", "", name)))
    if (path.is_file() and path.stat().st_size) or (fills_folder and any(path.glob("*"))):
        raise FileChanged(f"{path} exists, and was left alone. Choose another name, or remove it.")


def _iter_statements(sql: str) -> Iterator[list[tuple[bytes, int]]]:
    """Yield each statement's words and signs, without strings and comments, and where they end."""
    data, words = sql.encode(), []
    for start, kind in duckdb.tokenize(sql):
        if kind.name not in ("string_const", "comment") and (found := _WORD.match(data, start)):
            words.append((found[0].lower(), found.end()))
            if found[0] == b";":
                yield words
                words = []
    if words:
        yield words


def _iter_targets(sql: str) -> Iterator[tuple[str, bool]]:
    """Yield what each statement writes to, and whether it replaces a folder's files."""
    data = sql.encode()
    for statement in _iter_statements(sql):
        if not _SETS_FILES.isdisjoint(word for word, _ in statement):
            for (word, _), (_, end) in pairwise(statement):
                if word.strip(b'"') in _FILE_SETTINGS:
                    yield _read_target(data, end)[0], False
        if statement[0][0] not in (b"copy", b"export", b"explain", b"prepare"):
            continue
        depth, outer, ends = 0, [], []
        for word, end in statement:
            depth += (word == b"(") - (word == b")")
            if not depth:
                outer.append(word)
                ends.append(end)
        verb = next((word for word in outer if word in (b"copy", b"export", b"select")), b"select")
        # COPY FROM DATABASE a TO b names no file. EXPORT DATABASE a TO 'b' does.
        if verb == b"select" or (verb == b"copy" and b"from" in outer):
            continue
        if (lead := b"to" if b"to" in outer else b"database") not in outer:
            continue
        name, end = _read_target(data, ends[outer.index(lead)])
        yield name, verb == b"export" or b"overwrite" in data[end : statement[-1][1]].lower()


def _read_target(data: bytes, start: int) -> tuple[str, int]:
    """Return the file that is named at a place in a query, and where the next word begins."""
    if not (target := _TARGET.match(data, start)):
        raise EvsError(
            "evs cannot tell which file this would write. Name it as a plain string, "
            "such as 'calls.csv'."
        )
    return (target[2] or target[3] or target[1].replace(b"''", b"'")).decode(), target.end() - 1
