"""Redacted paths of logs and names of kept files, which must still tell one from another."""

import glob
import os
import re
from collections.abc import Iterable
from itertools import count

from evs.eventstore.redaction import FILLER, Redactor, recover_erased

_NUMBER = re.compile(rf"(?<={FILLER})~\d+")


def redact_names(redactor: Redactor, names: Iterable[str]) -> dict[str, str]:
    """Return the new name of each that holds a text. A number keeps like ones apart."""
    taken, renamed = set(names), {}
    numbers = count(2)
    for name in sorted(taken):
        if (clean := redactor.text(name)) != name:
            if clean in taken:
                before, _, after = clean.rpartition(FILLER)
                numbered = (f"{before}{FILLER}~{number}{after}" for number in numbers)
                clean = next(each for each in numbered if each not in taken)
            taken.add(clean)
            renamed[name] = clean
    return renamed


def recover_from_name(name: str, stored: str) -> set[str]:
    """Return the texts that were erased from a name, if `stored` is its redaction."""
    return recover_erased(name, _NUMBER.sub("", stored)) or set()


def find_log_file(origin: str) -> str | None:
    """Return the file that a session came from, if it is still there and no other fits its path."""
    # A session that is one of many in a database has an origin of the form `file#id`.
    for path in filter(os.path.isabs, (origin, origin.rpartition("#")[0])):
        if os.path.exists(path):
            return path
        pattern = glob.escape(_NUMBER.sub("", path)).replace(FILLER, "?")
        if FILLER in path and len(found := glob.glob(pattern, include_hidden=True)) == 1:
            return found[0]
    return None
