"""Bringing the kept copies of a session's files up to date.

The latest version of a file is kept byte for byte. One that is compressed or not in UTF-8 shares no
bytes with the next, so when that comes it gives way to its text, as edits to the version before.
"""

from contextlib import suppress
from dataclasses import replace

from evs.agents.readers.base import Files
from evs.errors import DamagedStore
from evs.eventstore import erasure, imports
from evs.eventstore.delta import find_edits
from evs.eventstore.log import Log
from evs.runtime.maintenance.versions import as_utf8, is_plain


def keep_files(log: Log, session: str, kept: imports.StoredFiles, files: Files) -> None:
    """Write what `kept` lacks of the files. Call it under the session's lock."""
    rewritten = [n for n, data in files.data.items() if not data.startswith(kept.files.get(n, b""))]
    packed = [name for name in rewritten if not is_plain(kept.files[name])]
    whole = {*packed, *(name for name in rewritten if not is_plain(files.data[name]))}
    bases = replace(kept, files={n: data for n, data in kept.files.items() if n not in whole})
    if packed and erasure.may_replace_files(log):
        revisions = {
            (each.name, each.number): each for each in imports.list_revisions(log, session)
        }
        for name in packed:
            number = kept.revisions[name]
            _unpack(log, revisions[name, number], revisions.get((name, number - 1)))
    imports.save_chunks(log, imports.prepare_chunks(session, bases, files.main, files.data))


def _unpack(log: Log, revision: imports.FileRevision, before: imports.FileRevision | None) -> None:
    text = as_utf8(revision.read())
    with suppress(DamagedStore):
        if before and is_plain(base := before.read()):
            revision.base = before
            erasure.replace_edits(log, revision, find_edits(base, text))
            return
    erasure.replace_file(log, revision, text)
