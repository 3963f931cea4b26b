"""The exchange with a model: building a request, and recording the messages that come back."""

from collections.abc import Callable, Iterable, Mapping
from itertools import takewhile
from typing import Any

from msgspec import structs

from evs.errors import IllegalStep, MalformedMessage, NoValidRequest
from evs.eventstore import codec
from evs.eventstore.bodies import CallInfo, Epoch
from evs.eventstore.events import ContextCompacted, ModelCalled
from evs.eventstore.messages import Message, Origin, ToolResult
from evs.eventstore.records import Draft, Record, draft_epoch, draft_message
from evs.projections.context import context_at
from evs.projections.frame_index import FrameIndex
from evs.projections.render import Request, render
from evs.projections.sent import PROVIDER_TRIGGER
from evs.projections.state import Frame
from evs.providers import server_state
from evs.providers.formats import Format, to_plain_json
from evs.providers.models import find_window
from evs.providers.parser import Response, parse_messages, parse_response, parse_tools
from evs.providers.responses import is_bare_item, is_setting
from evs.runtime.arguments import check_int, check_text
from evs.runtime.calls import record_call
from evs.runtime.frames.steps import Steps, check_nothing_owed, list_open_calls
from evs.runtime.handle import BuiltRequest, Handle
from evs.runtime.overlap import add_request, find_fitting_requests, put_unseen_last
from evs.runtime.system.updates import own_system
from evs.runtime.tools import registry
from evs.runtime.writer import Batch

OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_UNSEEN = CallInfo(note="The request was not built by this process, so its fields are not known.")
_UNSURE = "Several requests were built before this reply. This is the last, which may not be its."


def add_messages(
    handle: Handle,
    values: Iterable[Any],
    origin: Origin | None,
    expected_version: int | None,
    key: str | None,
) -> int:
    """Append messages and responses as one batch. Return the frame's version after it."""
    handle.check_writable()
    parsed = [_parse(value) for value in values]
    shared = handle.shared
    frame, replied, is_repeat = shared.writer.history.state.root, False, True

    def decide(batch: Batch) -> None:
        nonlocal frame, replied, is_repeat
        frame, is_repeat = handle.current(batch.history, expected_version), False
        called: dict[str, str] = {}
        saw, kept_from = None, 0
        for place, (response, messages) in enumerate(parsed):
            if response or (messages and messages[0].role == "assistant"):
                waiting = [] if replied else shared.unanswered.get(frame.id, [])
                fitting = find_fitting_requests(waiting, response) if waiting else []
                _add_call(batch, frame, fitting, response)
                replied, saw = True, fitting[-1].saw if fitting and not place else saw
            first = batch.next_seq
            for message in server_state.split_compactions(messages):
                if server_state.is_compaction(message):
                    kept_from = first
                if message.role in ("assistant", "tool"):
                    _add_turn(batch, shared.index, frame, message, called)
                else:
                    batch.add(_draft_input(message, frame, origin))
        if kept_from:
            follow_provider_compaction(batch, frame, kept_from, saw)
        elif saw is not None:
            put_unseen_last(batch, frame, saw)

    records = shared.writer.write(decide, key=key)
    if is_repeat:
        _check_repeat(handle, records, key)
    if replied:
        shared.unanswered.pop(frame.id, None)
        handle.runner.after_response(frame.id, render=handle.make_renderer(frame))
    return records[-1].seq if records else frame.last_seq


def _check_repeat(handle: Handle, first: list[Record], key: str | None) -> None:
    """The first use of the key must be one that this could be a retry of."""
    frames = handle.shared.writer.history.state.frames
    thread = frames[handle.anchor].thread
    if any(
        frames[record.frame].thread != thread or record.event.TYPE.startswith("frame.")
        for record in first
    ):
        raise IllegalStep(
            f"The key {key!r} was used for a frame step or in a parallel frame, so this message "
            "was not added. Give each step of a session its own."
        )


def _list_added(batch: Batch, first: int) -> list[tuple[int, Message]]:
    drafts = enumerate(batch.drafts[first - batch.state.head - 1 :], first)
    return [(seq, draft.body) for seq, draft in drafts if isinstance(draft.body, Message)]


def follow_provider_compaction(batch: Batch, frame: Frame, first: int, saw: int | None) -> None:
    """The provider reads nothing before its own summary, so the context begins there."""
    added = _list_added(batch, first)
    found = next(pair for pair in reversed(added) if server_state.is_compaction(pair[1]))
    entries = frame.view.entries()
    system = takewhile(lambda entry: entry.added.role == "system", entries)
    unseen = [e for e in entries if saw and e.seq > saw and e.added.kind in ("message", "reminder")]
    items = [e.seq for e in system] + [seq for seq, _ in added]
    items += [entry.seq for entry in unseen if entry.seq not in items]
    opaque = server_state.is_encrypted(found[1])
    batch.add(
        Draft(ContextCompacted(tuple(items), PROVIDER_TRIGGER, found[0], opaque), None, frame.id)
    )


def _draft_input(message: Message, frame: Frame, origin: Origin | None) -> Draft:
    if is_setting(message):  # of a kind that a compaction keeps
        return draft_message(message, frame.id, origin="harness", kind="system_update")
    whose = origin or ("harness" if is_bare_item(message) else None)
    return draft_message(message, frame.id, origin=whose if message.role == "user" else None)


def _add_turn(
    batch: Batch, index: FrameIndex, frame: Frame, message: Message, called: dict[str, str]
) -> None:
    """Add a reply, or a result under its tool's name. `called` has the names seen so far."""
    result = message.tool_result
    if frame.children:
        check_nothing_owed(index, frame, result.call_id if result else None)
    if result is None:
        for call in message.tool_calls:
            called[call.id] = call.name
    elif result.call_id not in called:
        called |= _name_open_calls(batch, index, frame)
    tool = called.get(result.call_id) if result else None
    origin: Origin | None = "summary" if server_state.is_compaction(message) else None
    batch.add(draft_message(message, frame.id, origin=origin, tool=tool))


def _name_open_calls(batch: Batch, index: FrameIndex, frame: Frame) -> dict[str, str]:
    """An envelope names its first call's tool, so only a reply with several calls is read."""
    names = {}
    for call_id, seq in index.scan_view(frame).calls:
        added = batch.state.entry(seq).added
        if len(added.calls) > 1 or added.tool is None:
            return {call.id: call.name for call in list_open_calls(batch.history, index, frame)}
        names[call_id] = added.tool
    return names


def _parse(value: Any) -> tuple[Response | None, list[Message]]:
    if isinstance(value, Message):
        results = sum(type(block) is ToolResult for block in value.blocks)
        if (results or value.role == "tool") and not (
            value.role == "tool" and len(value.blocks) == results == 1
        ):
            raise MalformedMessage("A tool result is a message of its own, under the role `tool`.")
        # By way of JSON, since the caller may have put anything into it.
        return None, [codec.decode(codec.encode_checked(value), Message)]
    response = parse_response(value)
    return response, response.messages if response else parse_messages(value)


def _add_call(
    batch: Batch,
    frame: Frame,
    fitting: list[BuiltRequest],
    response: Response | None,
) -> None:
    """Record the call behind a reply. A bare message counts as one if a request is waiting."""
    sent = fitting[-1] if fitting else None
    if not (sent or response):
        return
    asked_for = sent.params.get("model") if sent else None
    model = (response and response.model) or (asked_for if isinstance(asked_for, str) else None)
    called = ModelCalled(
        model,
        saw=sent.saw if sent else None,
        window=find_window(model),
        format=sent.format if sent else response.format if response else None,
        response=response.id if response else None,
        exact=len(fitting) == 1,
        stop=response.stop_reason if response else None,
    )
    info = sent.info if sent else _UNSEEN
    if len(fitting) > 1:
        info = structs.replace(info, note=_UNSURE)
    record_call(batch, Draft(called, info, frame.id), response)


class EpochOptions:
    """The system text and the tools that a caller wants. None keeps what the frame has."""

    def __init__(self, system: Any, own_tools: Any, frame_tools: bool) -> None:
        texts, self._breakpoints = _parse_system(() if system is None else system)
        self._system = None if system is None else texts
        self._tools = None if own_tools is None else parse_tools(own_tools)
        self._frame_tools = frame_tools

    def redact(self, clean: Callable[[Any], Any]) -> None:
        """Replace the pair of the system text and the tools with what `clean` makes of it."""
        self._system, self._tools = clean((self._system, self._tools))

    def after(self, old: Epoch) -> Epoch | None:
        """The epoch to start, unless `old` is right as it is."""
        had = tuple(own_system(old))
        system = had if self._system is None else self._system
        specs = old.tools if self._tools is None else self._tools
        if self._frame_tools:
            system += () if registry.INSTRUCTIONS in system else (registry.INSTRUCTIONS,)
            taken = {spec.name for spec in specs}
            specs += tuple(spec for spec in registry.TOOLS if spec.name not in taken)
        marks = old.breakpoints if self._system is None else self._breakpoints
        if (system, specs, marks) == (had, old.tools, old.breakpoints):
            return None
        return Epoch(system, specs, breakpoints=marks)


def _parse_system(system: Any) -> tuple[tuple[str, ...], dict[int, Any]]:
    """Return the texts, and the cache breakpoints by their places among those."""
    texts: list[str] = []
    breakpoints = {}
    for part in system if isinstance(system, list | tuple) else [system]:
        block = part if isinstance(part, Mapping) else {}
        if text := check_text("system", block.get("text", part)):
            if block.get("cache_control"):
                breakpoints[len(texts)] = to_plain_json(block["cache_control"])
            texts.append(text)
    return tuple(texts), breakpoints


def build_request(
    handle: Handle,
    fmt: Format,
    opening: EpochOptions,
    budget: int | None,
    cache: Any,
    params: dict[str, Any],
    *,
    forkable: bool = True,
) -> Request:
    """Without `forkable` the body is not what goes out, so a summariser does not build on it."""
    shared, params = handle.shared, to_plain_json(params)
    if budget is not None:
        check_int("budget", budget, least=1)
    for name in ("messages", "input"):
        if name in params:
            raise IllegalStep(f"The session fills in `{name}`. Append the messages instead.")
    opening.redact(shared.writer.redact)
    frame = _prepare(handle, opening)
    reserve = next((params[name] for name in OUTPUT_LIMITS if type(params.get(name)) is int), 0)
    if forkable:
        shared.last_sent[frame.thread] = BuiltRequest(fmt, params, cache, 0, CallInfo())
    with handle.announcing_compactions(frame.id):
        handle.runner.before_request(
            frame.id, budget=budget, reserve_tokens=reserve, render=handle.make_renderer(frame)
        )
    with shared.writer.reading() as history:
        check_nothing_owed(shared.index, frame)
        context = context_at(history, frame=frame)
        request = render(context, fmt, history=history, params=params, cache=cache)
        shared.writer.sent = [i.message for i in context.items if i.message], context.epoch
        built = BuiltRequest(fmt, params, cache, context.seq, request.info)
        shared.unanswered[frame.id] = add_request(shared.unanswered.get(frame.id, []), built, frame)
    return request


def _prepare(handle: Handle, opening: EpochOptions) -> Frame:
    """Bring the current frame's pins, system text and tools up to date."""
    prepared: list[Frame] = []

    def take(steps: Steps) -> None:
        frame = steps.frame
        check_nothing_owed(steps.index, frame)
        steps.show_pins()
        if not frame.view.length and not steps.batch.drafts:
            raise NoValidRequest(f"Frame {frame.id} holds no message yet. Append one first.")
        old = steps.history.body(frame.epoch, Epoch) if frame.epoch else Epoch()
        if (epoch := opening.after(old)) is not None:
            steps.batch.add(draft_epoch(epoch, frame.id))
        prepared.append(frame)

    handle.step(take)
    return prepared[0]
