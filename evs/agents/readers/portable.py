"""evs's own portable form: a header line, then one event with its body on each line."""

from collections.abc import Iterator
from itertools import islice, starmap, zip_longest
from pathlib import Path
from typing import Any

import msgspec

from evs.agents.readers.base import Files, Reader, Sample
from evs.agents.readers.files import records
from evs.agents.readers.transcript import SHAPE_ERRORS, Transcript
from evs.errors import DamagedStore, NewerRelease, UnreadableLog
from evs.eventstore import codec, content
from evs.eventstore.log import Log
from evs.eventstore.records import Draft, Stream
from evs.eventstore.redaction import FILLER
from evs.eventstore.upcasters import decode_event

FORMAT_VERSION = 1
PAGE_EVENTS = 1000
HEADER_MAX_BYTES = 10_000


def dump(log: Log, stream: Stream) -> Iterator[bytes]:
    """The session's lines. A fork's dump holds the events that it shares with its parent too."""
    head = log.head(stream)
    header = {"session": stream.session, "writer": stream.writer, "events": head}
    yield codec.encode({"evs": FORMAT_VERSION, **header}) + b"\n"
    keys = dict(enumerate(log.source_keys(stream), stream.base + 1))
    for after in range(0, head, PAGE_EVENTS):
        page = log.read(stream, after, min(after + PAGE_EVENTS, head))
        bodies = log.contents([record.content for record in page])
        for record, body in zip(page, bodies, strict=True):
            line: dict[str, Any] = {
                "seq": record.seq,
                "time": record.time,
                "frame": record.frame,
                "type": record.event.TYPE,
                "version": record.event.VERSION,
                "event": record.event,
            }
            if key := keys.get(record.seq):
                line["key"] = key
            if record.content is not None:
                line["body"] = codec.loads(content.body_to_json(body))
            yield codec.encode(line) + b"\n"


def is_dump_of(log: Log, path: Path) -> bool:
    """Return whether a file is an unedited dump that holds nothing but what this store does."""
    with path.open("rb") as file:
        try:
            header = codec.loads(file.readline(HEADER_MAX_BYTES).decode())
            if header.keys() != {"evs", "session", "writer", "events"}:
                return False
            start = file.tell()
            for stream in reversed(log.all_streams()):
                if stream.session == header["session"]:
                    file.seek(start)
                    ours = dump(log, stream)
                    next(ours)
                    lines = zip_longest(file, islice(ours, header["events"]), fillvalue=b"{}")
                    if all(starmap(_is_same_event, lines)):
                        return True
        except (*SHAPE_ERRORS, ValueError, AttributeError, RecursionError):
            pass
    return False


def _is_same_event(dumped: bytes, current: bytes) -> bool:
    if dumped == current:
        return True
    old, new = codec.loads(dumped.decode()), codec.loads(current.decode())
    if FILLER.encode() in current:  # erased since, which is a reason to dump again
        old["body"] = new["body"] = None
    return bool(old == new)


class Portable(Reader):
    name = "evs"

    def detect(self, sample: Sample) -> bool:
        return bool(sample.records) and {"evs", "session"} <= sample.records[0].keys()

    def read(self, files: Files) -> Transcript:
        # Events refer to each other by number, so one that is lost would change the others.
        lines = records(files.text(), lambda line, _, problem: _refuse(line, problem))
        _, header = next(lines)
        if header["evs"] != FORMAT_VERSION:
            raise NewerRelease("it was written by a newer evs. Upgrade evs.")
        transcript = Transcript(header["session"])
        if header.get("writer") in ("runtime", "plugin"):
            transcript.writer = header["writer"]
        for number, line in lines:
            try:
                if line["seq"] != len(transcript.drafts) + 1:
                    _refuse(number, f"event {len(transcript.drafts) + 1} should come here")
                transcript.put(line.get("key") or str(line["seq"]), _draft(line))
            except (*SHAPE_ERRORS, DamagedStore) as error:
                _refuse(number, f"not an event ({error})")
        if len(transcript.drafts) < header.get("events", 0):
            transcript.problems.append(
                f"{files.main}: ends after {len(transcript.drafts)} of {header['events']} events"
            )
        return transcript


def _draft(line: dict[str, Any]) -> Draft:
    event = decode_event(line["type"], line["version"], codec.encode(line["event"]))
    body = None
    if "body" in line and event.BODY is not None:
        body = msgspec.convert(line["body"], event.BODY)
    return Draft(event, body, str(line["frame"]), int(line["time"]))


def _refuse(line: int, problem: str) -> None:
    raise UnreadableLog(f"line {line}: {problem}. Dump the session again.")
