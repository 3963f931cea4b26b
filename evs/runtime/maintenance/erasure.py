"""Erasing texts from every content row and stored file, and deleting whole sessions."""

import gzip
import os
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable, Set
from contextlib import suppress

from msgspec import Struct, structs

from evs._secrets import is_distinctive
from evs.errors import DamagedStore, EvsError, NotFound
from evs.eventstore import codec, content, erasure, imports
from evs.eventstore.bodies import Note, Remark
from evs.eventstore.erasure import ContentUse, find_uses
from evs.eventstore.events import EVENT_TYPES, ContentErased, NoteRecorded, Pinned
from evs.eventstore.key_places import find_key_places, read_placed_keys
from evs.eventstore.log import Log
from evs.eventstore.records import Stream
from evs.eventstore.redaction import (
    FILLED,
    FILLER,
    TEXT_MIN_CHARS,
    Redactor,
    check_key,
    select_keys,
    unescape,
)
from evs.eventstore.source_text import GZIP_MAGIC
from evs.projections.masking import MaskedLog, Masker
from evs.runtime.maintenance.names import redact_names
from evs.runtime.maintenance.versions import RedactedFile, as_utf8, decoded, encoded, is_plain

EXAMPLE_CHARS = 30


class AffectedSession(Struct):
    """What one session holds of the texts."""

    session: str
    events: int = 0
    files: int = 0
    example: str = ""
    """One occurrence in its context, already redacted."""


class Erasure(Struct, frozen=True):
    done: bool
    """False for a preview."""
    sessions: list[AffectedSession]
    unreachable: list[str]
    """The copies that evs cannot change."""


class Deletion(Struct, frozen=True):
    done: bool
    """False for a preview."""
    sessions: list[str]
    forks: list[str]
    """The sessions that begin with a part of this one."""
    contents: int
    shared: int
    """Contents that stay, because a fork needs them or another session has the same text."""
    files: int
    unreachable: list[str]


def erase(
    log: Log,
    texts: Iterable[str],
    *,
    confirmed: bool,
    detected: bool = False,
    within: Set[str] | None = None,
) -> Erasure:
    """Redact the texts everywhere at once, or preview what that would change.

    If a rule `detected` them, a short or ordinary one goes only where it stands as a credential.
    A key's random pieces go with it.
    `within` limits it to these sessions, and to the pins and notes that they gave their projects.
    """
    texts = set(texts)
    if any(len(text.strip()) < TEXT_MIN_CHARS or FILLER in text for text in texts):
        raise EvsError(
            f"A text to erase needs {TEXT_MIN_CHARS} characters or more, and no {FILLER}."
        )
    lengths = tuple(sorted(set(map(len, _select_credentials(texts, detected)))))
    eraser = _Eraser(log, texts, detected, confirmed, within)
    with log.database.exclusive() if confirmed else log.snapshot():
        eraser.find_holders()
        eraser.erase_contents()
        eraser.erase_files()
        eraser.report_names()
        outside = list_outside_copies(log, eraser.affected)
        eraser.erase_paths()
        affected = sorted(eraser.affected.values(), key=lambda found: found.session)
        if confirmed and affected:
            events = [
                ContentErased(t.events, t.files, t.session, False, lengths, ()) for t in affected
            ]
            checks = tuple(sorted(set(filter(None, map(check_key, texts)))))
            events[0] = structs.replace(events[0], checks=checks)
            erasure.record_erasures(log, events)
        elif confirmed:
            erasure.clear_derived(log)  # a judge's answer has words that no content has
        unreachable = [*eraser.unreachable, *outside]
    if confirmed:
        # Even if nothing was found: an earlier run may have been stopped just before this.
        erasure.vacuum(log)
    return Erasure(confirmed, affected, unreachable)


def _select_credentials(texts: Set[str], detected: bool) -> set[str]:
    """Return the texts that go only where they stand as a credential."""
    return {text for text in texts if detected and not is_distinctive(text)}


def make_redactor(texts: Set[str], detected: bool, *, cuts: bool = False) -> Redactor:
    """Return what finds the texts as `erase` takes them. With `cuts`, beside an ellipsis too."""
    credentials = _select_credentials(texts, detected)
    others = texts - credentials
    keys = others if detected else select_keys(others)
    return Redactor(others, credentials, others if cuts else (), keys)


def delete(log: Log, session: str, *, confirmed: bool, with_forks: bool | None = None) -> Deletion:
    """Delete a session, or preview the deletion. If it has forks, `with_forks` must be given."""
    with log.database.exclusive() if confirmed else log.snapshot():
        current = log.find(session)
        if current is None or current.writer == "project":
            raise NotFound(f"There is no session {session}. `evs sessions` lists them.")
        forks = _find_forks(log, session)
        if confirmed and forks and with_forks is None and current.writer != "deleted":
            raise EvsError(
                f"Session {session} is needed by its forks: {', '.join(forks)}. Pass --with-forks "
                "to delete them too, or --keep-forks to keep the part that they share."
            )
        deleted = [session, *(forks if with_forks else ())]
        unneeded, shared = erasure.find_unneeded(log, deleted)
        files = {name: len(imports.list_revisions(log, name)) for name in deleted}
        if confirmed and (current.writer != "deleted" or len(deleted) > 1):
            _remove(log, unneeded, files)
        unreachable = [*list_outside_copies(log, deleted), "the snapshots of the project's files"]
    if confirmed:
        erasure.vacuum(log)
    return Deletion(
        confirmed, deleted, forks, len(unneeded), shared, sum(files.values()), unreachable
    )


def keep_keys_masked(log: Log, other: Log) -> None:
    """Record where merged sessions hold the keys that `other`'s deleted sessions named."""
    if keys := read_placed_keys(other):
        with log.database.exclusive():
            if places := tuple(find_key_places(log, Masker(keys), keys)):
                erasure.record_erasures(log, [ContentErased(checks=(), keys=places)])


def list_outside_copies(log: Log, sessions: Iterable[str]) -> list[str]:
    """Return where else the text of these sessions lives."""
    logs = [origin for session in sessions for origin in imports.find_origins(log, session)]
    copies = [f"the agent's own log {origin}" for origin in logs if os.path.isabs(origin)]
    if not log.database.is_sqlite:
        copies.append("the server's write-ahead log, replicas and backups")
    return [
        *copies,
        "earlier copies, dumps, spools, exports, reports and hand-off files",
        "the memory of running agents, and whatever the model's provider keeps",
    ]


def redact_file(redactor: Redactor, data: bytes) -> bytes:
    """Return the file redacted. If it held a text, it is now UTF-8, compressed as it was."""
    readable = as_utf8(data)
    clean = _redact(redactor, readable)
    if clean == readable:
        return data if readable == data else _redact(redactor, data)
    if data.startswith(GZIP_MAGIC):
        return gzip.compress(clean, mtime=0)
    return content.compress(clean) if data.startswith(content.ZSTD_MAGIC) else clean


def is_in_file(redactor: Redactor, data: bytes) -> bool:
    """Search a project's file. A binary one is searched as it is: it has no encoding to find."""
    may_be_text = data.startswith((GZIP_MAGIC, content.ZSTD_MAGIC, BOM_UTF16_LE, BOM_UTF16_BE))
    search = redact_file if may_be_text or b"\0" not in data else _redact
    return search(redactor, data) != data


def _redact(redactor: Redactor, data: bytes) -> bytes:
    if not redactor.may_be_in(data):
        return data
    return encoded(redactor.file(decoded(data)))


def _find_forks(log: Log, session: str) -> list[str]:
    family: set[int] = set()
    for stream in sorted(log.all_streams(), key=lambda stream: stream.id):
        if stream.session == session or stream.parent in family:
            family.add(stream.id)
    return sorted(s.session for s in log.sessions() if s.id in family and s.session != session)


def _remove(log: Log, unneeded: set[int], files: dict[str, int]) -> None:
    emptied = [s for s in log.all_streams() if s.session in files or s.writer == "project"]
    named = MaskedLog(log, emptied).rules
    keys = {text: rule for text, rule in named.items() if is_distinctive(text)}
    for content_id in sorted(unneeded):
        erasure.replace_content(log, content_id, b"")
    for stream in log.all_streams():
        if stream.writer == "project":
            _blank(log, stream, set(files), Pinned, Remark(""))
            _blank(log, stream, set(files), NoteRecorded, Note("", ""))
    erasures: list[ContentErased] = []
    for session, count in files.items():
        erasure.blank_files(log, session)
        log.start(session, (), writer="deleted")
        erasures.append(ContentErased(0 if erasures else len(unneeded), count, session, whole=True))
    if keys:
        places = tuple(find_key_places(log, Masker(keys), keys))
        erasures[0] = structs.replace(erasures[0], keys=places)
    erasure.record_erasures(log, erasures)


def _blank(
    log: Log, project: Stream, sessions: set[str], kind: type[Pinned | NoteRecorded], empty: object
) -> None:
    """Empty the sessions' pins or notes in a project's stream, which must stay readable."""
    contents = [
        record.content
        for record in log.read(project)
        if isinstance(record.event, kind) and record.event.session in sessions and record.content
    ]
    for content_id, used in find_uses(log, contents).items():
        if len(used) <= contents.count(content_id):
            erasure.replace_content(log, content_id, codec.encode(empty))


class _Eraser:
    def __init__(
        self, log: Log, texts: set[str], detected: bool, write: bool, within: Set[str] | None
    ) -> None:
        self.log, self.write, self._within = log, write, within
        self.redactor = make_redactor(texts, detected)
        self._with_cuts = make_redactor(texts, detected, cuts=True)
        self._longest_chars = max(map(len, texts), default=0)
        self._holders: set[str] = set()
        self.affected: dict[str, AffectedSession] = {}
        self.unreachable: dict[str, None] = {}

    def find_holders(self) -> None:
        """Find the sessions that hold a text whole. Only there is a like beginning cut from it."""
        whole = [
            content_id
            for content_id, data in content.scan(self.log.database)
            if data and _redact(self.redactor, data) != data
        ]
        self._holders = {
            use.session for used in find_uses(self.log, whole).values() for use in used
        }

    def _choose_redactor(self, *sessions: str) -> Redactor:
        return self.redactor if self._holders.isdisjoint(sessions) else self._with_cuts

    def _covers(self, session: str) -> bool:
        return self._within is None or session in self._within

    def _covers_use(self, use: ContentUse) -> bool:
        if self._covers(use.session):
            return True
        [record] = self.log.read(self.log.stream(use.stream), use.seq - 1, use.seq)
        event = record.event
        return isinstance(event, Pinned | NoteRecorded) and self._covers(event.session or "")

    def erase_contents(self) -> None:
        suspects = {
            content_id: data is None
            for content_id, data in content.scan(self.log.database)
            if data is None or self._with_cuts.may_be_in(data)
        }
        for content_id, used in find_uses(self.log, suspects).items():
            if suspects[content_id]:
                self._report_unreachable(
                    f"the damaged content {content_id}, which `evs verify` names"
                )
                continue
            if not all(map(self._covers_use, used)):
                continue
            data = content.body_to_json(*self.log.contents([content_id]))
            clean = self._redact_body(data, used)
            if clean == data:
                continue
            if self.write:
                erasure.replace_content(self.log, content_id, clean)
            for use in used:
                affected = self._mark_affected(use.session)
                affected.events += 1
                affected.example = affected.example or _quote_example(decoded(data), decoded(clean))

    def _redact_body(self, data: bytes, used: list[ContentUse]) -> bytes:
        redactor = self._choose_redactor(*(use.session for use in used))
        if not redactor.may_be_in(data):
            return data
        kind = EVENT_TYPES.get(used[0].type) if used else None
        if kind and kind.BODY:
            with suppress(ValueError):
                body = codec.decode(data, kind.BODY)
                if codec.encode(body) == data:  # or else it has fields that this release lacks
                    return codec.encode(redactor.value(body))
        return redact_file(redactor, data)

    def erase_files(self) -> None:
        for session in filter(self._covers, imports.list_sessions(self.log)):
            revisions = imports.list_revisions(self.log, session)
            for first in revisions:
                versions = [] if first.base else first.list_versions()
                if len(versions) < 2 or not self._erase_edits(session, versions):
                    for revision in versions:
                        self._erase_whole(session, revision)
            for old, new in redact_names(self.redactor, (r.name for r in revisions)).items():
                affected = self._mark_affected(session)
                affected.files = affected.files or 1
                if self.write:
                    erasure.rename_file(self.log, session, old, new)

    def _erase_edits(self, session: str, versions: list[imports.FileRevision]) -> bool:
        """Redact a rewritten file edit by edit. Returns False if it has to be read whole."""
        file = RedactedFile(self._choose_redactor(session), self._longest_chars)
        try:
            if not is_plain(versions[0].read()):
                return False
            steps = [(each, file.edit(each.read_edits()), file.differs) for each in versions]
        except (ValueError, DamagedStore):
            return False
        base_differs = False
        for revision, edits, differs in steps:
            if differs:
                self._mark_affected(session).files += 1
            if self.write and revision.base and (differs or base_differs):
                erasure.replace_edits(self.log, revision, edits)
            elif self.write and differs:
                erasure.replace_file(self.log, revision, b"".join(edit.data for edit in edits))
            base_differs = differs
        return True

    def _erase_whole(self, session: str, revision: imports.FileRevision) -> None:
        try:
            data = revision.read()
        except DamagedStore:
            self._report_unreachable(f"the damaged copy of {revision.name} in session {session}")
            return
        clean = redact_file(self._choose_redactor(session), data)
        if clean != data:
            self._mark_affected(session).files += 1
        if self.write and (clean != data or revision.is_stale):
            erasure.replace_file(self.log, revision, clean)

    def erase_paths(self) -> None:
        """Redact the paths that logs were imported from."""
        sessions = dict(imports.list_origins(self.log))
        renamed = redact_names(self.redactor, sessions)
        for origin, session in sessions.items():
            is_written = self.write and session in self.affected
            known = imports.get_fingerprint(self.log, origin) if is_written else None
            if known and ":" not in known.value:
                # It is 0.1.0's: of a piped log, a hash of its bytes, which would confirm a guess.
                imports.put_fingerprint(self.log, origin, known._replace(value=""))
            if origin in renamed and self._covers(session):
                if session:
                    self._mark_affected(session)
                if self.write:
                    imports.rename_origin(self.log, origin, renamed[origin])

    def report_names(self) -> None:
        """Report the texts that serve as ids or tool names, since events cannot change."""
        for session, name in erasure.scan_names(self.log):
            if self.redactor.may_be_in(name) and self.redactor.find(decoded(name)):
                self._report_unreachable(
                    f"an id or a name in session {session}, which cannot be changed"
                )

    def _report_unreachable(self, copy: str) -> None:
        self.unreachable[self.redactor.text(copy)] = None

    def _mark_affected(self, session: str) -> AffectedSession:
        return self.affected.setdefault(session, AffectedSession(session))


def _quote_example(before: str, after: str) -> str:
    at = next((i for i, (old, new) in enumerate(zip(before, after, strict=False)) if old != new), 0)
    ahead = re.split(r'":\[?"', after[max(at - EXAMPLE_CHARS, 0) : at])[-1]
    behind = re.split(r'"[]}]', after[at:].lstrip(FILLER)[:EXAMPLE_CHARS])[0]
    return unescape(FILLED.sub(FILLER * 4, f"{ahead}{FILLER}{behind}"))
