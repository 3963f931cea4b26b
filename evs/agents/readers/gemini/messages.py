"""One record of a Gemini CLI chat as messages."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, takewhile
from typing import Any

from evs.agents.readers import fields
from evs.agents.readers.authorship import mark_user_text
from evs.agents.readers.fields import count, mapping, sequence, string
from evs.agents.readers.files import JsonRecord
from evs.eventstore.events import UsageReported
from evs.eventstore.messages import (
    Message,
    Opaque,
    Origin,
    Part,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    UserText,
)

NOTICES = ("info", "error", "warning")

_SNAPSHOT = re.compile(r"\s*(<scratchpad>|<state_snapshot>|```)")
_ADDED_TEXT = (
    "<session_context>",
    "<hook_context>",
    "This is the Gemini CLI. We are setting up",
    "Here is the user's editor context",
    "Here is a summary of changes in the user's editor context",
    "System: ",
)
_PLAN_REJECTION = "Plan rejected. User feedback: "
_REFERENCED_FILES = "--- Content from referenced files ---"
_SLASH_COMMAND = re.compile(r"/[a-z][\w:-]*(\s|\Z)")


@dataclass(frozen=True, slots=True)
class GeminiMessage:
    message: Message
    origin: Origin
    sent: bool = True
    tool: str | None = None


def is_call(record: JsonRecord) -> bool:
    """Whether the model made a reply. The CLI also writes some itself, as lists of parts."""
    made_up = isinstance(record.get("content"), list)
    return record["type"] == "gemini" and bool(
        record.get("tokens") or record.get("model") or not made_up
    )


def is_copy(record: JsonRecord) -> bool:
    """Whether a record has the form in which the CLI writes the messages of a new history."""
    return isinstance(record.get("content"), list) and not is_call(record)


def usage(record: JsonRecord) -> UsageReported | None:
    tokens = mapping(record.get("tokens"))
    if not tokens:
        return None
    cached, thoughts = count(tokens.get("cached")), count(tokens.get("thoughts"))
    fresh = max(0, count(tokens.get("input")) - cached)
    return UsageReported(0, fresh, cached, 0, count(tokens.get("output")) + thoughts, thoughts)


def convert(record: JsonRecord, *, rewritten: bool = False) -> list[GeminiMessage]:
    """A record's messages. `rewritten`: it is part of a history that replaces the earlier one."""
    parts = _parts(record.get("content"))
    if record["type"] == "gemini":
        return _reply(record, parts)
    if record["type"] == "user":
        return _prompt(record, parts, rewritten)
    notice = Message("user", tuple(map(_block, parts)))
    return [GeminiMessage(notice, "harness", sent=False)] if parts else []


def _parts(content: Any) -> list[JsonRecord]:
    listed = content if isinstance(content, list) else [content]
    return [{"text": p} if isinstance(p, str) else mapping(p) for p in listed if p]


def _block(part: JsonRecord) -> Part:
    if "text" in part:
        return Text(string(part["text"]))
    if inline := mapping(part.get("inlineData")):
        kind = string(inline.get("mimeType"))
        return fields.attachment(f"data:;base64,{string(inline.get('data'))}", kind)
    if file := mapping(part.get("fileData")):
        return fields.attachment(string(file.get("fileUri")), string(file.get("mimeType")))
    return Opaque(min(part), part)


def _prompt(record: JsonRecord, parts: list[JsonRecord], rewritten: bool) -> list[GeminiMessage]:
    if any("functionResponse" in part for part in parts):
        return [
            _result(part["functionResponse"])
            if "functionResponse" in part
            else _beside_result(part, "harness" if "text" in part else "tool")
            for part in parts
        ]
    pieces: list[tuple[Origin, Part]] = []
    added = False
    for block in map(_block, parts):
        text = block.text.lstrip() if type(block) is Text else ""
        added = added or text.startswith(_REFERENCED_FILES)
        if "<state_snapshot>" in text and (rewritten or _SNAPSHOT.match(text)):
            pieces.append(("summary", block))
        else:
            pieces.append(("harness" if added or text.startswith(_ADDED_TEXT) else "person", block))
    # The CLI logs its own commands as prompts, and does not send them.
    content = record.get("content")
    sent = not (isinstance(content, str) and _SLASH_COMMAND.match(content))
    return [
        GeminiMessage(Message("user", tuple(block for _, block in run)), origin, sent)
        for origin, run in groupby(pieces, lambda piece: piece[0])
    ]


def _reply(record: JsonRecord, parts: list[JsonRecord]) -> list[GeminiMessage]:
    """The thoughts, the text, the tool calls and each result.

    The calls are a message of their own because the CLI logs them only after they have run: the
    text that was imported before then must not change.
    """
    found = []
    thoughts = [
        "\n".join(filter(None, (string(t.get("subject")), string(t.get("description")))))
        for t in sequence(record.get("thoughts"))
    ] or [string(part.get("text")) for part in parts if part.get("thought")]
    if thoughts:
        thinking = Message("assistant", tuple(map(Thinking, thoughts)))
        found.append(GeminiMessage(thinking, "model", sent=False))
    said = [_block(p) for p in parts if "functionCall" not in p and not p.get("thought")]
    if said := [block for block in said if block != Text("")]:
        found.append(GeminiMessage(Message("assistant", tuple(said)), "model"))
    logged = [mapping(call) for call in sequence(record.get("toolCalls"))]
    asked = logged or [part["functionCall"] for part in parts if "functionCall" in part]
    calls = [ToolCall(_id(call), string(call["name"]), call.get("args")) for call in asked]
    if calls:
        found.append(GeminiMessage(Message("assistant", tuple(calls)), "model"))
    return found + [item for call in logged if call.get("result") for item in _logged_result(call)]


def apply_update(record: JsonRecord, update: JsonRecord) -> JsonRecord:
    """Return a record with the content and the results that a `$patch` gives it."""
    results = {c["id"]: c["result"] for c in sequence(update.get("toolCalls")) if "result" in c}
    calls = [
        call | {"result": results[call["id"]]} if call.get("id") in results else call
        for call in sequence(record.get("toolCalls"))
    ]
    return record | {"content": update.get("content", record.get("content")), "toolCalls": calls}


def _id(call: JsonRecord) -> str:
    return string(call.get("id") or call["name"])


def _logged_result(call: JsonRecord) -> list[GeminiMessage]:
    """A call's response, and the parts that are sent after it, such as a picture."""
    parts, failed = _parts(call["result"]), call.get("status") in ("error", "cancelled")
    named = {"id": _id(call), "name": call["name"], "args": call.get("args")}
    places = [index for index, part in enumerate(parts) if "functionResponse" in part]
    if not places:
        return [_result(named | {"parts": parts}, failed=failed)]
    # After a rewrite each call holds the responses of its whole batch.
    own = (index for index in places if parts[index]["functionResponse"].get("id") == named["id"])
    start = next(own, places[0])
    after = takewhile(lambda part: "functionResponse" not in part, parts[start + 1 :])
    result = _result(parts[start]["functionResponse"] | named, failed=failed)
    return [result, *(_beside_result(part, "tool", result.tool) for part in after)]


def _beside_result(part: JsonRecord, origin: Origin, tool: str | None = None) -> GeminiMessage:
    return GeminiMessage(Message("user", (_block(part),)), origin, tool=tool)


def _result(response: JsonRecord, *, failed: bool = False) -> GeminiMessage:
    value = mapping(response.get("response"))
    content: list[Part] = []
    if len(value) == 1 and isinstance(text := value.get("output", value.get("error")), str):
        content.append(Text(text))
    elif value:
        content.append(Text(json.dumps(value, ensure_ascii=False, sort_keys=True)))
    content += map(_block, _parts(response.get("parts")))
    result = ToolResult(_id(response), tuple(content), failed or "error" in value)
    message, tool = Message("tool", (result,)), string(response.get("name"))
    found = _find_user_text(tool, response.get("args"), message)
    return GeminiMessage(mark_user_text(message, found), "tool", tool=tool)


def _find_user_text(tool: str, arguments: Any, result: Message) -> list[UserText]:
    """The answers to `ask_user`, which it gives by position, or the reason for rejecting a plan."""
    if tool == "exit_plan_mode" and result.text.startswith(_PLAN_REJECTION):
        feedback = result.text.removeprefix(_PLAN_REJECTION)
        return [UserText(feedback.rsplit("\n\nThe plan is stored at:", 1)[0])]
    if tool == "ask_user":
        with suppress(ValueError, KeyError, TypeError, AttributeError):  # it was dismissed
            asked = enumerate(mapping(arguments).get("questions", ()))
            questions = {str(index): string(each["question"]) for index, each in asked}
            answers = json.loads(result.text)["answers"].items()
            return [UserText(string(text), questions.get(key, "")) for key, text in answers]
    return []
