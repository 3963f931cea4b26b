"""What is known without a model about the messages that have left a context.

This state is stored with each summary, unseen by the model, and the next compaction starts from
it, so no summary is ever parsed. The user's words are not in it: they come from the log.
"""

from collections import Counter
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from evs._text import shorten
from evs.eventstore.events import FramePopped
from evs.eventstore.messages import Message, Text
from evs.eventstore.records import Record
from evs.projections.activity import list_programs, parse_activity
from evs.projections.history import History
from evs.projections.state import Frame, State
from evs.projections.view import Entry

_PROVIDER = "evs"
_QUOTE_MAX_CHARS = 1_000
_NOTE_MAX_CHARS = 300
_CALL_MAX_CHARS = 120
_FILES_MAX, _NOTES_MAX, _CALLS_MAX, _PROGRAMS_MAX = 200, 40, 8, 50


class SummaryState(Struct, omit_defaults=True):
    """Everything is listed oldest first."""

    account: str = ""
    """The latest summary in prose. `notes` and `errors` are what has happened since."""
    notes: list[str] = []
    errors: list[str] = []
    files: dict[str, int] = {}
    """Each file used, and the `seq` of the result that shows it as it still is, or 0."""
    edited: list[str] = []
    calls: list[str] = []
    programs: dict[str, int] = {}
    """How many commands ran each, the most used first."""

    def attached_to(self, text: str) -> Message:
        """No provider is named `evs`, so the state is never sent."""
        return Message("user", (Text(text),), _PROVIDER, {"ledger": msgspec.to_builtins(self)})

    def retold(self, account: str) -> "SummaryState":
        """Return a copy in which `account` replaces the notes and errors."""
        return msgspec.structs.replace(self, account=account, notes=[], errors=[])


def build_summary_state(
    history: History, entries: Sequence[Entry], told_upto: int = 0
) -> SummaryState:
    """Notes and errors up to event `told_upto` are left out, since an account covers them."""
    carried = SummaryState()
    wanted = [e.seq for e in entries if e.added.kind != "tool_result" or e.added.error]
    messages = dict(zip(wanted, history.originals(wanted), strict=True))
    results = {e.added.answers: e for e in entries if e.added.answers}
    tools: dict[str | None, str] = {}
    for entry in entries:
        added, message = entry.added, messages.get(entry.seq)
        untold = entry.seq > told_upto
        if message is None:
            continue
        if added.kind == "summary":
            _add_summary(carried, history, entry, message, untold)
        elif added.role == "assistant":
            _add_reply(carried, message, results, untold)
            tools |= {call.id: call.name for call in message.tool_calls}
        elif added.error and untold:
            carried.errors.append(
                f"{tools.get(added.answers, 'tool')}: {_shorten_error(message.text)}"
            )
    return _trim(carried)


def list_own_entries(state: State, frame: Frame, at: int) -> list[Entry]:
    """A frame's context just after event `at`, less what it inherited."""
    view, inherited = frame.view_at(at), frame.view_at(frame.pushed.seq if frame.pushed else 0)
    entries = view.entries(view.shared_with(inherited).length)
    return [entry for entry in entries if state.record(entry.seq).frame == frame.id]


def _find_pop(state: State, entry: Entry) -> Record | None:
    ref = entry.added.ref if entry.added.kind == "summary" else None
    return state.record(ref) if ref and type(state.record(ref).event) is FramePopped else None


def _read_state(message: Message) -> SummaryState | None:
    if message.provider != _PROVIDER or not message.extra:
        return None
    return msgspec.convert(message.extra.get("ledger", {}), SummaryState)


def _add_summary(
    carried: SummaryState, history: History, entry: Entry, message: Message, untold: bool
) -> None:
    if earlier := _read_state(message):
        carried.programs = Counter(carried.programs) + Counter(earlier.programs)
        carried.edited += earlier.edited
        carried.calls += earlier.calls
        carried.files |= earlier.files
        carried.account = carried.account or earlier.account
        if untold:
            carried.notes += earlier.notes
            carried.errors += earlier.errors
    elif pop := _find_pop(history.state, entry):
        if untold:
            title = history.goal(history.frame(pop.frame)).title
            summary = history.any_body(pop).summary if pop.content else message.text
            carried.notes.append(shorten(f"Frame {title!r}: {summary}", _QUOTE_MAX_CHARS))
    else:  # another agent's summary
        carried.account = f"{carried.account}\n\n{message.text}".strip()


def _add_reply(
    carried: SummaryState, message: Message, results: dict[str, Entry], untold: bool
) -> None:
    words = " ".join(block.text for block in message.blocks if type(block) is Text)
    if untold and words.strip():
        carried.notes.append(
            shorten(words, _NOTE_MAX_CHARS if message.tool_calls else _QUOTE_MAX_CHARS)
        )
    for call in message.tool_calls:
        done, result = parse_activity(call), results.get(call.id)
        failed = result is not None and result.added.error
        subject = done.command or " ".join(done.edits + done.reads) or call.input_text()
        outcome = f" ({'failed, ' if failed else ''}seq {result.seq})" if result else ""
        carried.calls.append(shorten(f"{call.name} {subject}", _CALL_MAX_CHARS) + outcome)
        if failed:
            continue
        carried.edited += done.edits
        for name in list_programs(done.command or ""):
            carried.programs[name] = carried.programs.get(name, 0) + 1
        for path in done.reads + done.edits:
            carried.files.pop(path, None)
            shows_it = result and not done.edits and len(done.reads) == 1
            carried.files[path] = result.seq if result and shows_it else 0


def _shorten_error(error: str) -> str:
    """An error's first and last lines: programs put the cause in one or the other."""
    lines = error.strip().splitlines() or [""]
    ends = dict.fromkeys(shorten(text, _NOTE_MAX_CHARS // 2) for text in (lines[0], lines[-1]))
    return " … ".join(ends)


def _trim(carried: SummaryState) -> SummaryState:
    def latest(texts: list[str], most: int) -> list[str]:
        return list(dict.fromkeys(reversed(texts)))[:most][::-1]

    return SummaryState(
        carried.account,
        latest(carried.notes, _NOTES_MAX),
        latest(carried.errors, _NOTES_MAX),
        dict(list(carried.files.items())[-_FILES_MAX:]),
        latest(carried.edited, _FILES_MAX),
        carried.calls[-_CALLS_MAX:],
        dict(Counter(carried.programs).most_common(_PROGRAMS_MAX)),
    )
