"""Answering a model's tool calls: those of evs here, and the caller's through its functions."""

import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any

from evs.errors import EvsError, FrameClosed, IllegalStep, StoreError
from evs.eventstore.events import Ending, Pinned, Scope
from evs.eventstore.messages import Message, ToolCall
from evs.eventstore.records import draft_message
from evs.runtime.arguments import check_choice, check_text, parse_goal, parse_outcome, parse_plan
from evs.runtime.frames.steps import Steps, open_calls, owed_calls
from evs.runtime.handle import Handle
from evs.runtime.markup import quote_tag
from evs.runtime.tools import recall
from evs.runtime.tools.registry import TOOLS

Functions = Mapping[str, Callable[..., Any]]

_SCHEMAS = {spec.name: spec.schema or {} for spec in TOOLS}
_MOVING = ("frame_push", "frame_pop", "frame_plan", "frame_start")


def dispatch(handle: Handle, functions: Functions) -> int:
    """Answer calls until the model has to speak again. Gives the number of calls taken."""
    handle.check_writable()
    taken = 0
    while found := _next_call(handle, functions):
        frame, call = found
        if call.name in functions or call.name not in _SCHEMAS:
            _store_result(handle, frame, call, _run(functions, call))
        else:
            _run_own(handle, frame, call)
        taken += 1
    return taken


def find_pending_calls(handle: Handle) -> tuple[str, list[ToolCall]]:
    """The current frame, and its calls that neither have a result nor wait for a child's."""
    ledger = handle.shared.ledger
    with handle.reading() as (history, frame):
        owed = owed_calls(ledger, frame)
        calls = open_calls(history, ledger, frame) if frame.status == "active" else []
        return frame.id, [call for call in calls if call.id not in owed]


def _next_call(handle: Handle, functions: Functions) -> tuple[str, ToolCall] | None:
    """Calls go in order, but a pop waits for the rest of its frame's work."""
    frame, calls = find_pending_calls(handle)
    if not calls:
        return None
    if calls[0].name == "frame_pop":
        work = (call for call in calls if call.name not in _MOVING or call.name in functions)
        return frame, next(work, calls[0])
    return frame, calls[0]


def _store_result(handle: Handle, frame: str, call: ToolCall, result: Message) -> None:
    def take(steps: Steps) -> None:
        # The function may have pushed a frame, and the result still belongs where the call is.
        if (status := steps.history.frame(frame).status) != "active":
            raise FrameClosed(f"Frame {frame} became {status} while {call.name} ran.")
        steps.batch.add(draft_message(result, frame, tool=call.name))

    handle.step(take)


def _run(functions: Functions, call: ToolCall) -> Message:
    if call.name not in functions:
        names = ", ".join(dict.fromkeys([*functions, *_SCHEMAS]))
        return _error(call, f"There is no tool {call.name!r}. The tools are: {names}.")
    try:
        value = functions[call.name](**call.arguments())
    except StoreError:
        raise
    except Exception as error:
        return _error(call, f"{type(error).__name__}: {error}")
    if inspect.iscoroutine(value):
        value.close()
        raise IllegalStep(
            f"The tool {call.name} is async. Await it for its call in `session.open_calls()`, "
            "append the result, then dispatch the rest."
        )
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return Message.result(call.id, text)


def _error(call: ToolCall, problem: str) -> Message:
    return Message.result(call.id, f"Error: {problem}", is_error=True)


def _run_own(handle: Handle, frame: str, call: ToolCall) -> None:
    def take(steps: Steps) -> None:
        if steps.frame.id == frame and call.id in dict(steps.ledger.glance(steps.frame).calls):
            _ACTIONS[call.name](steps, call, **arguments)

    if call.name in _READERS:
        _store_result(handle, frame, call, run_read_tool(handle, call))
        return
    try:
        arguments = _arguments(call)
        handle.step(take)
    except StoreError:
        raise
    except EvsError as error:
        _store_result(handle, frame, call, _refusal(call, error))


def run_read_tool(handle: Handle, call: ToolCall) -> Message:
    """The result of a call to `recall` or `context_search`. Nothing is written."""
    try:
        arguments = _arguments(call)
        with handle.reading() as (history, _):
            return Message.result(call.id, _READERS[call.name](history, **arguments))
    except StoreError:
        raise
    except EvsError as error:
        return _refusal(call, error)


def _refusal(call: ToolCall, error: EvsError) -> Message:
    advice = str(error).replace("`evs tree` lists them.", 'recall(frame="root") lists frames.')
    return _error(call, advice)


def _arguments(call: ToolCall) -> dict[str, Any]:
    """Models give null for what they mean to leave out."""
    schema = _SCHEMAS[call.name]
    given = {name: value for name, value in call.arguments().items() if value is not None}
    unknown = [name for name in given if name not in schema["properties"]]
    missing = [name for name in schema["required"] if name not in given and name != "criteria"]
    if not (unknown or missing):
        return given
    problem = f"There is no argument `{unknown[0]}`" if unknown else f"`{missing[0]}` is missing"
    if unknown == ["input"] and not isinstance(given["input"], dict):
        problem = "The arguments are not a JSON object"
    raise IllegalStep(f"{problem}. {call.name} takes: {', '.join(schema['properties'])}.")


def _push(
    steps: Steps,
    call: ToolCall,
    title: Any,
    criteria: Any = "",
    brief: Any = "",
    scope: Any = "outline",
) -> None:
    steps.push(
        parse_goal(title, criteria, brief), check_choice("scope", scope, Scope), call.id, False
    )


def _pop(
    steps: Steps,
    call: ToolCall,
    summary: Any,
    status: Any = "completed",
    results: Any = "",
    artifacts: Any = (),
    decisions: Any = (),
) -> None:
    if steps.frame.parent is None:
        raise IllegalStep("No frame is open, so there is nothing to pop. Give your answer instead.")
    outcome = parse_outcome(
        check_text("summary", summary, required=True), results, artifacts, decisions
    )
    status = check_choice("status", status, Ending)
    steps.answer(call, f"Frame {steps.frame.id} is {status}.")
    skipped = [c for c in open_calls(steps.history, steps.ledger, steps.frame) if c.id != call.id]
    for other in skipped:
        steps.answer(other, "Error: Not run, since the frame was popped first.", error=True)
    steps.pop(outcome, status)
    if skipped:
        listed = "; ".join(f"{other.name} {other.input_text()[:200]}" for other in skipped)
        text = f"These calls came after frame_pop and were not run. Repeat them here: {listed}"
        note = Message.of("user", quote_tag("note", text))
        steps.batch.add(draft_message(note, steps.frame.parent.id, origin="harness"))


def _plan(steps: Steps, call: ToolCall, frames: Any) -> None:
    if not isinstance(frames, list) or not frames:
        raise IllegalStep("`frames` must be a list of at least one object with a `title`.")
    plans = [parse_plan(frame) for frame in frames]
    lines = [
        f"{name}: {goal.title}" for name, (goal, _) in zip(steps.plan(plans), plans, strict=True)
    ]
    steps.answer(call, quote_tag("planned", "\n".join(lines)) + "\nBegin one with frame_start.")


def _start(steps: Steps, call: ToolCall, frame: Any, note: Any = "") -> None:
    found = steps.history.frame(check_text("frame", frame, required=True))
    if found.status == "blocked":
        steps.resume(found.id, check_text("note", note), call.id, False)
    else:
        steps.start(found.id, call.id, False)


def _invalidate(steps: Steps, call: ToolCall, frame: Any, reason: Any) -> None:
    found = steps.history.frame(check_text("frame", frame, required=True))
    if found.status == "active":
        raise IllegalStep(f"Frame {found.id} is open. To give it up, use frame_pop with `failed`.")
    steps.answer(call, f"Frame {found.id} is invalidated.")
    steps.invalidate(found.id, check_text("reason", reason))


def _pin(steps: Steps, call: ToolCall, text: Any, scope: Any = "session") -> None:
    if scope not in ("session", "frame"):
        raise IllegalStep("`scope` must be session or frame.")
    pin = steps.pinning.add(
        steps.frame, Pinned(scope, "model"), check_text("text", text, required=True)
    )
    steps.answer(call, f"Pinned as {pin.id}.")
    steps.pinning.show(steps.frame)


_ACTIONS: dict[str, Callable[..., None]] = {
    "frame_push": _push,
    "frame_pop": _pop,
    "frame_plan": _plan,
    "frame_start": _start,
    "frame_invalidate": _invalidate,
    "context_pin": _pin,
}
_READERS: dict[str, Callable[..., str]] = {
    "recall": recall.recall,
    "context_search": recall.search_history,
}
