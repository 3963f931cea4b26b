"""A session's tags: the builder's own keys and values, such as a user or a release.

Each is a note named `tag:KEY`, and an empty one removes it. Those of a session that evs does not
write, such as an imported one, are in a project's stream.
"""

from collections.abc import Mapping

from evs.eventstore.bodies import Note
from evs.eventstore.events import NoteRecorded
from evs.eventstore.imports import is_merged
from evs.eventstore.log import Log
from evs.eventstore.records import Stream
from evs.projections.history import History

NOTE_PREFIX = "tag:"

Tags = dict[str, str]
_Change = tuple[int, str, str, str]
"""A time, a session, a key and a value."""


def find_tags(history: History) -> Tags:
    """Return a session's tags, by key."""
    own = find_own_tags(history)
    if holds_own_tags(history.log, history.stream):
        return own
    return merge_tags(own, load_project_tags(history.log).get(history.session, {}))


def holds_own_tags(log: Log, stream: Stream) -> bool:
    """Return whether tags are written to the stream. A merged one must stay as its store has it."""
    return stream.writer == "runtime" and not is_merged(log, stream.session)


def find_own_tags(history: History) -> Tags:
    """Return the tags in the session's own stream. A fork starts with its parent's."""
    return merge_tags({key: value for _, _, key, value in _list_changes(history)})


def load_project_tags(log: Log) -> dict[str, Tags]:
    """Return, by session, the tags in the projects' streams. A removed one is empty."""

    def compute(stream: Stream, head: int) -> list[_Change]:
        return _list_changes(History(log, stream, head))

    projects = [stream for stream in log.all_streams() if stream.writer == "project"]
    derived = log.derive("tags.1", list[_Change], projects, compute, lambda *_: None)
    changes = [change for _, some in derived for change in some]
    found: dict[str, Tags] = {}
    for _, session, key, value in sorted(changes, key=lambda change: change[0]):
        found.setdefault(session, {})[key] = value
    return found


def merge_tags(*layers: Mapping[str, str]) -> Tags:
    """Return the tags that are left when each layer overrides those before it."""
    merged = {key: value for layer in layers for key, value in layer.items()}
    return {key: value for key, value in sorted(merged.items()) if value}


def _list_changes(history: History) -> list[_Change]:
    records = [record for record in history.state.records if type(record.event) is NoteRecorded]
    notes = zip(records, history.bodies(records, Note), strict=True) if records else ()
    return [
        (record.time, getattr(record.event, "session", None) or "", key, note.text)
        for record, note in notes
        if (key := note.name.removeprefix(NOTE_PREFIX)) != note.name
    ]
