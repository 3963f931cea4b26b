"""Keeping an import from bringing erased text back.

The store keeps nothing of an erased text. But the incoming log still has it, in the places where
the store has filler. It is read from there, held in memory, and erased from the log's files and
events before they are written.
"""

from collections.abc import Iterator

from evs._search import TextSearch
from evs.agents.readers.base import Files
from evs.agents.readers.transcript import Transcript
from evs.eventstore import codec, imports
from evs.eventstore.bodies import SessionInfo
from evs.eventstore.erasure import ContentUse, list_erased
from evs.eventstore.log import Log
from evs.eventstore.records import Draft
from evs.eventstore.redaction import (
    FILLED,
    Redactor,
    iter_strings,
    recover_erased,
)
from evs.runtime.maintenance.erasure import as_utf8, decoded, redact_file
from evs.runtime.maintenance.recovery import (
    CONTEXT_MIN_CHARS,
    RedactedStrings,
    build_redactor,
    find_credentials,
    load_strings,
)

# How much text around the filler must agree, where nothing else says that it is the same record.
CONTEXT_CHARS = 200


def erase_again(
    log: Log, origin: str, files: Files, transcript: Transcript
) -> tuple[str, Files] | None:
    """If a log holds erased text, redact its transcript in place, and return its path and files."""
    erased = list_erased(log)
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
        texts |= recover_erased(origin, path) or set()

    def build() -> Redactor:
        sources = (decoded(as_utf8(data)) for data in files.data.values())
        return build_redactor(log, texts, sources)

    # A fork's files may include its parent's, which the store has redacted under another session.
    infos = (draft.body for draft in transcript.drafts if isinstance(draft.body, SessionInfo))
    related = {info.continues for info in infos if info.continues} | {e.session for e in timely}
    for session in related | earlier | {transcript.session}:
        own = session == transcript.session or session in earlier
        texts |= _from_kept_files(log, session, files, build(), own=own)
    if not texts:
        return None
    redactor = build()
    for draft in transcript.drafts:
        if draft.body is not None and redactor.may_be_in(codec.encode(draft.body)):
            draft.body = redactor.value(draft.body)
    redacted = {name: redact_file(redactor, data) for name, data in files.data.items()}
    return redactor.text(origin), Files(files.main, redacted)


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
    """Return erased texts that only a file held, in a field that no event carries."""
    found: set[str] = set()
    by_base_name = {name.rpartition("/")[2]: name for name in files.data}
    for revision in imports.list_revisions(log, session):
        name = files.main if revision.main and own else revision.name
        if name not in files.data:
            name = by_base_name.get(name.rpartition("/")[2], name)
        if revision.redacted and name in files.data:
            old, new = (
                decoded(as_utf8(data)).replace("\r\n", "\n")
                for data in (revision.read(), files.data[name])
            )
            if not known.file(new).startswith(old):
                hidden = _under_filler(old, new)
                # What is still there was not erased, unless as a credential alone.
                left = {text for _, text in TextSearch(hidden).find(old)}
                found |= hidden - left | find_credentials(log, left, [new])
    return found


def _under_filler(old: str, new: str) -> set[str]:
    if (in_place := recover_erased(new[: len(old)], old)) is not None:
        return in_place
    # The file was rewritten, so each place is looked for by the text before it, or after it.
    found: set[str] = set()
    position = 0
    for run in FILLED.finditer(old):
        for before, after in ((CONTEXT_CHARS, 1), (1, CONTEXT_CHARS)):
            window = old[max(run.start() - before, 0) : run.end() + after]
            # Places mostly keep their order, so the search goes on from the last one.
            start = max(position - CONTEXT_CHARS, 0)
            if located := _locate(window, new, start) or _locate(window, new, 0):
                position, texts = located
                found |= texts
    return found


def _locate(window: str, text: str, start: int) -> tuple[int, set[str]] | None:
    """Return where the original of a redacted passage is in a text, and what the filler hides."""
    anchor = max(FILLED.split(window), key=len)
    offset = window.index(anchor)
    at = start + offset - 1
    while len(anchor) >= CONTEXT_MIN_CHARS and (at := text.find(anchor, at + 1)) >= 0:
        if texts := recover_erased(text[at - offset : at - offset + len(window)], window):
            return at - offset, texts
    return None
