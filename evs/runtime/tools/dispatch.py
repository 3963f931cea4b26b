"""Answer a model's tool calls: evs's own here, and the caller's through its functions."""

import inspect
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from itertools import takewhile
from typing import Any

from msgspec.structs import replace

from evs.errors import EvsError, FrameClosed, IllegalStep, StoreError
from evs.eventstore import codec
from evs.eventstore.bodies import Epoch
from evs.eventstore.claims import Claim
from evs.eventstore.events import Pinned
from evs.eventstore.messages import Message, Text, ToolCall
from evs.eventstore.records import draft_message
from evs.projections.history import History
from evs.projections.state import Frame
from evs.projections.stops import find_stop
from evs.providers.formats import FIELD, UNFINISHED_STOPS, get_mark
from evs.providers.repair import restore_tool_name
from evs.runtime.frames.steps import Steps, find_owed_calls, list_open_calls
from evs.runtime.handle import Handle
from evs.runtime.markup import quote_tag
from evs.runtime.tools import recall
from evs.runtime.tools.registry import (
    FRAME_TOOLS,
    ContextPin,
    ContextSearch,
    FrameInvalidate,
    FramePlan,
    FramePop,
    FramePush,
    FrameStart,
    Recall,
    Tool,
)
from evs.runtime.tools.results import build_result

Functions = Mapping[str, Callable[..., Any]]

_STACK_TOOLS = (FramePush.NAME, FramePop.NAME, FramePlan.NAME, FrameStart.NAME)


_DISPATCHING: ContextVar[frozenset[str]] = ContextVar("evs_dispatching", default=frozenset())
"""The claims of the dispatches that called the running tool."""

BUSY_POLL_S = 0.02


class Dispatcher:
    """Finds the calls for the caller's functions, and answers the frame tools on the way.

    It holds a claim on the frame whose calls it hands out. So no other dispatch, in any process,
    runs them too, and the calls of one that crashed are free at once.
    """

    def __init__(self, handle: Handle, functions: Functions) -> None:
        handle.check_writable()
        self.answered = 0
        self._handle, self._functions = handle, functions
        self._frame = ""
        self._faults: dict[str, str] = {}
        self._claim: Claim | None = None

    def advance(self) -> list[ToolCall] | None:
        """Return the next calls that may run side by side, or None while another dispatch runs.

        There are none once the model has to speak again.
        """
        handle, functions = self._handle, self._functions
        while True:
            frame, calls, faults = _check_pending_calls(handle, functions)
            if not calls:
                self.close()
                return []
            if self._claim is None or frame != self._frame:
                if not self._claim_frame(frame):
                    return None
                continue  # the last holder may have answered them meanwhile
            calls = _put_pop_last(calls, functions)
            self._faults = faults
            if work := list(takewhile(lambda call: not self._is_barrier(call), calls)):
                return work
            _run_own(handle, frame, calls[0])
            self.answered += 1

    def find_refusal(self, call: ToolCall) -> Message | None:
        """Return the result of a call that cannot be run."""
        if call.id in self._faults:
            return _error(call, f"Not run, since {self._faults[call.id]}.")
        if call.name not in self._functions:
            names = ", ".join(dict.fromkeys([*self._functions, *FRAME_TOOLS]))
            return _error(call, f"There is no tool {call.name!r}. The tools are: {names}.")
        return None

    def store(self, results: Sequence[tuple[ToolCall, Message]]) -> None:
        if results:
            _store_results(self._handle, self._frame, results)
            self.answered += len(results)

    @contextmanager
    def calling(self) -> Iterator[None]:
        """Mark the tools' work, so that one that dispatches its own call is refused."""
        assert self._claim is not None
        token = _DISPATCHING.set(_DISPATCHING.get() | {self._claim.name})
        try:
            yield
        finally:
            _DISPATCHING.reset(token)

    def close(self) -> None:
        claim, self._claim = self._claim, None
        if claim is not None:
            claim.release()

    def _is_barrier(self, call: ToolCall) -> bool:
        ours = call.name in FRAME_TOOLS and call.name not in self._functions
        return ours and call.id not in self._faults

    def _claim_frame(self, frame: str) -> bool:
        self.close()
        writer = self._handle.shared.writer
        name = f"{writer.stream.id}:{writer.stream.session}:{frame}"
        self._frame, self._claim = frame, writer.log.claims.take(name)
        if self._claim is None and name in _DISPATCHING.get():
            raise IllegalStep(
                f"A tool dispatched the calls of frame {frame}, its own among them. "
                "Push a frame for the tool's conversation first."
            )
        return self._claim is not None


def dispatch(handle: Handle, functions: Functions) -> int:
    """Answer calls until the model has to speak again, and return how many there were."""
    with closing(Dispatcher(handle, functions)) as dispatcher:
        while (calls := dispatcher.advance()) != []:
            if calls is None:
                time.sleep(BUSY_POLL_S)
                continue
            call = calls[0]  # its function may change what else is open
            with dispatcher.calling():
                result = dispatcher.find_refusal(call) or _run(functions[call.name], call)
            dispatcher.store([(call, result)])
        return dispatcher.answered


def find_pending_calls(handle: Handle) -> tuple[str, list[ToolCall]]:
    """Return the current frame, and its calls that may run and wait for no child."""
    frame, calls, faults = _check_pending_calls(handle, {})
    return frame, [call for call in calls if call.id not in faults]


def _check_pending_calls(
    handle: Handle, functions: Functions
) -> tuple[str, list[ToolCall], dict[str, str]]:
    """Return the frame, its calls under their tools' own names, and why some must not run."""
    index = handle.shared.index
    with handle.reading() as (history, frame):
        owed = find_owed_calls(index, frame)
        calls = list_open_calls(history, index, frame) if frame.status == "active" else []
        seqs = dict(index.scan_view(frame).calls)
        calls = [_restore_name(history, frame, c, functions) for c in calls if c.id not in owed]
        return frame.id, calls, _find_faults(history, {seqs[call.id] for call in calls})


def _restore_name(history: History, frame: Frame, call: ToolCall, functions: Functions) -> ToolCall:
    def list_names() -> list[str]:
        tools = history.body(frame.epoch, Epoch).tools if frame.epoch else ()
        return [*functions, *(tool.name for tool in tools)]

    return replace(call, name=restore_tool_name(call.name, list_names))


def _find_faults(history: History, replies: set[int]) -> dict[str, str]:
    """Return, by call id, why a call of these messages must not run."""
    faults: dict[str, str] = {}
    seqs = sorted(replies)
    for seq, reply in zip(seqs, history.originals(seqs), strict=True):
        stop = find_stop(history.state, seq) or get_mark(reply.extra, "stop_reason")
        if any(
            get_mark(part.extra, FIELD) == "refusal" for part in reply.blocks if type(part) is Text
        ):
            stop = "refusal"
        for call in reply.tool_calls:
            for reason in map(str, (stop, get_mark(call.extra, "status"))):
                if reason in UNFINISHED_STOPS:
                    faults.setdefault(call.id, f"your reply was cut off or refused ({reason})")
            if reply.provider and _has_broken_arguments(call):
                faults.setdefault(call.id, "its arguments are cut off or are not a JSON object")
    return faults


def _has_broken_arguments(call: ToolCall) -> bool:
    """Return whether a function's arguments do not parse. A custom tool takes free text."""
    if type(call.input) is not str or not call.input.strip() or get_mark(call.extra, FIELD):
        return False
    try:
        codec.loads(call.input)
    except ValueError:
        return True
    return False


def _put_pop_last(calls: list[ToolCall], functions: Functions) -> list[ToolCall]:
    """Return the calls to take next. A pop waits for its frame's other work."""
    if calls[0].name != FramePop.NAME:
        return calls
    return [c for c in calls if c.name not in _STACK_TOOLS or c.name in functions] or calls


def _store_results(handle: Handle, frame: str, results: Sequence[tuple[ToolCall, Message]]) -> None:
    def take(steps: Steps) -> None:
        # The function may have pushed a frame, and the result still belongs where the call is.
        if (status := steps.history.frame(frame).status) != "active":
            raise FrameClosed(f"Frame {frame} became {status} while {results[0][0].name} ran.")
        steps.batch.extend(draft_message(result, frame, tool=call.name) for call, result in results)

    handle.step(take)


def _run(function: Callable[..., Any], call: ToolCall) -> Message:
    try:
        value = function(**call.arguments())
    except Exception as error:
        return report_failure(call, error)
    if inspect.iscoroutine(value):
        value.close()
        raise IllegalStep(
            f"The tool {call.name} is async. Open the store with `evs.open_async`, "
            "and await `session.dispatch`."
        )
    return build_result(call.id, value)


def report_failure(call: ToolCall, error: Exception) -> Message:
    """Return a tool's exception as its result. The store's is no matter for the model."""
    if isinstance(error, StoreError):
        raise error
    return _error(call, f"{type(error).__name__}: {error}")


def _error(call: ToolCall, problem: str) -> Message:
    return Message.result(call.id, f"Error: {problem}", is_error=True)


def _run_own(handle: Handle, frame: str, call: ToolCall) -> None:
    def take(steps: Steps) -> None:
        if steps.frame.id == frame and call.id in dict(steps.index.scan_view(steps.frame).calls):
            _take_step(steps, call, tool)

    if call.name in (Recall.NAME, ContextSearch.NAME):
        _store_results(handle, frame, [(call, run_read_tool(handle, call))])
        return
    try:
        tool = FRAME_TOOLS[call.name].parse(call.arguments())
        handle.step(take)
    except StoreError:
        raise
    except EvsError as error:
        _store_results(handle, frame, [(call, _refuse(call, error))])


def run_read_tool(handle: Handle, call: ToolCall) -> Message:
    """Return the result of a call to `recall` or `context_search`. Nothing is written."""
    try:
        tool = (Recall if call.name == Recall.NAME else ContextSearch).parse(call.arguments())
        with handle.reading() as (history, frame):
            reach = handle.find_reach(history, frame)
            if isinstance(tool, Recall):
                text = recall.recall(history, tool.frame, tool.seq, tool.page, reach)
            else:
                text = recall.search_history(history, tool.query, tool.page, reach)
    except StoreError:
        raise
    except EvsError as error:
        return _refuse(call, error)
    return Message.result(call.id, text)


def _refuse(call: ToolCall, error: EvsError) -> Message:
    advice = str(error).replace("`evs tree` lists them.", 'recall(frame="root") lists frames.')
    return _error(call, advice)


def _take_step(steps: Steps, call: ToolCall, tool: Tool) -> None:
    match tool:
        case FramePush():
            steps.push(tool.goal, tool.scope, call.id, False)
        case FramePop():
            _pop(steps, call, tool)
        case FramePlan(plans=plans):
            named = zip(steps.plan(plans), plans, strict=True)
            lines = "\n".join(f"{name}: {goal.title}" for name, (goal, _) in named)
            steps.answer(call, quote_tag("planned", lines) + "\nBegin one with frame_start.")
        case FrameStart() if steps.history.frame(tool.frame).status == "blocked":
            steps.resume(tool.frame, tool.note, call.id, False)
        case FrameStart():
            steps.start(tool.frame, call.id, False)
        case FrameInvalidate():
            found = steps.history.frame(tool.frame)
            if found.status == "active":
                raise IllegalStep(
                    f"Frame {found.id} is open. To give it up, use frame_pop with `failed`."
                )
            steps.answer(call, f"Frame {found.id} is invalidated.")
            steps.invalidate(found.id, tool.reason)
        case ContextPin():
            pin = steps.pins.add(steps.frame, Pinned(tool.scope, "model"), tool.text)
            steps.answer(call, f"Pinned as {pin.id}.")
            steps.pins.show(steps.frame)


def _pop(steps: Steps, call: ToolCall, tool: FramePop) -> None:
    if steps.frame.parent is None:
        raise IllegalStep("No frame is open, so there is nothing to pop. Give your answer instead.")
    steps.answer(call, f"Frame {steps.frame.id} is {tool.status}.")
    skipped = [
        c for c in list_open_calls(steps.history, steps.index, steps.frame) if c.id != call.id
    ]
    for other in skipped:
        steps.answer(other, "Error: Not run, since the frame was popped first.", error=True)
    steps.pop(tool.outcome, tool.status)
    if skipped:
        listed = "; ".join(f"{other.name} {other.input_text()[:200]}" for other in skipped)
        text = f"These calls came after frame_pop and were not run. Repeat them here: {listed}"
        note = Message.of("user", quote_tag("note", text))
        steps.batch.add(draft_message(note, steps.frame.parent.id, origin="harness"))
