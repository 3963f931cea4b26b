"""Give a frame's conversation to the user's summariser or hooks, within a deadline."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import structs

from evs.errors import Unanswered
from evs.eventstore.bodies import CallInfo, HookReport
from evs.eventstore.events import HookRan, ModelCalled
from evs.eventstore.messages import Message, Text
from evs.eventstore.records import Draft
from evs.eventstore.tokens import estimate_tokens
from evs.projections.context import Context, ContextItem, context_at
from evs.providers.formats import PAUSED_STOPS, UNFINISHED_STOPS, omit_output_format
from evs.providers.parser import parse_response
from evs.runtime.calls import record_call
from evs.runtime.cuts import clip, get_visible_text, split_attachments
from evs.runtime.markup import quote_tag
from evs.runtime.waiting import Deadline, start_call, wait_for
from evs.runtime.writer import Writer

ForkedRequest = tuple[str, dict[str, Any]]
"""A wire format, and a request body in it."""
Render = Callable[[Context], ForkedRequest]

WINDOW_TOKENS = 100_000
"""What a summariser with no `window_tokens` of its own is taken to hold."""
_PART_MIN_TOKENS = 200
_OUTPUT_MAX_TOKENS = 1_000
logger = logging.getLogger("evs")

Stage = Literal["pre_compaction", "post_turn"]

REPORT_MAX_CHARS = 1_000_000


def get_name(function: object) -> str:
    name = getattr(function, "name", None) or getattr(function, "__name__", None)
    return str(name or type(function).__name__)


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:1_000]


@dataclass
class SummaryRequest:
    """What a summariser gets. It answers with a string or with a provider's response."""

    instructions: str
    transcript: str
    max_tokens: int
    """Where to stop the model. The instructions ask for about half as much."""
    timeout_s: float
    _fork: Callable[[], ForkedRequest | None] | None = field(default=None, repr=False)
    _forked: bool = field(default=False, repr=False)

    @property
    def prompt(self) -> str:
        """The transcript and the instructions, to be sent as one user message."""
        return f"{self.transcript}\n\n{self.instructions}"

    def fork(self, format: str, model: str | None = None) -> dict[str, Any] | None:
        """The agent's own request with the instructions at its end, which reads from the cache.

        None if it is in another format, names another model, or is too large. Send `prompt` then.
        """
        found = self._fork() if self._fork else None
        if not found or found[0] != format or (model and found[1].get("model", model) != model):
            return None
        self._forked = True
        return found[1]


Summariser = Callable[[SummaryRequest], Any]


class Conversation:
    """A frame's conversation as of event `seq`. Hooks get one."""

    def __init__(
        self,
        writer: Writer,
        frame: str,
        seq: int,
        render: Render | None,
        summariser: Summariser | None,
        timeout_s: float,
    ) -> None:
        self.session, self.frame, self.seq = writer.stream.session, frame, seq
        self._writer, self._render = writer, render
        self._summariser, self._timeout_s = summariser, timeout_s

    @property
    def model(self) -> str | None:
        """The name of the summariser that `ask` would call, if one is configured."""
        return None if self._summariser is None else get_name(self._summariser)

    def context(self) -> Context:
        with self._writer.reading() as history:
            return context_at(history, self.seq, history.frame(self.frame))

    def fork(self, prompt: str) -> ForkedRequest | None:
        """The agent's request with `prompt` at its end. None before its first request."""
        if self._render is None:
            return None
        context, message = self.context(), Message.of("user", prompt)
        question = ContextItem(
            self.seq + 1, "reminder", "user", "harness", estimate_tokens(prompt), "harness", message
        )
        items = [*_drop_open_calls(context.items), question]
        with self._writer.reading():
            return self._render(structs.replace(context, items=items))

    def ask(
        self, instructions: str, max_tokens: int = 1_000, items: Sequence[ContextItem] | None = None
    ) -> str:
        """The answer of the summariser's model, whose usage is recorded. Raises `Unanswered`.

        If it takes no fork, it gets a transcript of `items` or of all, in parts that fit it.
        """
        if self._summariser is None:
            raise Unanswered("failed", "No summariser is configured, so there is no model to ask.")
        deadline = Deadline(self._timeout_s)
        window = getattr(self._summariser, "window_tokens", None) or WINDOW_TOKENS
        max_tokens = min(max_tokens, window // 4)
        # The estimate has not been corrected for this model, so a fifth of the window is spare.
        room = window * 4 // 5 - max_tokens - estimate_tokens(instructions)
        if room < _PART_MIN_TOKENS + max_tokens // 2:
            raise Unanswered("failed", f"A window of {window:,} tokens cannot hold the prompt.")

        def fork() -> ForkedRequest | None:
            found = self.fork(instructions) if self.context().tokens <= room else None
            body = found and omit_output_format(found[1])
            return (found[0], body) if found and body else None

        items = self.context().items if items is None else items
        parts = _split_transcript(items, room)
        if len(parts) > 1:  # each later part comes with the answer so far
            parts = _split_transcript(items, room - max_tokens // 2)
        answer = ""
        for part in parts:
            earlier = answer and quote_tag(
                "summary", clip(answer, max_tokens // 2, estimate_tokens)
            )
            request = SummaryRequest(
                instructions, f"{earlier}\n{part}".strip(), max_tokens, deadline.left_s,
                None if answer else fork,
            )  # fmt: skip
            try:
                answer = self._call(request, deadline)
            except Unanswered as error:
                if not request._forked or error.reason == "timed_out":
                    raise
                # A model may answer a fork with a tool call, and a server may find it too long.
                request = SummaryRequest(instructions, part, max_tokens, deadline.left_s)
                answer = self._call(request, deadline)
            if request._forked:
                break
        return answer

    def _call(self, request: SummaryRequest, deadline: Deadline) -> str:
        assert self._summariser is not None
        try:
            result = wait_for(start_call(self._summariser, request, deadline), deadline)
            response = None if result is None or isinstance(result, str) else parse_response(result)
        except Exception as error:
            if isinstance(error, TimeoutError) or not deadline.left_s:
                raise Unanswered("timed_out", f"No answer in {deadline.seconds:g} s.") from None
            raise Unanswered("failed", describe_error(error)) from error
        if response is not None:
            self._record(response, request)
            if response.stop_reason in UNFINISHED_STOPS or response.stop_reason in PAUSED_STOPS:
                raise Unanswered("cut_off", f"The answer stopped early: {response.stop_reason}.")
            if any(message.tool_calls for message in response.messages):
                raise Unanswered("empty", "The model called a tool instead of answering.")
            blocks = (block for message in response.messages for block in message.blocks)
            result = "\n".join(block.text for block in blocks if type(block) is Text)
        if result is not None and not isinstance(result, str):
            kind = type(result).__name__
            raise Unanswered("failed", f"A summariser returns text or a response, not {kind}.")
        if not result or not result.strip():
            raise Unanswered("empty", "The answer was empty.")
        return result.strip()

    def _record(self, response: Any, request: SummaryRequest) -> None:
        sent = "this context" if request._forked else "a transcript of part of this context"
        info = CallInfo(note=f"The request was {sent}, then:\n{request.instructions}")
        called = ModelCalled(response.model, "summary", self.seq, response=response.id)
        draft = Draft(called, info, self.frame)
        self._writer.write(lambda batch: record_call(batch, draft, response))


def _drop_open_calls(items: list[ContextItem]) -> list[ContextItem]:
    """Less a last reply whose tools are still running, which must not be shown as interrupted."""
    answered = set()
    for index in reversed(range(len(items))):
        message = items[index].message
        if message and message.tool_result:
            answered.add(message.tool_result.call_id)
        elif message and message.role == "assistant":
            if all(call.id in answered for call in message.tool_calls):
                break
            while index and items[index - 1].role == "assistant":
                index -= 1
            return items[:index]
    return items


def _split_transcript(items: Sequence[ContextItem], part_tokens: int) -> list[str]:
    """The messages, each tagged with who it came from, in parts of at most `part_tokens`."""
    parts: list[list[str]] = [[]]
    used = 0
    for item in items:
        text = _render_item(item, part_tokens)
        if text:
            if used + estimate_tokens(text) > part_tokens and parts[-1]:
                parts.append([])
                used = 0
            parts[-1].append(text)
            used += estimate_tokens(text) + 1
    return ["\n".join(part) for part in parts]


def _render_item(item: ContextItem, tokens: int) -> str:
    if item.message is None:
        return ""
    text, attached = get_visible_text(item.message), ""
    if item.origin == "person":
        text, attached = split_attachments(item.message)
    if item.kind in ("tool_result", "tool_call"):
        tokens = min(tokens, _OUTPUT_MAX_TOKENS)
    speaker = {"person": "user", "model": "assistant"}.get(item.origin, item.origin)
    if attached:
        attached = clip(attached, min(tokens // 2, _OUTPUT_MAX_TOKENS), estimate_tokens)
        attached = "\n" + quote_tag("attachment", attached)
    room = tokens - 20 - estimate_tokens(attached)
    return (text and quote_tag(speaker, clip(text, room, estimate_tokens))) + attached


@dataclass(frozen=True)
class HookResult:
    prompt: str = ""
    """Added at the end of the summariser's prompt."""
    state: str | Mapping[str, object] = ""
    """Recorded, shown to the summariser, and given back word for word after the compaction."""


Hook = Callable[[Conversation], Any]
"""Sync or async. It returns a `HookResult`, or just the state, or None."""


def run_hooks(
    hooks: Sequence[Hook], stage: Stage, conversation: Conversation, timeout_s: float
) -> list[Draft]:
    """Run them side by side, and return a `HookRan` for each. One that fails stops nothing."""
    deadline = Deadline(timeout_s)
    running = [start_call(hook, conversation, deadline) for hook in hooks]
    names = [get_name(hook) for hook in hooks]
    drafts = []
    for index, future in enumerate(running):
        earlier = names[:index].count(names[index])
        name = f"{names[index]} {earlier + 1}" if earlier else names[index]
        try:
            event, report = HookRan(stage), _report(name, wait_for(future, deadline))
        except TimeoutError:
            event = HookRan(stage, "timed_out")
            report = HookReport(name, error=f"No answer in {timeout_s:g} s.")
        except Exception as error:
            event, report = HookRan(stage, "failed"), HookReport(name, error=describe_error(error))
        if report.error:
            logger.warning("Hook %s did not finish: %s", name, report.error)
        drafts.append(Draft(event, report, conversation.frame))
    return drafts


def _report(name: str, returned: Any) -> HookReport:
    result = returned if isinstance(returned, HookResult) else HookResult(state=returned or "")
    state = result.state
    if isinstance(state, Mapping):
        state = "\n".join(f"{key}: {value}" for key, value in state.items())
    if not isinstance(state, str) or not isinstance(result.prompt, str):
        raise TypeError("a hook returns a HookResult, a string, a mapping or None")
    if len(state) + len(result.prompt) > REPORT_MAX_CHARS:
        raise ValueError(f"a hook may return at most {REPORT_MAX_CHARS:,} characters")
    return HookReport(name, result.prompt, state)
