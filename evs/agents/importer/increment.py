"""Comparing a new reading of a log with the events that an earlier import stored."""

from collections.abc import Sequence
from typing import Literal

from evs.eventstore import content
from evs.eventstore import events as ev
from evs.eventstore.log import Log
from evs.eventstore.records import Draft, Record, Stream

PAGE_EVENTS = 2000

# Where these stand among a frame's events changes no context.
_UNORDERED = (ev.FramePopped, ev.UsageReported, ev.RecordKept, ev.SessionDescribed)


def find_new_drafts(
    log: Log, stream: Stream, drafts: Sequence[Draft]
) -> list[Draft] | Literal["shorter", "different"]:
    """The drafts that the stream lacks, renumbered to follow its last event.

    Otherwise the reading is `shorter`, a part of what is stored, or else `different`, when it
    cannot be reached by appending.
    """
    records = log.read(stream)
    keys = [None] * stream.base + log.source_keys(stream)
    stored = {key or str(r.seq): r for key, r in zip(keys, records, strict=True)}

    seqs = [0]  # where each draft is, or will be, in the stream
    new: list[Draft] = []
    known: list[tuple[Draft, Record]] = []
    last_in_frame: dict[str, int] = {}
    for draft in drafts:
        record = stored.get(draft.key or "")
        seq = record.seq if record else len(records) + len(new) + 1
        seqs.append(seq)
        event = draft.event.renumbered(seqs.__getitem__)
        if _is_ordered(event):
            if seq < last_in_frame.get(draft.frame, 0):
                return "different"
            last_in_frame[draft.frame] = seq
        if record is None:
            new.append(Draft(event, draft.body, draft.frame, draft.time, draft.key))
        elif (event, draft.frame) == (record.event, record.frame):
            known.append((draft, record))
        else:
            return "different"
    if not _same_bodies(log, known):
        return "different"
    if len(known) < len(records):
        return "different" if new else "shorter"
    return new


def _is_ordered(event: ev.Event) -> bool:
    if isinstance(event, ev.ModelCalled):
        return event.purpose == "turn"
    return not isinstance(event, _UNORDERED)


def _same_bodies(log: Log, pairs: Sequence[tuple[Draft, Record]]) -> bool:
    for start in range(0, len(pairs), PAGE_EVENTS):
        page = pairs[start : start + PAGE_EVENTS]
        stored = log.contents([record.content for _, record in page])
        for (draft, record), data in zip(page, stored, strict=True):
            if isinstance(draft.event, ev.RecordKept):
                continue  # it names its file, which may have been renamed
            if draft.body is None or record.content is None:
                if draft.body is not None or record.content is not None:
                    return False
            elif not content.is_same_body(data, draft.body):
                return False
    return True
