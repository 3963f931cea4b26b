"""A plain conversation: a list of messages, one request body, or a mini-swe-agent trajectory.

Such a file does not list its calls. Each reply is taken as one call that saw all before it.
"""

import re
from typing import Any

from evs.agents.readers import any_agent, heuristics
from evs.agents.readers import files as reading
from evs.agents.readers.base import Files, Reader, Sample
from evs.agents.readers.fields import optional_text, response_key, title_from
from evs.agents.readers.frame_writer import FrameWriter
from evs.agents.readers.requests import Requests, find_request, session_id
from evs.agents.readers.transcript import Transcript
from evs.errors import UnreadableLog
from evs.eventstore.bodies import CallInfo, Epoch, SessionInfo
from evs.eventstore.events import ModelCalled, SessionStarted
from evs.eventstore.messages import Message, Origin, ToolCall
from evs.eventstore.records import draft_epoch
from evs.providers.formats import Json, omit_keys
from evs.providers.parser import Response, parse_messages, parse_response, parse_usage
from evs.providers.requests import detect_request_format, parse_request
from evs.providers.verbatim import describe_call

INFERRED = "The file lists messages, not requests: this call is taken to have seen all before it."

_ROLE = rb'"role"\s*:\s*"(?:system|developer|user|assistant)"'
_HOLDER = re.compile(rb'"(?:messages|input)"\s*:\s*\[\s*\{|"trajectory_format"\s*:\s*"mini-swe')
_COMMAND = re.compile(r"^```(?:mswea_)?bash(?:_command)?\s*$|<mswea_bash_command>", re.MULTILINE)
_OBSERVATION = ("<returncode>", "Observation:", "<exception>", '{\n  "returncode"')
# What logs put beside a message's own fields.
_ANNOTATIONS = ("extra", "timestamp", "model", "usage")


class MessageList(Reader):
    name = "messages"
    version = 2
    has_shared_ids = True

    def detect(self, sample: Sample) -> bool:
        text = sample.text
        if reading.LIST_START.match(text):
            return bool(re.search(_ROLE, text)) and b'"content"' in text
        if sample.records:
            first = sample.records[0]
            return bool(find_request(first)) or ("role" in first and "content" in first)
        return text.lstrip().startswith(b"{") and bool(
            _HOLDER.search(text) and re.search(_ROLE, text)
        )

    def read(self, files: Files) -> Transcript:
        transcript, text = Transcript(), files.text()
        transcript.start(self.name, info=SessionInfo())
        holder: Json = {}
        if reading.LIST_START.match(text):
            items = list(enumerate(reading.parse_document(text), 1))
        else:
            items = list(transcript.records(files.main, text))
            if not items:
                reading.parse_document(text)  # raises, and says where the JSON breaks
                raise UnreadableLog("it holds no messages.")
            if found := find_request(items[0][1]):
                if len(items) > 1 or found[0] is not items[0][1]:
                    return Requests().read(files)
                holder = found[0]
                listed = holder.get("messages", holder.get("input"))
                listed = [{"role": "user", "content": listed}] if type(listed) is str else listed
                items = list(enumerate(listed, 1))
        transcript.session = session_id(None, holder or {"messages": [item for _, item in items]})
        conversation = _MessageListParser(transcript, holder)
        conversation.read(files.main, items)
        if (
            str(holder.get("trajectory_format")).startswith("mini-swe")
            or conversation.runs_commands
        ):
            transcript.drafts[0].event = SessionStarted("mini-swe-agent")
        return transcript


class _MessageListParser:
    def __init__(self, transcript: Transcript, holder: Json) -> None:
        self.transcript, self.holder = transcript, holder
        self.writer = FrameWriter(transcript)
        self.model = optional_text(holder.get("model"))
        self.epoch = Epoch()
        self.messages: list[Message] = []
        self.calls: dict[str, ToolCall] = {}
        self.titled = False
        self.runs_commands = False
        """Its commands are fenced text, and their output comes back under the user role."""

    def read(self, file: str, items: list[tuple[int, Any]]) -> None:
        is_request = bool(self.holder) and "trajectory_format" not in self.holder
        fmt = detect_request_format(self.holder) if is_request else None
        if fmt:
            self._open(parse_request(omit_keys(self.holder, "messages", "input"), fmt).epoch)
        for number, item in items:
            with self.transcript.reading(file, number, item):
                self._item(item)
        if fmt and self.model and self.messages and self.messages[-1].role != "assistant":
            self.writer.next_record(None)
            info = describe_call(self.holder, fmt, self.epoch, self.messages)
            self.writer.note(ModelCalled(self.model, format=fmt, exact=True), info)

    def _open(self, epoch: Epoch) -> None:
        self.epoch = epoch
        if epoch != Epoch():
            self.writer.change(draft_epoch(epoch))

    def _item(self, item: Json) -> None:
        extra = item["extra"] if type(item.get("extra")) is dict else {}
        self.writer.next_record(item.get("timestamp") or extra.get("timestamp"))
        if item.get("role") == "exit":
            self.writer.add_message(
                Message.of("user", str(item.get("content"))), staged=True, origin="harness"
            )
            return
        response = parse_response(omit_keys(item, "extra"))
        messages = response.messages if response else parse_messages(omit_keys(item, *_ANNOTATIONS))
        if messages and self._begins_reply(messages[0]):
            self._call(response, extra.get("response") or item, messages)
        for message in messages:
            self.calls |= {call.id: call for call in message.tool_calls}
            call = self.calls.get(result.call_id) if (result := message.tool_result) else None
            marked, origin = any_agent.attribute(message, call)
            details = self._details(marked, origin) if origin else {"tool": call and call.name}
            self.writer.add_message(marked, **details)
            self.messages.append(message)

    def _begins_reply(self, message: Message) -> bool:
        """In Responses, one reply is several items."""
        last = self.messages[-1] if self.messages else Message("user")
        within = last.role == "assistant" and last.provider == "responses"
        return message.role == "assistant" and not within

    def _call(self, response: Response | None, raw: Json, messages: list[Message]) -> None:
        model = optional_text(raw.get("model")) or self.model
        usage = response.usage if response else parse_usage(raw.get("usage"))
        name = optional_text(raw.get("id")) if usage else None
        key = response_key(name, usage, messages) if name else None
        seq = self.writer.note(ModelCalled(model, response=name, key=key), CallInfo(note=INFERRED))
        if usage:
            self.writer.note(usage.reported(seq))

    def _details(self, message: Message, origin: Origin) -> dict[str, Any]:
        """What a user-role message is, given what its tags say."""
        if self.messages and _COMMAND.search(self.messages[-1].text):
            self.runs_commands |= message.text.startswith(_OBSERVATION)
            if self.runs_commands and self.messages[-1].role == "assistant":
                return {"origin": "tool", "tool": "bash"}
        if origin == "person" and heuristics.presents_summary(message.text):
            origin = "summary"
        if origin == "person" and not self.titled:
            self.titled = True
            typed = message.user_text[0].text if message.user_text else message.text
            self.writer.describe(SessionInfo(title=title_from(typed)))
        return {"origin": origin}
