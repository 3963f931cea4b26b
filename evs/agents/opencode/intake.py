"""Recording OpenCode's messages, each in the frame that was open when it was written."""

from functools import partial
from pathlib import Path

from msgspec import structs

from evs.agents.opencode import children, compaction
from evs.agents.opencode.chat import OpenCodeChat, id_of
from evs.agents.readers.fields import mapping, optional_text
from evs.agents.readers.files import JsonRecord
from evs.agents.readers.opencode import messages as parts
from evs.agents.readers.opencode.messages import (
    OpenCodeMessage,
    OpenCodeStep,
    time_of,
    tool_metadata,
)
from evs.agents.readers.opencode.sessions import SUMMARY_NOTE, spill_name
from evs.eventstore.bodies import CallInfo
from evs.eventstore.events import ROOT, ModelCalled
from evs.eventstore.limits import MIB
from evs.eventstore.messages import Message
from evs.eventstore.records import Draft, draft_message, draft_truncation
from evs.eventstore.source_text import recode_lines
from evs.runtime.tools.dispatch import dispatch
from evs.runtime.writer import Batch

SPILL_MAX_BYTES = 16 * MIB

_SEEN = "OpenCode does not show plugins the definitions of its own tools, so they are missing."
_UNSEEN = "evs did not build this request. OpenCode sent its own history, with no frame taken out."
_OWN_POP = "This frame is a session of its own. To end it, give its summary as your reply."


def drop_unfinished(messages: list[JsonRecord]) -> list[JsonRecord]:
    """The messages up to the last finished reply. Those after it may still be growing."""
    ends = [n for n, message in enumerate(messages, 1) if time_of(message["info"], "completed")]
    return messages[: ends[-1]] if ends else []


def record_messages(chat: OpenCodeChat, messages: list[JsonRecord]) -> None:
    """Record the messages that are new, and take the steps that their tool calls ask for."""
    recorded = chat.recorded
    new = [message for message in messages if id_of(message) not in recorded]
    by_id = {id_of(message): message for message in messages}
    _take_steps(chat)
    # After a compaction, OpenCode lists the summary before the older messages that it kept.
    for message in sorted(new, key=lambda m: (time_of(m["info"]), id_of(m))):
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
    summary = None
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
            summary = seq if item.origin == "summary" else summary
    pops = any(part.get("tool") == "frame_pop" and _is_step(part) for part in message["parts"])
    if pops and chat.frame is not chat.base:
        children.pop_descendants(batch, chat.frame)
    marker = by_id.get(info.get("parentID", ""))
    if summary and marker and info.get("finish") and not info.get("error"):
        compaction.apply(chat, batch, marker, summary)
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
    if children.pop_for_result(chat, batch, item, part):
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
    try:
        if name and file.as_posix().endswith(name) and file.stat().st_size <= SPILL_MAX_BYTES:
            return recode_lines(file.read_bytes()).decode(errors="backslashreplace")
    except OSError:
        pass
    return None
