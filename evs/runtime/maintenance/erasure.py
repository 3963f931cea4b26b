"""Erasing texts from every content row and kept file."""

import os
from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct
from sqlalchemy import select

from evs.errors import DamagedStore, EvsError
from evs.eventstore import codec, content, erasure, fingerprints, imports, serial
from evs.eventstore.db.database import Statement
from evs.eventstore.db.schema import batches, events, streams
from evs.eventstore.events import EVENT_TYPES, ContentErased
from evs.eventstore.log import Log
from evs.eventstore.redaction import FILLED, FILLER, TEXT_MIN_CHARS, Redactor, unescape
from evs.runtime.maintenance.files import decoded, redact_file
from evs.runtime.maintenance.search import ContentUse, find_uses

EXAMPLE_CHARS = 30

_ENVELOPES = Statement(
    select(streams.c.session, *events.c["frame", "key", "data"]).join_from(
        events, streams, streams.c.id == events.c.stream
    )
)
_BATCH_KEYS = Statement(
    select(streams.c.session, batches.c.key).join_from(
        batches, streams, streams.c.id == batches.c.stream
    )
)


class AffectedSession(Struct):
    """What one session holds of the texts."""

    session: str
    events: int = 0
    files: int = 0
    example: str = ""
    """A place where a text stands, already redacted."""


class Erasure(Struct, frozen=True):
    done: bool
    """False for a preview."""
    sessions: list[AffectedSession]
    unreachable: list[str]
    """The copies that evs cannot change."""


def erase(log: Log, texts: Iterable[str], *, confirmed: bool) -> Erasure:
    """Redact the texts everywhere at once, or only say what that would change."""
    texts = set(texts)
    if any(len(text.strip()) < TEXT_MIN_CHARS or FILLER in text for text in texts):
        raise EvsError(
            f"A text to erase needs {TEXT_MIN_CHARS} characters or more, and no {FILLER}."
        )
    work = _Eraser(log, Redactor(texts), confirmed)
    with log.database.exclusive() if confirmed else log.snapshot():
        work.contents()
        work.files()
        work.names()
        touched = sorted(work.touched.values(), key=lambda found: found.session)
        if confirmed and touched:
            erasure.record_erasures(
                log, [ContentErased(t.events, t.files, t.session) for t in touched]
            )
        unreachable = [*work.unreachable, *list_outside_copies(log, work.touched)]
    if confirmed:
        # Even if nothing was found: an earlier run may have been stopped just before this.
        erasure.vacuum(log)
    return Erasure(confirmed, touched, unreachable)


def list_outside_copies(log: Log, sessions: Iterable[str]) -> list[str]:
    """Where else the text of these sessions lives."""
    origins = fingerprints.list_origins(log)
    logs = [origin for session in sessions for origin in origins.get(session, ())]
    copies = [f"the agent's own log {origin}" for origin in logs if os.path.isabs(origin)]
    if not log.database.is_sqlite:
        copies.append("the server's write-ahead log, replicas and backups")
    return [
        *copies,
        "earlier copies, dumps, exports, reports, hand-off files and workspace snapshots",
        "the memory of running agents, and whatever the model's provider keeps",
    ]


class _Eraser:
    def __init__(self, log: Log, redactor: Redactor, write: bool) -> None:
        self.log, self.redactor, self.write = log, redactor, write
        self.touched: dict[str, AffectedSession] = {}
        self.unreachable: dict[str, None] = {}

    def contents(self) -> None:
        suspects = {
            content_id: data is None
            for content_id, data in content.scan(self.log.database)
            if data is None or self.redactor.may_be_in(data)
        }
        for content_id, used in find_uses(self.log, suspects).items():
            if suspects[content_id]:
                self._cannot_reach(f"the damaged content {content_id}, which `evs verify` names")
                continue
            data = serial.body_to_json(*self.log.contents([content_id]))
            clean = self._redacted_body(data, used)
            if clean == data:
                continue
            if self.write:
                erasure.replace_content(self.log, content_id, clean)
            for use in used:
                touched = self._touch(use.session)
                touched.events += 1
                touched.example = touched.example or _example(decoded(data), decoded(clean))

    def _redacted_body(self, data: bytes, used: list[ContentUse]) -> bytes:
        kind = EVENT_TYPES.get(used[0].type) if used else None
        if kind and kind.BODY:
            with suppress(ValueError):
                body = codec.decode(data, kind.BODY)
                if codec.encode(body) == data:  # or else it has fields that this release lacks
                    return codec.encode(self.redactor.value(body))
        return redact_file(self.redactor, data)

    def files(self) -> None:
        for session in imports.list_sessions(self.log):
            for revision in imports.list_revisions(self.log, session):
                self._name(session, revision.name)
                try:
                    data = revision.read()
                except DamagedStore:
                    self._cannot_reach(f"the damaged copy of {revision.name} in session {session}")
                    continue
                clean = redact_file(self.redactor, data)
                if clean != data:
                    self._touch(session).files += 1
                    if self.write:
                        erasure.replace_file(self.log, revision, clean)

    def names(self) -> None:
        """Events cannot change, so a text that serves as an id or a tool's name has to stay."""
        for stream in self.log.all_streams():
            self._name(stream.session, stream.session)
        for session, frame, key, data in self.log.database.scan(_ENVELOPES):
            if self.redactor.may_be_in(names := f"{frame} {key or ''} ".encode() + data):
                self._name(session, decoded(names))
        for session, key in self.log.database.scan(_BATCH_KEYS):
            self._name(session, key)

    def _name(self, session: str, name: str) -> None:
        if self.redactor.text(name) != name:
            self._cannot_reach(f"an id or a name in session {session}, which cannot be changed")

    def _cannot_reach(self, copy: str) -> None:
        self.unreachable[self.redactor.text(copy)] = None

    def _touch(self, session: str) -> AffectedSession:
        return self.touched.setdefault(session, AffectedSession(session))


def _example(before: str, after: str) -> str:
    at = next((i for i, (old, new) in enumerate(zip(before, after, strict=False)) if old != new), 0)
    ahead = after[max(at - EXAMPLE_CHARS, 0) : at].rpartition('":"')[2]
    behind = after[at:].lstrip(FILLER)[:EXAMPLE_CHARS].partition('"}')[0]
    return unescape(FILLED.sub(FILLER * 4, f"{ahead}{FILLER}{behind}"))
