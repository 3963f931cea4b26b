"""What OpenCode changes in messages that are recorded already: undo, pruning and reminders."""

from collections.abc import Iterator
from functools import partial

from evs.agents.context_diff import diff
from evs.agents.opencode.chat import OpenCodeChat, id_of
from evs.agents.opencode.outgoing import group_entries
from evs.agents.readers.files import JsonRecord
from evs.agents.readers.opencode import messages as parts
from evs.agents.readers.opencode.messages import PRUNED, OpenCodeMessage
from evs.eventstore.bodies import Remark
from evs.eventstore.events import FrameInvalidated, FrameResumed, Rewound
from evs.eventstore.messages import Message, Text
from evs.eventstore.records import Draft, draft_message
from evs.eventstore.redaction import FILLER
from evs.projections.view import Entry
from evs.runtime.writer import Batch

Held = list[tuple[Entry, Message]]

_REMINDER = "<system-reminder>"


def follow_undo(chat: OpenCodeChat, messages: list[JsonRecord]) -> None:
    """If the latest messages are gone, go back to the frames and the contexts before them."""
    recorded = chat.recorded
    if any(id_of(m) not in recorded and parts.is_summary(m["info"]) for m in messages):
        return  # a compaction hides them, and has not removed them
    kept = max((recorded.get(id_of(message), 0) for message in messages), default=0)
    if first_gone := next((seq for seq in recorded.values() if seq > kept), None):
        chat.writer.write(partial(_go_back, chat, first_gone), key=_undo_key(chat, first_gone))


def _undo_key(chat: OpenCodeChat, first_gone: int) -> str:
    """The same messages are missed until a new one is recorded, and are undone only once."""
    return f"undo:{first_gone}:{max(chat.recorded.values())}"


def _go_back(chat: OpenCodeChat, first_gone: int, batch: Batch) -> None:
    then = batch.state.frames[batch.state.record(first_gone).frame].stack()[chat.base.depth :]
    for frame in reversed(list(chat.base.walk())):
        if frame not in then and frame.status in ("active", "planned"):
            began = frame.opened.seq if frame.opened else 0
            if frame.status == "active" or began > first_gone:
                batch.add(Draft(FrameInvalidated(), Remark("The user undid it."), frame.id))
    for frame in then:
        if frame.status != "active" and frame is not chat.base:
            batch.add(Draft(FrameResumed(frame.call), None, frame.id))
        batch.add(Draft(Rewound(first_gone - 1), None, frame.id))


def follow_changes(chat: OpenCodeChat, messages: list[JsonRecord]) -> None:
    """Make the frame's context hold each message as OpenCode has it now, in the order sent."""
    chat.writer.write(partial(_follow, chat, {id_of(message): message for message in messages}))


def _follow(chat: OpenCodeChat, live: dict[str, JsonRecord], batch: Batch) -> None:
    frame = chat.frame
    entries = frame.view.entries()
    order: list[int] = []
    changes: list[diff.Shortening] = []
    for group in group_entries(entries):
        seqs = [entry.seq for entry in group.entries]
        message = live.get(group.name)
        if message is not None and chat.compared.get((frame.id, group.name)) != message:
            now = [item for step in parts.convert(message) for item in step.messages if item.sent]
            held = list(zip(group.entries, chat.history.messages(group.entries), strict=True))
            if message["info"]["role"] != "user":
                changes += _find_shortenings(held, now)
            elif not any(_has_erasure(shown) for _, shown in held):
                seqs = _follow_prompt(chat, batch, held, now)
            chat.compared[frame.id, group.name] = message
        order += seqs
    for draft in diff.draft_shortenings(changes, "prune", frame.id):
        batch.add(draft)
    if rewrite := diff.draft_rewrite([entry.seq for entry in entries], order, "edit", frame.id):
        batch.add(rewrite)
    _pass_on_reminders(chat, batch, live)


def _follow_prompt(
    chat: OpenCodeChat, batch: Batch, held: Held, now: list[OpenCodeMessage]
) -> list[int]:
    name = held[0][0].added.external
    seqs = []
    sources = diff.pair_equal(
        (diff.identity(shown) for _, shown in held), (diff.identity(item.message) for item in now)
    )
    for item, source in zip(now, sources, strict=True):
        if source is not None:
            seqs.append(held[source][0].seq)
            continue
        draft = draft_message(
            item.message, chat.frame.id, origin=item.origin, staged=True, external=name
        )
        seqs.append(batch.add(draft))
    return seqs


def _find_shortenings(held: Held, now: list[OpenCodeMessage]) -> Iterator[diff.Shortening]:
    """Yield what OpenCode has pruned from a reply, and what another plugin has rewritten."""
    by_call = {item.part["callID"] if item.part else None: item for item in now}
    if len(by_call) < len(now):  # a reply of several steps, as early versions wrote them
        by_call.pop(None, None)
    for entry, shown in held:
        item = by_call.get(entry.added.answers) if entry.added.external else None
        if item and item.part and parts.pruned_at(item.part):
            if shown.text != PRUNED:
                yield diff.Shortening(entry.seq, shown.with_text(PRUNED), masked=True)
        elif item and item.message != shown and not _has_erasure(shown):
            yield diff.Shortening(entry.seq, item.message, masked=False, trigger="plugin")


def _has_erasure(message: Message) -> bool:
    """OpenCode's copy still holds what was erased, and must not bring it back to the store."""
    return FILLER in message.text


def _pass_on_reminders(chat: OpenCodeChat, batch: Batch, live: dict[str, JsonRecord]) -> None:
    """OpenCode hangs notices such as plan mode's on the last prompt, which a frame may lack."""
    prompts = [name for name, message in live.items() if message["info"]["role"] == "user"]
    entries = chat.frame.view.entries()
    if not prompts or any(entry.added.external == prompts[-1] for entry in entries):
        return
    added = [part.get("text", "") for part in live[prompts[-1]]["parts"] if part.get("synthetic")]
    notice = Message("user", tuple(Text(text) for text in added if text.startswith(_REMINDER)))
    reminders = [entry for entry in entries if entry.added.kind == "reminder"]
    if notice.blocks and notice not in chat.history.messages(reminders):
        batch.add(draft_message(notice, chat.frame.id, origin="harness"))
