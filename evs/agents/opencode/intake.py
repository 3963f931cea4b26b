"""Recording OpenCode's messages, each in the frame that was open when it was written.

What OpenCode changes in them afterwards is followed too: undo, pruning and reminders.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import structs

from evs.agents.context_diff import client_edits, diff
from evs.agents.opencode import compaction
from evs.agents.opencode.chat import OpenCodeChat, id_of, pop_descendants, pop_for_result
from evs.agents.opencode.outgoing import group_entries
from evs.agents.readers.fields import mapping, optional_text
from evs.agents.readers.files import JsonRecord
from evs.agents.readers.opencode import messages as parts
from evs.agents.readers.opencode.messages import (
    PRUNED,
    OpenCodeMessage,
    OpenCodeStep,
    time_of,
    tool_metadata,
)
from evs.agents.readers.opencode.sessions import SUMMARY_NOTE, spill_name
from evs.eventstore import codec
from evs.eventstore.bodies import CallInfo
from evs.eventstore.events import ROOT, ModelCalled
from evs.eventstore.limits import MIB
from evs.eventstore.messages import Message, Text
from evs.eventstore.records import Draft, draft_message, draft_truncation
from evs.eventstore.redaction import FILLER
from evs.eventstore.source_text import recode_lines
from evs.projections.view import Entry
from evs.runtime.tools.dispatch import dispatch
from evs.runtime.writer import Batch

SPILL_MAX_BYTES = 16 * MIB

_SEEN = "OpenCode does not show plugins the definitions of its own tools, so they are missing."
_UNSEEN = "evs did not build this request. OpenCode sent its own history, with no frame taken out."
_OWN_POP = "This frame is a session of its own. To end it, give its summary as your reply."
Held = list[tuple[Entry, Message]]

_REMINDER = "<system-reminder>"


def drop_unfinished(messages: list[JsonRecord]) -> list[JsonRecord]:
    """The messages up to the last finished reply. Those after it may still be growing."""
    ends = [n for n, message in enumerate(messages, 1) if time_of(message["info"], "completed")]
    return messages[: ends[-1]] if ends else []


def record_messages(
    chat: OpenCodeChat, messages: list[JsonRecord], before: Callable[[JsonRecord], None]
) -> None:
    """Record the new messages, each after `before`, and take the steps that they ask for."""
    recorded = chat.recorded
    new = [message for message in messages if id_of(message) not in recorded]
    by_id = {id_of(message): message for message in messages}
    _take_steps(chat)
    # After a compaction, OpenCode lists the summary before the older messages that it kept.
    for message in sorted(new, key=lambda m: (time_of(m["info"]), id_of(m))):
        before(message)
        chat.writer.write(partial(_record, chat, message, by_id))
        _take_steps(chat)


def _take_steps(chat: OpenCodeChat) -> None:
    if chat.base.status == "active":
        dispatch(chat.handle, {})


def _record(
    chat: OpenCodeChat, message: JsonRecord, by_id: dict[str, JsonRecord], batch: Batch
) -> None:
    info, frame = message["info"], chat.frame.id
    if id_of(message) in chat.recorded:
        return
    summarises = parts.is_summary(info)
    # The push has put a brief in the place of the prompt that starts a frame's session.
    replaced = chat.base.call is not None and not chat.recorded
    staged = summarises or replaced or parts.compaction_of(message) is not None
    summary, text = None, ""
    # A request that was too long leaves an empty reply, and was a call all the same.
    for step in parts.convert(message) or [OpenCodeStep()]:
        if info["role"] == "assistant":
            _record_call(chat, batch, info, step)
        for item in step.messages:
            if item.part:
                _record_result(chat, batch, item, item.part, id_of(message))
                continue
            asked = item.origin == "person" and chat.base.id != ROOT
            draft = draft_message(
                item.message,
                frame,
                origin="harness" if asked else item.origin,
                kind="brief" if asked else None,
                staged=staged or not item.sent,
                external=id_of(message),
            )
            seq = batch.add(draft)
            if item.origin == "summary":
                summary, text = seq, item.message.text
    pops = any(part.get("tool") == "frame_pop" and _is_step(part) for part in message["parts"])
    if pops and chat.frame is not chat.base:
        pop_descendants(batch, chat.frame)
    marker = by_id.get(info.get("parentID", ""))
    if summary and marker and info.get("finish") and not info.get("error"):
        compaction.apply(chat, batch, marker, summary, text)
    if summarises:
        chat.chose_for_summary = False
    for draft in batch.drafts:
        ended = time_of(info, "completed") if type(draft.event) is not ModelCalled else 0
        draft.time = draft.time or ended or time_of(info) or None


def _record_call(chat: OpenCodeChat, batch: Batch, info: JsonRecord, step: OpenCodeStep) -> None:
    summarises = parts.is_summary(info)
    sent = None
    if chat.sent and not summarises and info["id"] not in chat.sent.listed:
        sent, chat.sent = chat.sent, None
    if not (step.usage or sent):
        return
    called = ModelCalled(
        optional_text(info.get("modelID")),
        "summary" if summarises else "turn",
        saw=sent.saw if sent else None,
        window=sent.window if sent else None,
        response=info["id"],
        key=parts.call_key(info, step),
    )
    note = _SEEN if sent else _UNSEEN
    if summarises:
        note = SUMMARY_NOTE + (chat.addition and f" evs added to it:\n{chat.addition}")
    seq = batch.add(Draft(called, CallInfo(note=note), chat.frame.id))
    if step.usage:
        usage = structs.replace(step.usage, call=seq)
        batch.add(Draft(usage, None, chat.frame.id))


def _record_result(
    chat: OpenCodeChat, batch: Batch, item: OpenCodeMessage, part: JsonRecord, name: str
) -> None:
    frame, metadata = chat.frame, tool_metadata(part)
    if item.sent and _is_step(part):
        if item.tool == "frame_pop" and frame is chat.base and frame.parent:
            answer = Message.result(part["callID"], _OWN_POP)
            batch.add(draft_message(answer, frame.id, tool=item.tool))
        return
    if pop_for_result(chat, batch, item, part):
        return
    whole = _spilled(metadata.get("outputPath"))
    message = item.message if whole is None else item.message.with_text(whole)
    draft = draft_message(message, frame.id, tool=item.tool, staged=not item.sent, external=name)
    draft.time = time_of(mapping(part["state"]), "end")
    seq = batch.add(draft)
    if item.sent and spill_name(metadata.get("outputPath")):
        cut = draft_truncation(seq, item.message, frame.id, spilled=True, whole=whole is not None)
        cut.time = draft.time
        batch.add(cut)


def _is_step(part: JsonRecord) -> bool:
    """Whether OpenCode holds only a receipt for a tool call, which is evs's to answer."""
    return tool_metadata(part).get("evs") is True


def _spilled(path: object) -> str | None:
    """The whole of an output that OpenCode has cut and saved."""
    name = spill_name(path)
    file = Path(str(path))
    with suppress(OSError):
        if name and file.as_posix().endswith(name) and file.stat().st_size <= SPILL_MAX_BYTES:
            return recode_lines(file.read_bytes()).decode(errors="backslashreplace")
    return None


def follow_undo(chat: OpenCodeChat, messages: list[JsonRecord]) -> None:
    """If the latest messages are gone, go back to the frames and the contexts before them."""
    recorded = chat.recorded
    if any(id_of(m) not in recorded and parts.is_summary(m["info"]) for m in messages):
        return  # a compaction hides them, and has not removed them
    kept = max((recorded.get(id_of(message), 0) for message in messages), default=0)
    if first_gone := next((seq for seq in recorded.values() if seq > kept), None):
        undo = partial(client_edits.undo, base=chat.base, first_gone=first_gone)
        chat.writer.write(undo, key=_undo_key(chat, first_gone))


def _undo_key(chat: OpenCodeChat, first_gone: int) -> str:
    """The same messages are missed until a new one is recorded, and are undone only once."""
    return f"undo:{first_gone}:{max(chat.recorded.values())}"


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
    return FILLER.encode() in codec.encode(message)


def _pass_on_reminders(chat: OpenCodeChat, batch: Batch, live: dict[str, JsonRecord]) -> None:
    """OpenCode hangs notices such as plan mode's on the last prompt, which a frame may lack."""
    prompts = [name for name, message in live.items() if message["info"]["role"] == "user"]
    entries = chat.frame.view.entries()
    if not prompts or any(entry.added.external == prompts[-1] for entry in entries):
        return
    added = [part.get("text", "") for part in live[prompts[-1]]["parts"] if part.get("synthetic")]
    notice = Message("user", tuple(Text(text) for text in added if text.startswith(_REMINDER)))
    notice = chat.redact(notice)
    reminders = [entry for entry in entries if entry.added.kind == "reminder"]
    if notice.blocks and notice not in chat.history.messages(reminders):
        batch.add(draft_message(notice, chat.frame.id, origin="harness"))
