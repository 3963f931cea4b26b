"""Deleting a session: its content and files go, and a tombstone takes its place."""

from msgspec import Struct
from sqlalchemy import func, literal_column, select

from evs.errors import EvsError, NotFound
from evs.eventstore import codec, content, erasure, imports
from evs.eventstore.bodies import Remark
from evs.eventstore.db.database import Statement
from evs.eventstore.db.schema import contents, events
from evs.eventstore.events import ContentErased, Pinned
from evs.eventstore.log import Log
from evs.eventstore.records import Stream
from evs.runtime.maintenance.erasure import list_outside_copies
from evs.runtime.maintenance.search import find_uses

_PRESENT = Statement(
    select(contents.c.id).where(func.length(contents.c.data) > literal_column("0"))
)
_USES = Statement(
    select(*events.c["stream", "seq", "content"]).where(events.c.content.is_not(None))
)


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


def delete(log: Log, session: str, *, confirmed: bool, with_forks: bool | None = None) -> Deletion:
    """Delete a session, or only say what would go. If it has forks, `with_forks` must be given."""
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
        doomed = [session, *(forks if with_forks else ())]
        going, shared = _find_unneeded(log, doomed)
        files = {name: len(imports.list_revisions(log, name)) for name in doomed}
        if confirmed and (current.writer != "deleted" or len(doomed) > 1):
            _remove(log, going, files)
        unreachable = list_outside_copies(log, doomed)
    if confirmed:
        erasure.vacuum(log)
    return Deletion(confirmed, doomed, forks, len(going), shared, sum(files.values()), unreachable)


def _find_forks(log: Log, session: str) -> list[str]:
    family: set[int] = set()
    for stream in sorted(log.all_streams(), key=lambda stream: stream.id):
        if stream.session == session or stream.parent in family:
            family.add(stream.id)
    return sorted(s.session for s in log.sessions() if s.id in family and s.session != session)


def _find_unneeded(log: Log, doomed: list[str]) -> tuple[set[int], int]:
    """The contents that nothing will need any more, and how many of the sessions' others stay."""
    own = {stream.id for stream in log.all_streams() if stream.session in doomed}
    retained = log.retained(without=doomed)
    # A content's id says where it was first written, even if damage has taken that event.
    present = {content_id for (content_id,) in log.database.scan(_PRESENT)}
    unneeded: set[int] = set()
    for content_id in present:
        stream, seq = content.split_id(content_id)
        if seq > retained.get(stream, 0):
            unneeded.add(content_id)
    used: set[int] = set()
    for stream, seq, content_id in log.database.scan(_USES):
        if stream in own:
            used.add(content_id)
        if seq <= retained.get(stream, 0):
            unneeded.discard(content_id)
    return unneeded, len(used & present - unneeded)


def _remove(log: Log, going: set[int], files: dict[str, int]) -> None:
    for content_id in sorted(going):
        erasure.replace_content(log, content_id, b"")
    for stream in log.all_streams():
        if stream.writer == "project":
            _blank_pins(log, stream, set(files))
    erasures: list[ContentErased] = []
    for session, count in files.items():
        erasure.blank_files(log, session)
        log.start(session, (), writer="deleted")
        erasures.append(ContentErased(0 if erasures else len(going), count, session, whole=True))
    erasure.record_erasures(log, erasures)


def _blank_pins(log: Log, project: Stream, sessions: set[str]) -> None:
    """A pin for one imported session is in the project's stream, which must stay readable."""
    pins = [
        record.content
        for record in log.read(project)
        if isinstance(record.event, Pinned) and record.event.session in sessions and record.content
    ]
    for content_id, used in find_uses(log, pins).items():
        if len(used) <= pins.count(content_id):
            erasure.replace_content(log, content_id, codec.encode(Remark("")))
