"""One OpenCode message, `{info, parts}`, as the messages that OpenCode sends for it.

The database, an export and a plugin's hooks all give messages in this form.
"""

import re
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from evs.agents.readers import fields
from evs.agents.readers.authorship import mark_user_text
from evs.agents.readers.fields import count, mapping, sequence, string
from evs.agents.readers.files import JsonRecord
from evs.agents.readers.opencode.user_text import (
    COMPACTION_QUESTION,
    SUBTASK_NOTICE,
    find_in_result,
)
from evs.agents.readers.transcript import parse_time
from evs.eventstore.events import UsageReported
from evs.eventstore.messages import (
    Block,
    Message,
    Origin,
    Part,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
)

# OpenCode sends these in place of parts, and does not log them.
INTERRUPTED = "[Tool execution was interrupted]"
PRUNED = "[Old tool result content cleared]"

V2_TYPE = "v2Type"
"""In `info`: the type that the message has in OpenCode 2, if it comes from there."""

_UNSENT_PARTS = ("step-start", "step-finish", "patch", "snapshot", "retry", "agent")
KNOWN_PARTS = ("text", "reasoning", "tool", "file", "compaction", "subtask", *_UNSENT_PARTS)
# A file of these types is followed by text parts that hold its content.
_INLINED_TYPES = ("text/plain", "application/x-directory")
_TASK_RESULT = re.compile(r"<(task_result|subagent)\b[^>]*>(.*)</\1>", re.DOTALL)
_OUTPUT_HELD_REASONING_UNTIL = [1, 3, 15]


@dataclass(frozen=True, slots=True)
class OpenCodeMessage:
    message: Message
    origin: Origin
    sent: bool = True
    """False for what later requests leave out, such as a reply that failed."""
    part: JsonRecord | None = None
    """The `tool` part that a result comes from."""

    @property
    def tool(self) -> str | None:
        return self.part["tool"] if self.part else None


@dataclass(slots=True)
class OpenCodeStep:
    """A prompt, or one reply with the results of its tool calls."""

    messages: list[OpenCodeMessage] = field(default_factory=list)
    usage: UsageReported | None = None
    """Set if the step is a finished model call. Its `call` is 0."""


def convert(message: JsonRecord, version: str = "") -> list[OpenCodeStep]:
    """A message's steps. Only replies of early versions have more than one.

    A result is given as it was before pruning: see `pruned_at`. A record of the wrong shape raises
    one of `SHAPE_ERRORS`. `version` is OpenCode's, if it is known.
    """
    info = mapping(message["info"])
    parts = [mapping(part) for part in sequence(message["parts"])]
    if info["role"] == "user":
        return [OpenCodeStep(_prompt(parts))]
    steps, waiting = [], []
    inclusive = _holds_reasoning(version, info)
    for part in parts:
        waiting.append(part)
        if part.get("type") == "step-finish":
            steps.append(OpenCodeStep(_reply(info, waiting), _usage(part, inclusive)))
            waiting = []
    rest = OpenCodeStep(_reply(info, waiting))
    if not steps and (usage := _usage(info, inclusive)).prompt:
        rest.usage = usage
    if error := mapping(info.get("error")):
        said = f"{error.get('name')}: {mapping(error.get('data')).get('message', '')}"
        rest.messages.append(OpenCodeMessage(Message.of("user", said), "harness", sent=False))
    return [*steps, rest] if rest.messages or rest.usage else steps


def is_summary(info: JsonRecord) -> bool:
    """Whether a reply is a compaction's summary. On prompts the same field holds an object."""
    return info.get("summary") is True


def time_of(record: Any, which: str = "created") -> int:
    match record:
        case {"time": dict(times)}:
            return parse_time(times.get(which)) or 0
    return 0


def call_key(info: JsonRecord, step: OpenCodeStep) -> str | None:
    """The same for a call and its copies in forks, which get new ids but keep their times."""
    if step.usage is None:
        return None
    said = [item.message.text for item in step.messages[:1] if not item.message.tool_calls]
    calls = [call.id for item in step.messages[:1] for call in item.message.tool_calls]
    same = fields.hash_values(time_of(info), step.usage.prompt, step.usage.output, said, calls)
    return f"opencode:{same}"


def compaction_of(message: JsonRecord) -> JsonRecord | None:
    """The part with which a message asks for a compaction."""
    return next((part for part in message["parts"] if part.get("type") == "compaction"), None)


def trigger_of(compaction: JsonRecord) -> str:
    if compaction.get("overflow"):
        return "overflow"
    return "auto" if compaction.get("auto") else "manual"


def task_answer(output: str) -> str:
    """What a child session answered, without the tags that the task tool puts around it."""
    answer = _TASK_RESULT.search(output)
    return answer[2].strip() if answer else output


def pruned_at(part: JsonRecord) -> int:
    """From when, in milliseconds, `PRUNED` is sent in place of a tool's output. 0 if never."""
    moment = mapping(mapping(part.get("state")).get("time")).get("compacted")
    return moment if isinstance(moment, int) else 0


def tool_metadata(part: JsonRecord) -> JsonRecord:
    metadata = mapping(part.get("state")).get("metadata")
    return metadata if isinstance(metadata, dict) else {}


def _prompt(parts: list[JsonRecord]) -> list[OpenCodeMessage]:
    """One message for each run of parts with one origin: added text is not the user's."""
    pieces = filter(None, map(_prompt_piece, parts))
    return [
        OpenCodeMessage(Message("user", tuple(piece[0] for piece in run)), origin, sent)
        for (origin, sent), run in groupby(pieces, lambda piece: (piece[1], piece[2]))
    ]


def _prompt_piece(part: JsonRecord) -> tuple[Block, Origin, bool] | None:
    match part.get("type"):
        case "text" if part.get("text"):
            added = part.get("synthetic") or part.get("ignored")
            origin: Origin = "harness" if added else "person"
            return Text(string(part["text"])), origin, not part.get("ignored")
        case "file" if part.get("mime") not in _INLINED_TYPES:
            return _file(part), "person", True
        case "compaction":
            return Text(COMPACTION_QUESTION), "harness", True
        case "subtask":
            return Text(SUBTASK_NOTICE), "harness", True
    return None


def _reply(info: JsonRecord, parts: list[JsonRecord]) -> list[OpenCodeMessage]:
    blocks: list[Block] = []
    tools = []
    signed = False
    for part in parts:
        match part.get("type"):
            case "text" if part.get("text"):
                blocks.append(Text(string(part["text"])))
            case "reasoning":
                signature = mapping(mapping(part.get("metadata")).get("anthropic")).get("signature")
                signed = signed or bool(signature)
                if signature or part.get("text"):
                    blocks.append(Thinking(string(part.get("text")), string(signature) or None))
            case "tool":
                arguments = mapping(part["state"]).get("input")
                blocks.append(ToolCall(string(part["callID"]), string(part["tool"]), arguments))
                tools.append(part)
    if not blocks:
        return []
    error = mapping(info.get("error"))
    said_something = any(type(block) is not Thinking for block in blocks)
    resent = V2_TYPE in info or error.get("name") == "MessageAbortedError"
    sent = not error or (resent and said_something)
    reply = Message("assistant", tuple(blocks), "anthropic" if signed else None)
    return [
        OpenCodeMessage(reply, "summary" if is_summary(info) else "model", sent),
        *(OpenCodeMessage(_attribute_result(part), "tool", sent, part) for part in tools),
    ]


def _attribute_result(part: JsonRecord) -> Message:
    message = _result(part)
    assert message.tool_result is not None
    return mark_user_text(message, find_in_result(message.tool_result, string(part["tool"])))


def _result(part: JsonRecord) -> Message:
    call, state, metadata = string(part["callID"]), part["state"], tool_metadata(part)
    if state.get("status") == "completed":
        files = [_file(file) for file in sequence(state.get("attachments"))]
        return Message("tool", (ToolResult(call, (Text(string(state.get("output"))), *files)),))
    if state.get("status") != "error":
        return Message.result(call, INTERRUPTED, is_error=True)
    if metadata.get("interrupted") is True and isinstance(metadata.get("output"), str):
        return Message.result(call, metadata["output"])
    return Message.result(call, string(state.get("error")), is_error=True)


def _file(part: JsonRecord) -> Part:
    url, mime, filename = (string(part.get(key)) for key in ("url", "mime", "filename"))
    return fields.attachment(url, mime, filename)


def _holds_reasoning(version: str, info: JsonRecord) -> bool:
    """Whether `output` includes the reasoning. Google's never did, and later nobody's does."""
    numbers = [int(number) for number in re.findall(r"\d{1,9}", version)[:3]]
    is_early = [0, 0, 0] < numbers <= _OUTPUT_HELD_REASONING_UNTIL  # a build from source is 0.0.0
    return is_early and not string(info.get("providerID")).startswith("google")


def _usage(record: JsonRecord, inclusive: bool) -> UsageReported:
    tokens = mapping(record.get("tokens"))
    cache = mapping(tokens.get("cache"))
    fresh, output, reasoning = (count(tokens.get(key)) for key in ("input", "output", "reasoning"))
    read, written = count(cache.get("read")), count(cache.get("write"))
    if total := count(tokens.get("total")):
        inclusive = total == fresh + read + written + output
    if not inclusive or reasoning > output:
        output += reasoning
    return UsageReported(
        0, fresh, read, written, output, reasoning, cost=fields.cost(record.get("cost"))
    )
