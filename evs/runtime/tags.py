"""Set and remove the tags of sessions."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from evs.errors import IllegalStep, LimitExceeded
from evs.eventstore.bodies import Note
from evs.eventstore.events import NoteRecorded
from evs.eventstore.log import Log
from evs.eventstore.records import Draft, Stream
from evs.projections.catalog import iter_summaries
from evs.projections.history import History
from evs.projections.tags import NOTE_PREFIX, Tags, find_own_tags, holds_own_tags
from evs.runtime.writer import Writer

KEY_MAX_CHARS = 100
VALUE_MAX_CHARS = 1_000

TagChanges = Mapping[str, str | int | None]
"""A number is stored as text, and None removes a tag."""


def parse_tags(given: Any) -> Tags:
    """Return a caller's tags as text. One that is to be removed is empty."""
    if not isinstance(given, Mapping):
        raise IllegalStep('`tags` must be a dict, such as {"user": "ada"}.')
    tags = {}
    for key, value in given.items():
        if not isinstance(key, str) or not key.strip() or "=" in key:
            raise IllegalStep(f"A tag's key is some text without `=`, not {repr(key)[:40]}.")
        if not isinstance(value, str | int | None):
            raise IllegalStep(
                f"The tag {key[:40]!r} is of type {type(value).__name__}. "
                "Give text, a whole number, or None to remove it."
            )
        tags[key] = "" if value is None else str(value)
        if len(key) > KEY_MAX_CHARS or len(tags[key]) > VALUE_MAX_CHARS:
            raise LimitExceeded(
                f"The tag {key[:40]!r} is too long. A key has at most {KEY_MAX_CHARS} characters, "
                f"and a value {VALUE_MAX_CHARS:,}."
            )
    return tags


def draft_own_tags(history: History, tags: Tags) -> list[Draft]:
    """Return the events, for the session's own stream, that set the tags which differ."""
    return _draft_changes(find_own_tags(history), tags, None) if tags else []


def tag_session(writer: Writer, tags: Tags) -> None:
    """Set the tags of an open session. Those that it has already write nothing."""
    if not tags:
        return
    if not holds_own_tags(writer.log, writer.stream):
        tag_sessions(writer.log, [writer.stream], tags)
        return
    with writer.reading() as history:
        unchanged = not draft_own_tags(history, tags)
    if not unchanged:
        writer.write(lambda batch: batch.extend(draft_own_tags(batch.history, tags)))


def tag_sessions(log: Log, streams: Iterable[Stream], tags: Tags) -> None:
    """Set the tags of sessions of any kind, with one write for each project."""
    by_folder: dict[str, list[Draft]] = {}
    for stream, summary in list(iter_summaries(log, streams)):
        if holds_own_tags(log, stream):
            tag_session(Writer(log, stream), tags)
        elif drafts := _draft_changes(summary.tags, tags, stream.session):
            folder = (summary.folder or os.getcwd()).replace("\0", "")
            by_folder.setdefault(folder, []).extend(drafts)
    for folder, drafts in by_folder.items():
        Writer(log, log.project_stream(folder)).append(drafts)


def _draft_changes(old: Tags, new: Tags, session: str | None) -> list[Draft]:
    return [
        Draft(NoteRecorded("harness", session), Note(NOTE_PREFIX + key, value))
        for key, value in new.items()
        if old.get(key, "") != value
    ]
