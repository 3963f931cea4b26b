"""Keeping an import from bringing erased text back.

The store keeps nothing of an erased text. But the incoming log still has it, in the places where
the store has filler. It is read from there, held in memory, and erased from the log's files and
events before they are written.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from evs._search import TextSearch
from evs.agents.importer.stored import load_session
from evs.agents.readers.base import Files
from evs.agents.readers.transcript import Transcript
from evs.errors import DamagedStore, NewerRelease
from evs.eventstore import codec, content, erasure, imports
from evs.eventstore.bodies import SessionInfo
from evs.eventstore.erasure import ContentUse, list_erased
from evs.eventstore.events import ContentErased
from evs.eventstore.log import Log
from evs.eventstore.records import Draft
from evs.eventstore.redaction import (
    FILLER,
    TEXT_MIN_CHARS,
    Redactor,
    iter_strings,
    recover_erased,
)
from evs.projections.catalog import iter_summaries
from evs.runtime.maintenance.erasure import redact_file
from evs.runtime.maintenance.names import recover_from_name, redact_names
from evs.runtime.maintenance.recovery import (
    CONTEXT_CHARS,
    RedactedStrings,
    build_redactor,
    classify_recovered,
    find_credentials,
    find_under_filler,
    load_strings,
)
from evs.runtime.maintenance.versions import as_utf8, decoded, iter_redacted


@dataclass
class ErasedTexts:
    """Texts that a store erased, as another store still has them."""

    log: Log
    recovered: set[str] = field(default_factory=set)
    sources: list[str] = field(default_factory=list)
    """What they were recovered from."""
    sessions: set[str] = field(default_factory=set)
    """The other store's sessions that hold the erased records, or continue one that does."""

    def __bool__(self) -> bool:
        return bool(self.recovered)

    @cached_property
    def redactor(self) -> Redactor:
        return build_redactor(self.log, self.recovered, self.sources)

    def split(self) -> tuple[set[str], set[str]]:
        """Return those that went everywhere, and those that went only as credentials."""
        texts, credentials, _ = classify_recovered(self.log, self.recovered, self.sources)
        return {text for text in texts if len(text.strip()) >= TEXT_MIN_CHARS}, credentials


def recover_across(log: Log, other: Log) -> ErasedTexts:
    """Return what `log` erased and `other` still has, in the records that both hold."""
    found = ErasedTexts(log)
    affected = {event.session for event in log.list_erasures() if not event.whole}
    if not affected:
        return found
    erased = list_erased(log)
    times = sorted({event.time for event in erased if event.time})
    for stream, summary in sorted(
        iter_summaries(other, on_damage=lambda *_: None), key=lambda pair: pair[1].started
    ):
        if summary.continues in found.sessions and not stream.base:
            found.sessions.add(stream.session)
        is_timely = bisect_left(times, summary.started) < bisect_left(times, summary.ended + 1)
        if is_timely or stream.base or affected & {summary.id, summary.continues or summary.id}:
            try:
                files, transcript = load_session(other, stream)
            except (DamagedStore, NewerRelease):
                continue  # so it is not merged either
            if texts := _recover_texts(log, erased, "", files, transcript):
                found.recovered |= texts
                found.sessions.add(stream.session)
                found.sources += (decoded(as_utf8(data)) for data in files.data.values())
                found.sources += (decoded(codec.encode(d.body)) for d in transcript.drafts)
    return found


def mark_redacted(log: Log, session: str, other: Log) -> None:
    """Count a merged session's filler as erased here, so that no later import fills it in.

    Call it under `exclusive`.
    """
    stream, filler, contents, files = log.generations(session)[-1], FILLER.encode(), 0, 0
    own = {record.content for record in log.read(stream, stream.base) if record.content}
    ids = sorted(own - {event.content for event in list_erased(log)})
    for content_id, data in zip(ids, log.contents(ids), strict=True):
        if filler in data:
            erasure.replace_content(log, content_id, content.body_to_json(data))
            contents += 1
    for revision in imports.list_revisions(log, session):
        data = revision.read()
        if revision.is_stale or (not revision.redacted and filler in as_utf8(data)):
            erasure.replace_file(log, revision, data)
            files += 1
    if contents or files:
        lengths = {n for event in other.list_erasures() for n in event.credential_chars}
        event = ContentErased(contents, files, session, False, tuple(sorted(lengths)))
        erasure.record_erasures(log, [event])


def erase_again(
    log: Log, origin: str, files: Files, transcript: Transcript
) -> tuple[str, Files] | None:
    """If a log holds erased text, redact its transcript in place, and return its path and files."""
    texts = _recover_texts(log, list_erased(log), origin, files, transcript)
    if not texts:
        return None
    redactor = _build_redactor(log, texts, files)
    origins = imports.find_origins(log, transcript.session)
    known = (stored for stored in origins if recover_from_name(origin, stored))
    return next(known, redactor.text(origin)), redact_transcript(redactor, files, transcript)


def redact_transcript(redactor: Redactor, files: Files, transcript: Transcript) -> Files:
    """Redact a transcript in place, and return its files redacted."""
    for draft in transcript.drafts:
        if draft.body is not None and redactor.may_be_in(codec.encode(draft.body)):
            draft.body = redactor.value(draft.body)
    renamed = redact_names(redactor, files.data)
    clean = {renamed.get(name, name): redact_file(redactor, d) for name, d in files.data.items()}
    return Files(renamed.get(files.main, files.main), clean)


def _build_redactor(log: Log, texts: set[str], files: Files) -> Redactor:
    return build_redactor(log, texts, (decoded(as_utf8(data)) for data in files.data.values()))


def _recover_texts(
    log: Log, erased: list[ContentUse], origin: str, files: Files, transcript: Transcript
) -> set[str]:
    times = {draft.time for draft in transcript.drafts if draft.time}
    timely = [event for event in erased if event.time in times]
    # A log without an id is named by its content, so one that has changed may be a new session.
    before = imports.get_fingerprint(log, origin)
    earlier = {before.session} - {transcript.session} if before else set()
    live = [event for event in erased if event.key is None and event.session == transcript.session]
    live += [event for event in erased if event.session in earlier]
    texts = set(_from_same_records(log, erased, transcript))
    if stored := RedactedStrings(log, [*timely, *live]):
        # That finds what a plugin recorded, and what an earlier reader gave another key or shape.
        texts |= stored.recover(text for d in transcript.drafts for text in _draft_strings(d))
    for path in imports.find_origins(log, transcript.session):
        texts |= recover_from_name(origin, path)

    # A fork's files may include its parent's, which the store has redacted under another session.
    infos = (draft.body for draft in transcript.drafts if isinstance(draft.body, SessionInfo))
    related = {info.continues for info in infos if info.continues} | {e.session for e in timely}
    for session in related | earlier | {transcript.session}:
        own = session == transcript.session or session in earlier
        texts |= _from_kept_files(log, session, files, _build_redactor(log, texts, files), own=own)
    return texts


def _from_same_records(log: Log, erased: list[ContentUse], transcript: Transcript) -> Iterator[str]:
    """Yield erased texts from records of this session, or of another that it repeats."""
    by_key = {e.key: e for e in erased if e.key and e.session == transcript.session}
    by_time: dict[tuple[int | None, str | None], set[int]] = {}
    for event in erased:
        if event.time:
            by_time.setdefault((event.time, event.key), set()).add(event.content)
    for draft in transcript.drafts:
        same = {c for key in (None, draft.key) for c in by_time.get((draft.time, key), ())}
        if draft.key in by_key:
            same.add(by_key[draft.key].content)
        for stored in load_strings(log, list(same)):
            yield from recover_erased("\0".join(_draft_strings(draft)), "\0".join(stored)) or ()


def _draft_strings(draft: Draft) -> list[str]:
    return [text for _, text in iter_strings(codec.loads(codec.encode(draft.body)))]


def _from_kept_files(
    log: Log, session: str, files: Files, known: Redactor, *, own: bool
) -> set[str]:
    """Return erased texts that only a file held: in its name, or a field that no event carries."""
    found: set[str] = set()
    by_base_name = {name.rpartition("/")[2]: name for name in files.data}
    originals = {new: old for old, new in redact_names(known, files.data).items()}
    for revision, kept in iter_redacted(imports.list_revisions(log, session)):
        name = files.main if revision.main and own else revision.name
        if name not in files.data:
            name = by_base_name.get(name.rpartition("/")[2], name)
        if name not in files.data and FILLER in name:
            name = originals.get(name) or _find_renamed(name, kept, files)
        if name in files.data:
            found |= recover_from_name(name, revision.name)
            old, new = (
                decoded(as_utf8(data)).replace("\r\n", "\n") for data in (kept, files.data[name])
            )
            if not (rest := known.file(new)).startswith(old):
                hidden = find_under_filler(old, rest)
                # What is still there was not erased, unless as a credential alone.
                left = {text for _, text in TextSearch(hidden).find(old)}
                found |= hidden - left | find_credentials(log, left, [new])
    return found


def _find_renamed(stored: str, kept: bytes, files: Files) -> str:
    """Return the file that fits a redacted name and begins as its kept copy does, if any."""
    old = decoded(as_utf8(kept))[:CONTEXT_CHARS]
    for name, data in files.data.items():
        fits = recover_from_name(name, stored)
        if fits and recover_erased(decoded(as_utf8(data))[: len(old)], old) is not None:
            return name
    return stored
