"""A context as the list of OpenCode messages that sends it.

A message that OpenCode still lists goes back as it came, with the provider's own fields. The
others are built from the log: evs's own words, and what a compaction in a frame has hidden.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from evs.agents.opencode.chat import OpenCodeChat, id_of
from evs.agents.readers.files import JsonRecord
from evs.eventstore.messages import (
    Block,
    Document,
    Image,
    Message,
    Text,
    Thinking,
    ToolCall,
    block_text,
)
from evs.projections.view import Entry
from evs.providers.formats import make_data_url

_NO_TIME = {"start": 0, "end": 0}


@dataclass(slots=True)
class EntryGroup:
    """The entries that make one OpenCode message: a prompt, or a reply and its results."""

    name: str
    entries: list[Entry]


def group_entries(entries: Sequence[Entry]) -> list[EntryGroup]:
    """Each result follows its reply, in the order of the calls, as OpenCode sends them."""
    groups: list[EntryGroup] = []
    calls: dict[str, tuple[EntryGroup, Entry]] = {}
    places: dict[int, tuple[int, int]] = {}
    for entry in entries:
        added = entry.added
        if added.answers is not None and added.answers in calls:
            group, reply = calls.pop(added.answers)
            places[entry.seq] = reply.seq, 1 + reply.added.calls.index(added.answers)
        elif groups and added.external == groups[-1].name:
            group = groups[-1]
        else:
            groups.append(group := EntryGroup(added.external or f"msg_evs{entry.seq}", []))
        group.entries.append(entry)
        calls.update(dict.fromkeys(added.calls, (group, entry)))
    for group in groups:
        if len(group.entries) > 2 and group.entries[0].added.role == "assistant":
            group.entries.sort(key=lambda entry: places.get(entry.seq, (entry.seq, 0)))
    return groups


def outgoing(
    chat: OpenCodeChat, entries: Sequence[Entry], live: list[JsonRecord]
) -> list[int | JsonRecord]:
    """For each message to send, its place in `live` if it is unchanged, or else the message."""
    places = {id_of(message): index for index, message in enumerate(live)}
    prompts = [message["info"] for message in live if message["info"]["role"] == "user"]
    like = prompts[-1] if prompts else {}
    found: list[int | JsonRecord] = []
    for group in group_entries(entries):
        place = places.get(group.name)
        answers = [entry for entry in group.entries if not entry.added.external]
        if place is None:
            found.append(_built(chat, group, like))
        elif answers:
            found.append(_answered(live[place], chat.history.messages(answers)))
        else:
            found.append(place)
    return found


def _answered(message: JsonRecord, answers: list[Message]) -> JsonRecord:
    results = {answer.tool_result.call_id: answer for answer in answers if answer.tool_result}
    parts = [
        part | {"state": _state(part["state"].get("input"), results[part["callID"]])}
        if part.get("callID") in results
        else part
        for part in message["parts"]
    ]
    return message | {"parts": parts}


def _built(chat: OpenCodeChat, group: EntryGroup, like: JsonRecord) -> JsonRecord:
    messages = chat.history.messages(group.entries)
    results = {message.tool_result.call_id: message for message in messages if message.tool_result}
    blocks = [block for message in messages if message.role != "tool" for block in message.blocks]
    record = chat.history.record(group.entries[0].seq)
    info = {"id": group.name, "sessionID": like.get("sessionID"), "agent": like.get("agent")}
    info |= {"role": messages[0].role, "time": {"created": record.time // 1000}}
    model = like.get("model", {})
    if messages[0].role == "assistant":
        # OpenCode gives reasoning back as such only to the model that wrote it.
        call = chat.history.state.calls.get(chat.recorded.get(group.name, 0))
        info |= model | ({"modelID": call.event.model} if call else {})
    else:
        info["model"] = model
    ids = {"messageID": group.name, "sessionID": info["sessionID"]}
    parts = [
        {"id": f"prt_evs{record.seq}_{number}", **ids, **_part(block, results)}
        for number, block in enumerate(blocks)
    ]
    return {"info": info, "parts": parts}


def _part(block: Block, results: dict[str, Message]) -> JsonRecord:
    if isinstance(block, ToolCall):
        state = _state(block.arguments(), results.get(block.id))
        return {"type": "tool", "tool": block.name, "callID": block.id, "state": state}
    if isinstance(block, Thinking):
        signed = {"metadata": {"anthropic": {"signature": block.signature}}}
        return {"type": "reasoning", "text": block.text} | (signed if block.signature else {})
    if isinstance(block, Image | Document) and (block.data or block.url):
        url = block.url or make_data_url(block.media_type, block.data or "")
        name = {"filename": block.name} if isinstance(block, Document) and block.name else {}
        return {"type": "file", "mime": block.media_type, "url": url, **name}
    return {"type": "text", "text": block_text(block)}


def _state(arguments: object, answer: Message | None) -> JsonRecord:
    result = answer.tool_result if answer else None
    if result is None:
        return {"status": "pending", "input": arguments}
    text = "\n".join(part.text for part in result.content if isinstance(part, Text))
    state: JsonRecord = {"input": arguments, "time": _NO_TIME, "metadata": {}}
    if result.is_error:
        return state | {"status": "error", "error": text}
    files = [_part(part, {}) for part in result.content if isinstance(part, Image | Document)]
    attachments = [file for file in files if file["type"] == "file"]
    return state | {"status": "completed", "title": "", "output": text, "attachments": attachments}
