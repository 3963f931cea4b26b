"""Importing one session: read its files, write what is new, and keep the files."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

from evs.agents.importer.discovery import ImportJob
from evs.agents.importer.erased import erase_again
from evs.agents.importer.kept_files import keep_files
from evs.agents.readers import fields
from evs.agents.readers.base import Files, Reader, Source
from evs.agents.readers.transcript import DAY_US, SHAPE_ERRORS, ZONE_STEP_US, Transcript
from evs.errors import DamagedStore, EvsError, LimitExceeded, UnreadableLog
from evs.eventstore import content, imports
from evs.eventstore import events as ev
from evs.eventstore.bodies import SessionInfo
from evs.eventstore.limits import FRAME_MAX_DEPTH
from evs.eventstore.log import Log, is_name, prepare_bodies
from evs.eventstore.messages import Message
from evs.eventstore.records import Draft, Record, Stream
from evs.eventstore.redaction import FILLER
from evs.eventstore.source_text import read_file, to_utf8
from evs.projections.history import History
from evs.projections.state import State

PAGE_EVENTS = 2000

# Where these stand among a frame's events changes no context.
_UNORDERED = (ev.FramePopped, ev.UsageReported, ev.SessionDescribed)

ImportStatus = Literal[
    "new", "grown", "superseded", "unchanged", "live", "deleted", "skipped", "failed"
]


@dataclass(frozen=True)
class Imported:
    """What became of one session, or of a file that holds none."""

    path: str
    status: ImportStatus
    """`live`: a plugin records the session, so only its files were kept. `skipped`: no log."""
    session: str | None = None
    format: str | None = None
    events_added: int = 0
    error: str | None = None
    problems: list[str] = field(default_factory=list)
    """Broken records, by file and line. They are kept, and the rest is imported."""
    notices: list[str] = field(default_factory=list)
    """What is not broken, but yields no event yet or was read by a guess."""
    unknown: Counter[str] = field(default_factory=Counter)
    """Kept records of types that the reader does not know."""


def import_session(log: Log, job: ImportJob) -> Imported:
    try:
        files = _load(job.source)
        transcript = read_transcript(job.reader, files)
    except MemoryError:
        raise LimitExceeded("it does not fit in memory. Free some, or split the file.") from None
    transcript.session = job.session or transcript.session
    while (result := _write_session(log, job, files, transcript)) is None:
        pass
    return result


def _write_session(
    log: Log, job: ImportJob, files: Files, transcript: Transcript
) -> Imported | None:
    """Returns None if another process has just taken the id, perhaps for another conversation."""
    session = _choose_id(log, transcript)
    is_new = log.find(session) is None
    if job.reader.has_shared_ids and not is_new:
        session, is_new = _number_id(log, job, files, transcript)
    # Most sessions are new, and then everything can be compressed before the lock is taken.
    prepare_chunks = partial(imports.prepare_chunks, session, imports.StoredFiles())
    rows = prepare_chunks(files.main, files.data) if is_new else []
    bodies = prepare_bodies(transcript.drafts, transcript.writer) if is_new else None
    with log.locked(session):
        stream = log.find(session)
        if stream and is_new and job.reader.has_shared_ids:
            return None
        origin, transcript.session = job.source.origin, session
        if log.erasures() and (erased := erase_again(log, origin, files, transcript)):
            (origin, files), bodies = erased, None
            rows = [] if stream else prepare_chunks(files.main, files.data)
        status: ImportStatus
        if stream is None:
            log.start(session, transcript.drafts, writer=transcript.writer, bodies=bodies)
            imports.save_chunks(log, rows)
            status, added = "new", len(transcript.drafts)
        elif stream.writer == "deleted":
            status, added = "deleted", 0
        else:
            status, added = update_session(log, stream, job.reader, files, transcript)
        imports.put_fingerprint(
            log, origin, imports.Fingerprint(job.fingerprint, job.reader.name, session)
        )
    result = Imported(job.source.origin, status, session, job.reader.name, added)
    return replace(
        result, problems=transcript.problems, notices=transcript.notices, unknown=transcript.unknown
    )


def qualify_id(session: str, folder: str | None) -> str:
    """Return the id of a session whose own is taken by one from another folder."""
    return f"{session}-{fields.hash_values(folder)[:8]}"


def _choose_id(log: Log, transcript: Transcript) -> str:
    """The log's own id, with a digest of its folder if another folder's session has that id."""
    session, info = transcript.session, transcript.drafts[0].body
    if not (transcript.is_id_local and isinstance(info, SessionInfo)):
        return session
    qualified = qualify_id(session, info.folder)
    if log.find(qualified):
        return qualified
    stream = log.find(session)
    if stream is None or stream.writer == "deleted":
        return session
    stored = History(log, stream, 1)
    # An erasure may have changed the stored folder's name, but never a time.
    same = stored.info().folder == info.folder or (
        log.erasures() and stored.record(1).time == transcript.drafts[0].time
    )
    return session if same else qualified


def _number_id(log: Log, job: ImportJob, files: Files, transcript: Transcript) -> tuple[str, bool]:
    """The first of ID, ID-2 and so on that is this conversation's, and whether it is new."""
    own, origin = transcript.session, job.source.origin
    before = imports.get_fingerprint(log, origin)
    known = before.session if before else ""
    is_numbered = re.fullmatch(rf"{re.escape(own)}(-\d+)?", known)
    if is_numbered and imports.find_origins(log, known) == [origin]:
        return known, log.find(known) is None
    number, name = 1, own
    while stream := log.find(name):
        if stream.writer != "import" or not _has_diverged(log, name, job.reader, files, transcript):
            return name, False
        number += 1
        name = f"{own}-{number}"
    return name, True


def _has_diverged(
    log: Log, session: str, reader: Reader, files: Files, transcript: Transcript
) -> bool:
    """Whether a log and a session's kept one each hold a message that the other lacks."""
    kept = imports.load_files(log, session)
    if kept.main is None:
        return False
    stored = Files(kept.main, kept.files)
    if files.text().startswith(stored.text()) or stored.text().startswith(files.text()):
        return False
    try:
        old, new = _list_said(read_transcript(reader, stored)), _list_said(transcript)
    except UnreadableLog:
        return False
    same = sum(key in new and (FILLER in text or text == new[key]) for key, text in old.items())
    return same < min(len(old), len(new))


def _list_said(transcript: Transcript) -> dict[str | None, str]:
    return {
        draft.key: draft.body.text
        for draft in transcript.drafts
        if draft.frame == ev.ROOT and isinstance(draft.body, Message)
    }


def update_session(
    log: Log, stream: Stream, reader: Reader, files: Files, transcript: Transcript
) -> tuple[ImportStatus, int]:
    kept = imports.load_files(log, stream.session)
    whole = _restore_missing_files(reader, files, kept)
    if whole is not files:
        files, transcript = whole, read_transcript(reader, whole)
    status: ImportStatus = "live"
    added = 0
    if stream.writer != "plugin":
        new = _find_new_drafts(log, stream, transcript.drafts)
        same_files = all(kept.files.get(name) == data for name, data in files.data.items())
        if new == "shorter" and not (same_files and stream.writer == "import"):
            return "unchanged", 0
        if not isinstance(new, str):
            status, added = "grown" if new else "unchanged", len(new)
            log.append(stream, new)
        elif stream.writer == "import":
            status, added = "superseded", len(transcript.drafts)
            log.start(stream.session, transcript.drafts, writer=transcript.writer)
        else:
            raise EvsError(
                f"the store has another session named {stream.session}. "
                "Import this one into another store, with --store."
            )
    # A copy under another name that says nothing new does not displace the original.
    if status != "unchanged" or kept.main == files.main:
        keep_files(log, stream.session, kept, files)
    return status, added


def _find_new_drafts(
    log: Log, stream: Stream, drafts: Sequence[Draft]
) -> list[Draft] | Literal["shorter", "different"]:
    """The drafts that the stream lacks, renumbered to follow its last event.

    Otherwise the reading is `shorter`, a part of what is stored, or else `different`, when it
    cannot be reached by appending.
    """
    records = log.read(stream)
    if not _has_messages(drafts) and _has_messages(records):
        return "shorter"  # a stub with the session's id, such as a title filed in another folder
    if drafts and records and _is_in_other_zone(drafts[0], records[0]):
        return "different"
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


def _is_in_other_zone(first: Draft, stored: Record) -> bool:
    """Whether a log of local times is now read in another zone than before."""
    shift = first.time - stored.time if first.time and stored.time else 0
    return 0 < abs(shift) <= DAY_US and shift % ZONE_STEP_US == 0


def _has_messages(events: Sequence[Draft | Record]) -> bool:
    return any(isinstance(each.event, ev.MessageAdded) for each in events)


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


def _restore_missing_files(reader: Reader, files: Files, kept: imports.StoredFiles) -> Files:
    """The files, with the store's copy in the place of each that has shrunk or vanished."""
    if kept.main is None:
        return files
    old, new = to_utf8(kept.files[kept.main]), files.text()
    is_same_log = kept.main == files.main or new.startswith(old) or old.startswith(new)
    if not (is_same_log or reader.portable_side_files):
        return files
    gone = {}
    for name, data in kept.files.items():
        now = files.data.get(name)
        if name != kept.main and (now is None or (len(now) < len(data) and data.startswith(now))):
            gone[name] = data
    if len(new) < len(old) and old.startswith(new):
        beside = {name: data for name, data in files.data.items() if name != files.main}
        return Files(kept.main, {**beside, **gone, kept.main: kept.files[kept.main]})
    return Files(files.main, {**files.data, **gone}) if gone else files


def _load(source: Source) -> Files:
    data = {
        name: read_file(part) if isinstance(part, Path) else part()
        for name, part in source.parts.items()
    }
    return Files(source.main, data)


def read_transcript(reader: Reader, files: Files) -> Transcript:
    try:
        transcript = reader.read(files)
        transcript.notices += files.describe_damage()
        if not transcript.drafts or not transcript.session:
            raise UnreadableLog("it holds no session yet. Try again when the agent has written.")
        if not is_name(transcript.session):
            raise UnreadableLog("its session id is not a printable name.")
        if zone := transcript.assumed_zone:
            transcript.notices.append(
                f"{transcript.session}: its times name no zone, so they were read as {zone}."
            )
        # What cannot be folded must not be stored, since it could never be taken out again.
        state = State()
        state.apply(
            Record(seq, 0, draft.frame, draft.event, None)
            for seq, draft in enumerate(transcript.drafts, 1)
        )
        if any(frame.depth > FRAME_MAX_DEPTH for frame in state.frames.values()):
            raise LimitExceeded(f"its frames nest deeper than the limit of {FRAME_MAX_DEPTH:,}.")
    except (*SHAPE_ERRORS, DamagedStore) as error:
        cause = str(error).removesuffix(" Run `evs verify`.")
        raise UnreadableLog(
            f"it is a malformed {reader.name} log ({type(error).__name__}: {cause})."
        ) from error
    return transcript
