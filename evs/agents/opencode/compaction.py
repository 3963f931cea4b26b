"""OpenCode's compactions, each of which applies to the frame that is open and to no other."""

from itertools import pairwise, takewhile

from evs.agents.opencode.chat import OpenCodeChat, id_of
from evs.agents.readers.files import JsonRecord
from evs.agents.readers.opencode.messages import compaction_of, trigger_of
from evs.eventstore.bodies import HookReport
from evs.eventstore.events import ContextCompacted, HookRan, MessageAdded
from evs.eventstore.messages import Message
from evs.eventstore.records import Draft, draft_message
from evs.projections.activity import searchable_text
from evs.projections.state import Frame
from evs.projections.view import EMPTY, Entry
from evs.projections.working_state import load_working_state
from evs.runtime.markup import nest_tags, quote_tag
from evs.runtime.note import NOTE_TOKENS, NoteWriter, list_frame_messages
from evs.runtime.pins import PinChanges
from evs.runtime.policies.compaction.engine import HookState, load_hook_states
from evs.runtime.policies.conversation import Conversation, run_hooks
from evs.runtime.writer import Batch

HOOKS_WAIT_MAX_S = 30.0

_STACK = "The work stands in these frames, the outermost first. Summarise the last one's work."
_KEPT = "These are given back word for word after your summary. Do not contradict them."
_FOREIGN = "The previous summary is of another frame's work. Leave its content out."


def extend_summary_prompt(chat: OpenCodeChat) -> list[str]:
    """Run the hooks, and give what is appended to the summariser's prompt."""
    frame, history, policies = chat.frame, chat.history, chat.handle.runner.policies
    conversation = Conversation(
        chat.writer, frame.id, history.state.head, None, policies.summariser, HOOKS_WAIT_MAX_S
    )
    wait_s = min(policies.hook_timeout_s, HOOKS_WAIT_MAX_S)
    ran = chat.writer.append(
        run_hooks(policies.pre_compaction, "pre_compaction", conversation, wait_s)
    )
    kept = [quote_tag("pin", p.text, id=p.id, by=p.origin) for p in chat.handle.pins()]
    kept += [state.text() for state in _states(chat)]
    previous = _previous_summary(chat)
    foreign = previous is not None and all(e.seq != previous for e in frame.view.entries())
    texts = [
        _stack(chat) if frame.parent else "",
        _FOREIGN if foreign else "",
        nest_tags("kept", _KEPT, *kept) if kept else "",
        *(report.prompt for report in history.bodies(ran, HookReport)),
    ]
    chat.addition = "\n\n".join(filter(None, texts))
    return list(filter(None, texts))


def select_for_summary(chat: OpenCodeChat, older: list[JsonRecord]) -> list[Entry]:
    """What the summariser gets in place of `older`, which is OpenCode's choice."""
    entries = chat.frame.view.entries()
    # That choice knows nothing of frames, and after an overflow it leaves out the whole turn.
    if chat.frame is chat.base:
        last = max((chat.recorded.get(id_of(message), 0) for message in older), default=0)
        entries = entries[: _tail_start(chat, entries, last + 1)]
    previous = _previous_summary(chat)  # OpenCode puts this one into the prompt itself
    skipped = {e.seq for pair in _summaries(entries) if pair[1].seq == previous for e in pair}
    return [e for e in entries if e.seq not in skipped and e.added.kind not in ("pin", "restored")]


def apply(chat: OpenCodeChat, batch: Batch, marker: JsonRecord, summary: int, text: str) -> None:
    """Put the summary in the place of all but the frame's opening and the tail that is kept.

    If it was written while evs was down, what its writer could not read stays too.
    """
    frame, part = chat.frame, compaction_of(marker) or {}
    entries = frame.view.entries()
    first_kept = chat.recorded.get(part.get("tail_start_id", ""), batch.next_seq)
    cut = _tail_start(chat, entries, first_kept)
    unread = 0 if chat.chose_for_summary else _count_hidden(chat, entries)
    opening = [
        entry
        for index, entry in enumerate(entries[:cut])
        if _opens(frame, entry) or (index < unread and entry.added.kind not in ("pin", "restored"))
    ]
    if all(entry in opening or entry.added.kind == "pin" for entry in entries[:cut]):
        return
    tail = [entry for entry in entries[cut:] if entry.added.kind != "restored"]
    middle = [chat.recorded[id_of(marker)], summary]
    if note := _write_note(chat, opening + tail, text):
        message = Message.of("user", note)
        draft = draft_message(message, frame.id, origin="harness", kind="restored", staged=True)
        middle.append(batch.add(draft))
    items = (*(entry.seq for entry in opening), *middle, *(entry.seq for entry in tail))
    batch.add(Draft(ContextCompacted(items, trigger_of(part), summary), None, frame.id))
    for state in _states(chat):
        message = Message.of("user", state.text())
        batch.add(
            draft_message(message, frame.id, origin="harness", kind="restored", ref=state.seq)
        )
    shown = chat.handle.shared.index.scan_view(frame, EMPTY.plus(entries[cut:])).pins
    PinChanges(batch, chat.handle.shared.index).show(frame, shown)


def restore_after_pops(chat: OpenCodeChat, batch: Batch) -> None:
    """Give back what the user typed in the frames that were popped since the last reply here."""
    history, entries = chat.history, chat.frame.view.entries()
    latest = list(takewhile(lambda entry: entry.added.role != "assistant", reversed(entries)))
    noted = {entry.added.ref for entry in latest if entry.added.kind == "restored"}
    for added in (entry.added for entry in reversed(latest)):
        if added.kind == "summary" and added.ref and added.ref not in noted:
            popped = history.state.frames[history.record(added.ref).frame]
            said = list_frame_messages(history, popped, entries, inherited=False)
            if note := NoteWriter(history.session).write(said, NOTE_TOKENS).text:
                message, frame = Message.of("user", note), chat.frame.id
                batch.add(
                    draft_message(message, frame, origin="harness", kind="restored", ref=added.ref)
                )


def _write_note(chat: OpenCodeChat, staying: list[Entry], summary: str) -> str:
    history = chat.history
    said = list_frame_messages(history, chat.frame, staying)
    replies = history.messages([entry for entry in staying if entry.added.role == "assistant"])
    context = "\n".join([summary, *map(searchable_text, replies)])
    after = chat.frame.pushed.seq if chat.frame.pushed else 0
    work = load_working_state(history, chat.frame, after=after).omitted_from(context)
    return NoteWriter(history.session).write(said, NOTE_TOKENS, work).text


def _stack(chat: OpenCodeChat) -> str:
    goals = {frame.id: chat.history.goal(frame) for frame in chat.frame.stack()[1:]}
    frames = [
        nest_tags("frame", quote_tag("title", g.title), quote_tag("criteria", g.criteria), id=name)
        for name, g in goals.items()
    ]
    return nest_tags("stack", _STACK, *frames)


def _states(chat: OpenCodeChat) -> list[HookState]:
    frame, state = chat.frame, chat.history.state
    since = frame.summary.seq if frame.summary else 0
    ran = [
        record
        for record in state.records[since:]
        if type(record.event) is HookRan and record.frame == frame.id
    ]
    return load_hook_states(chat.history, frame.view.entries(), ran)


def _opens(frame: Frame, entry: Entry) -> bool:
    own = frame.pushed is not None and entry.added.ref == frame.pushed.seq
    return own and entry.added.kind in ("outline", "brief")


def _is_summary(added: MessageAdded) -> bool:
    return added.origin == "summary" and added.role == "assistant"


def _summaries(entries: list[Entry]) -> list[tuple[Entry, Entry]]:
    """Each of OpenCode's summaries, after the question that it answers."""
    return [pair for pair in pairwise(entries) if _is_summary(pair[1].added)]


def _previous_summary(chat: OpenCodeChat) -> int | None:
    """The latest summary in the session, whichever frame it was written in."""
    state = chat.history.state
    for record in reversed(state.records):
        summary = type(record.event) is MessageAdded and _is_summary(record.event)
        if summary and state.frames[record.frame].thread == chat.base.id:
            return record.seq
    return None


def _count_hidden(chat: OpenCodeChat, entries: list[Entry]) -> int:
    """How many of a frame's first entries OpenCode's own history has lost to other summaries."""
    previous = _previous_summary(chat)
    if previous is None:
        return 0
    own = [asked for asked, summary in _summaries(entries) if summary.seq == previous]
    return entries.index(own[0]) if own else _tail_start(chat, entries, previous + 1)


def _tail_start(chat: OpenCodeChat, entries: list[Entry], first_kept: int) -> int:
    """The place of the first OpenCode message that was recorded at `first_kept` or later."""
    summaries = {entry.seq for pair in _summaries(entries) for entry in pair}
    recorded = chat.recorded
    for index, entry in enumerate(entries):
        if recorded.get(entry.added.external or "", 0) >= first_kept and entry.seq not in summaries:
            return index
    return len(entries)
