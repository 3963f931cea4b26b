"""Tool calls and their results, paired: each call answered once, directly after its turn."""

import hashlib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from evs.eventstore.messages import Block, Message, Text, Thinking, ToolCall, ToolResult
from evs.providers.formats import CONTENT, FIELD, ID_FIELD, Format, Repair, RepairKind, get_mark

INTERRUPTED = "No result was recorded for this call. It may not have run, or not to its end."

_VALID_ID = {
    "anthropic": re.compile(r"[A-Za-z0-9_-]{1,64}"),
    "openai": re.compile(r"[ -~]{1,40}"),
    "responses": re.compile(r"[ -~]{1,64}"),
}
_VALID_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_SANITISED_NAME = re.compile(r".*_[0-9a-f]{8}")


@dataclass(slots=True)
class AssistantTurn:
    """What the model said in one go, the results of its calls, and what came after those."""

    said: list[tuple[int, Message]] = field(default_factory=list)
    results: list[Message] = field(default_factory=list)
    after: list[Message] = field(default_factory=list)


@dataclass(slots=True)
class _PendingCall:
    call: ToolCall
    seq: int
    turn: int
    answer_type: str | None
    """The type of the item that answers it, for a Responses call that is no function call."""
    is_async: bool = False
    """The provider expects its result later, wherever that comes."""
    started: tuple[int, int] | None = None
    """The turn of its latest `running` result, and the place among that turn's results."""


def sanitise_tool_name(name: str) -> str:
    """A tool's name as every provider takes it."""
    if _VALID_NAME.fullmatch(name):
        return name
    return f"{re.sub('[^A-Za-z0-9_-]', '_', name)[:55]}_{_hash_text(name)[:8]}"


def restore_tool_name(sent: str, list_names: Callable[[], Iterable[str]]) -> str:
    """The name that `sanitise_tool_name` made `sent` from, if it is among those listed."""
    names = list_names() if _SANITISED_NAME.fullmatch(sent) else ()
    return next((name for name in names if sanitise_tool_name(name) == sent), sent)


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()


class ToolCallMatcher:
    """Takes messages in order. What it does to one never depends on a later turn's calls."""

    def __init__(self, fmt: Format, repairs: list[Repair]) -> None:
        self.fmt, self.repairs = fmt, repairs
        self.turns = [AssistantTurn()]
        self._open: dict[str, list[_PendingCall]] = {}
        self._uses: dict[str, int] = {}

    def add(self, seq: int, message: Message) -> None:
        turn = self.turns[-1]
        if message.role == "assistant":
            if turn.results or turn.after:
                self.turns.append(turn := AssistantTurn())
            blocks = [
                self._call(seq, block, message) if type(block) is ToolCall else block
                for block in message.blocks
            ]
            turn.said.append((seq, replace(message, blocks=tuple(blocks))))
        elif result := message.tool_result:
            self._answer(seq, message, result)
        else:
            turn.after.append(message)

    def finish(self) -> list[AssistantTurn]:
        unanswered = [call for calls in self._open.values() for call in calls if not call.is_async]
        for waiting in sorted(unanswered, key=lambda waiting: waiting.seq):
            self._note("result_made_up", waiting.seq, f"call {waiting.call.id} has no result")
            self._place(waiting, Message.result(waiting.call.id, INTERRUPTED, is_error=True))
        return self.turns

    def _note(self, kind: RepairKind, seq: int, detail: str) -> None:
        self.repairs.append(Repair(kind, seq, detail))

    def _call(self, seq: int, call: ToolCall, message: Message) -> ToolCall:
        sent = call
        uses = self._uses[call.id] = self._uses.get(call.id, 0) + 1
        if uses > 1 or not _VALID_ID[self.fmt].fullmatch(call.id):
            sent = replace(sent, id=f"call_{_hash_text(f'{uses}:{call.id}')[:24]}")
            self._uses[sent.id] = 1
            self._note("id_renamed", seq, f"call {call.id[:80]!r} is sent as {sent.id}")
        if (name := sanitise_tool_name(call.name)) != call.name:
            sent = replace(sent, name=name)
            self._note("name_changed", seq, f"tool {call.name[:80]!r} is sent as {name}")
        special = self.fmt == message.provider == "responses" and FIELD in (call.extra or {})
        answer_type = f"{get_mark(call.extra, 'type')}_output" if special else None
        waiting = _PendingCall(sent, seq, len(self.turns) - 1, answer_type)
        if self.fmt == message.provider == "responses":
            waiting.is_async = get_mark(call.extra, "async") is True
        self._open.setdefault(call.id, []).append(waiting)
        return sent

    def _answer(self, seq: int, message: Message, result: ToolResult) -> None:
        own = message.provider == self.fmt
        if get_mark(result.extra, ID_FIELD) == "" and own:  # it is valid without a call
            self._place_last(message)
            return
        calls = self._open.get(result.call_id)
        if not calls:
            self._note("result_as_text", seq, "a result whose call is not here is sent as text")
            parts = [Text("[The result of an earlier tool call]")]
            parts += [Text(text) for text in [message.text] if text.strip()]
            self.turns[-1].after.append(Message("user", tuple(parts)))
            return
        # An id that is used again belongs to its latest turn; within a turn, answers keep order.
        index = len(calls) - 1
        while index and calls[index - 1].turn == calls[-1].turn:
            index -= 1
        waiting = calls[index]
        running = own and self.fmt == "anthropic" and get_mark(result.extra, "status") == "running"
        if not running:
            del calls[index]
        message = message.answering(waiting.call.id)
        if waiting.started:
            self._place_progress(seq, waiting, message)
        elif waiting.is_async:
            self._place_last(self._matched(self.turns[waiting.turn], waiting, message))
        else:
            self._place_first(seq, waiting, message)
            if running:
                waiting.is_async = True
                waiting.started = waiting.turn, len(self.turns[waiting.turn].results) - 1

    def _place_last(self, message: Message) -> None:
        turn = self.turns[-1]
        (turn.after or turn.results).append(message)

    def _place_progress(self, seq: int, waiting: _PendingCall, message: Message) -> None:
        """A later result of a running call. Those that the model gets at once become one."""
        assert waiting.started is not None
        (turn, place), results = waiting.started, self.turns[-1].results
        if turn < len(self.turns) - 1:
            waiting.started = len(self.turns) - 1, len(results)
            results.append(message)
            return
        earlier, latest = results[place].tool_result, message.tool_result
        assert earlier is not None and latest is not None
        joined = replace(latest, content=earlier.content + latest.content)
        results[place] = replace(message, blocks=(joined,))
        self._note("result_moved", seq, "a result is sent together with its call's earlier one")

    def _place_first(self, seq: int, waiting: _PendingCall, message: Message) -> None:
        later = self.turns[waiting.turn + 1 :]
        if later or self.turns[-1].after:
            self._note("result_moved", seq, "a result is sent directly after its call")
        if self.fmt == "anthropic":
            for turn in later:
                self._drop_thinking(turn)
        self._place(waiting, message)

    def _drop_thinking(self, turn: AssistantTurn) -> None:
        """It was signed over a request that held a made-up result in this one's place."""
        kept = []
        for seq, message in turn.said:
            blocks = tuple(block for block in message.blocks if type(block) is not Thinking)
            if len(blocks) < len(message.blocks):
                reason = "reasoning was left out: a result arrived late before it"
                self._note("reasoning_dropped", seq, reason)
            if blocks:
                kept.append((seq, replace(message, blocks=blocks)))
        turn.said = kept

    def _place(self, waiting: _PendingCall, message: Message) -> None:
        turn = self.turns[waiting.turn]
        turn.results.append(self._matched(turn, waiting, message))

    def _matched(self, turn: AssistantTurn, waiting: _PendingCall, message: Message) -> Message:
        """In Responses, each type of call has its own type of result."""
        result = message.tool_result
        assert result is not None
        if self.fmt != "responses":
            return message
        extra = result.extra if message.provider == "responses" else None
        flattened = get_mark(extra, CONTENT) in ("json", "absent") and _is_prose(result)
        if get_mark(extra, "type") == waiting.answer_type and not (
            flattened and waiting.answer_type
        ):
            return message
        if waiting.answer_type == "custom_tool_call_output":
            typed = replace(result, extra={"type": waiting.answer_type})
            return Message("tool", (typed,), "responses")
        if waiting.answer_type:
            turn.said = [(seq, _as_function(said, waiting.call)) for seq, said in turn.said]
        return Message.result(result.call_id, message.text)


def _is_prose(result: ToolResult) -> bool:
    """Whether a structured result has been masked or cut."""
    first = result.content[0] if result.content else None
    return isinstance(first, Text) and not (
        first.text.startswith(('[{"', '{"', "[]")) and first.text.endswith(("}]", "}", "[]"))
    )


def _as_function(message: Message, call: ToolCall) -> Message:
    function: Block = ToolCall(call.id, call.name, call.arguments())
    return replace(message, blocks=tuple(function if b is call else b for b in message.blocks))
