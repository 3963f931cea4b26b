"""A stored session in the form that a reader gives, to be written to another store."""

from evs.agents.readers.base import Files
from evs.agents.readers.transcript import Transcript
from evs.errors import DamagedStore
from evs.eventstore import content, imports
from evs.eventstore.log import Log
from evs.eventstore.records import Draft, Stream


def load_session(log: Log, stream: Stream, upto: int | None = None) -> tuple[Files, Transcript]:
    """Return a session's kept files and its events, with those that a fork shares."""
    records = log.read(stream, 0, upto)
    keys = [None] * stream.base + log.source_keys(stream)
    transcript = Transcript(stream.session)
    transcript.writer = stream.writer
    bodies = log.contents([record.content for record in records])
    for record, data, key in zip(records, bodies, keys, strict=False):
        body, kind = None, record.event.BODY
        try:
            if kind and record.content is not None:
                body = content.decode_body(data, kind)
        except ValueError as error:
            raise DamagedStore(f"Event {record.seq} is damaged. Run `evs verify`.") from error
        transcript.drafts.append(Draft(record.event, body, record.frame, record.time, key))
    kept = imports.load_files(log, stream.session)
    return Files(kept.main or "", kept.files if kept.main else {}), transcript
