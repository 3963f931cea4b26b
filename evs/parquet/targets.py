"""The files that a query writes, of which DuckDB would overwrite any without asking."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import duckdb

from evs.errors import EvsError, FileChanged

STDOUT = frozenset({"/dev/stdout", "stdout", "STDOUT"})

_WORD = re.compile(rb"\w+|.")
_BLANK = rb"(?:\s|--.*|/\*(?s:.*?)\*/)*+"
# What follows must not be more of the name: strings on two lines are one.
_TARGET = re.compile(
    rb"""%s(?:'((?:[^']|'')*+)'|"([^"]++)"|([\w./]++))%s(?:[(;\w]|\Z)""" % (_BLANK, _BLANK)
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
    """Yield what each COPY or EXPORT writes to, and whether it replaces a folder's files."""
    data = sql.encode()
    for statement in _iter_statements(sql):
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
        if not (target := _TARGET.match(data, ends[outer.index(lead)])):
            raise EvsError(
                "evs cannot tell which file this would write. Name it as a plain string, "
                "such as TO 'calls.csv'."
            )
        name = (target[2] or target[3] or target[1].replace(b"''", b"'")).decode()
        options = data[target.end() - 1 : statement[-1][1]]
        yield name, verb == b"export" or b"overwrite" in options.lower()
