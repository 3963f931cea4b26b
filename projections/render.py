"""A context as a request that the provider accepts.

Rendering is a pure function. Where the log and the provider's rules disagree, the request is
repaired, in the same way every time, and the repair is reported. The log keeps what happened.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from evs.errors import NoValidRequest
from evs.eventstore.bodies import CallInfo, Epoch
from evs.eventstore.messages import Message, Text, Thinking
from evs.projections.context import Context, context_of_call
from evs.projections.history import History
from evs.projections.sent import load_request_messages
from evs.projections.stale_reasoning import find_orphaned_items, find_stale_thinking
from evs.projections.state import Call
from evs.projections.stops import is_paused
from evs.providers import anthropic, verbatim
from evs.providers.adapter import SURROGATE, MessageAdapter, wrap_system_message
from evs.providers.anthropic import IN_PLACE, WAIT_TOOL, CacheTtl, as_blocks, is_directive
from evs.providers.directives import drop_expired, drop_removed_tools
from evs.providers.formats import Format, Json, Repair, check_format, get_mark, to_plain_json
from evs.providers.repair import AssistantTurn, ToolCallMatcher
from evs.providers.server_tools import is_unfinished, repair_server_calls
from evs.providers.tools import rename_tool_choice, render_tools

CONTINUE = "Continue."
OPENING = "[The conversation so far follows.]"
REPLAY_MAX_TOKENS = 8192
PATCH = "patch"
"""In a call's rendering: the edits that made the rendered body the one that was sent."""


class Request(Struct, frozen=True):
    body: Json
    repairs: tuple[Repair, ...] = ()
    info: CallInfo = CallInfo()
    """The body of the `ModelCalled` event from which `render_call` builds this request again."""
    context: Context | None = None
    """What it was built from, unless it is a record of someone else's request."""
    messages: tuple[Message, ...] = ()
    """The repaired messages, for a framework that writes the body itself."""


def render(
    context: Context,
    fmt: str,
    *,
    history: History | None = None,
    params: Mapping[str, Any] | None = None,
    cache: CacheTtl | None = "5m",
) -> Request:
    """The request that sends `context`, with `params` such as the model beside the messages.

    Give the `history` that the context came from: the items alone show masks, summaries and new
    epochs, but not that a message was removed. With `cache=None`, no breakpoint is added.
    """
    fmt = check_format(fmt)
    given: Json = to_plain_json(params or {})
    if taken := sorted(given.keys() - verbatim.extract_parameters(given, fmt).keys()):
        raise NoValidRequest(
            f"`{taken[0]}` is built from the session and cannot be a parameter. Set it there."
        )
    if cache not in (None, *get_args(CacheTtl)):
        raise NoValidRequest(f'`cache` must be "5m", "1h" or None, not {cache!r}.')
    if not context.items:
        raise NoValidRequest(f"Frame {context.frame} has no messages to send. Append one first.")
    return _build(context, fmt, history, given, cache)


def render_call(history: History, call: Call, fmt: str) -> Request:
    """A recorded call's request: exactly as it was sent, if the log holds it in this format."""
    fmt = check_format(fmt)
    context, info = context_of_call(history, call), history.body(call.record, CallInfo)
    epoch, messages = context.epoch or Epoch(), [i.message for i in context.items if i.message]
    if call.event.format == fmt and verbatim.EDITS in info.rendering:
        sent = load_request_messages(history, call, info)
        return Request(verbatim.rebuild(fmt, epoch, sent, info), (), info)
    if call.event.format == fmt == "anthropic" and call.event.check == "matched":
        # The agent's own hashes say that these messages are what it sent, so nothing is mended.
        written = _merge_roles(verbatim.WRITERS[fmt](messages))
        body = verbatim.assemble(fmt, epoch.system, render_tools(epoch.tools, fmt), written)
        return Request(_copy_encodable(info.params | body, []), (), info)
    if call.event.format == fmt and "cache" in info.rendering:
        built = _build(context, fmt, history, info.params, info.rendering["cache"])
        patch = info.rendering.get(PATCH)
        return replace(built, body=verbatim.apply_edits(built.body, patch)) if patch else built
    return render_replay(history, context, fmt)


def render_replay(history: History, context: Context, fmt: str) -> Request:
    """Any context of a log as a complete body, even an empty one, with the model it last used."""
    params: Json = {"model": context.model} if context.model else {}
    if fmt == "anthropic":
        params["max_tokens"] = REPLAY_MAX_TOKENS
    return _build(context, check_format(fmt), history, params, "5m")


def _build(
    context: Context, fmt: Format, history: History | None, params: Json, cache: CacheTtl | None
) -> Request:
    repairs: list[Repair] = []
    epoch = context.epoch or Epoch()
    system = [text for text in epoch.system if text.strip()]
    turns = _pair_turns(context, fmt, history, repairs)
    if fmt == "anthropic":
        system += _take_leading_system(turns[0])
    messages = [message for turn in turns for message in _flatten_turn(turn, fmt, repairs)]
    _add_user_turns(messages, fmt, repairs, paused=_is_paused(turns[-1], history))
    written = verbatim.WRITERS[fmt](messages)
    if fmt == "anthropic":
        written = _merge_roles(written)
    tools = _list_tools(context, messages, fmt, repairs)
    body = params | verbatim.assemble(fmt, system, tools, written)
    if "tool_choice" in body:
        body["tool_choice"] = rename_tool_choice(body["tool_choice"])
    body = _copy_encodable(body, repairs)
    if fmt == "anthropic" and cache and "cache_control" not in params:
        anthropic.place_breakpoints(body, cache)
    elif fmt == "anthropic":
        _restore_system_breakpoints(body, epoch)
        anthropic.limit_breakpoints(body)
    info = CallInfo(params, {"cache": cache})
    return Request(body, tuple(repairs), info, context, tuple(messages))


def _list_tools(
    context: Context, sent: list[Message], fmt: Format, repairs: list[Repair]
) -> list[Json]:
    specs = context.epoch.tools if context.epoch else ()
    if fmt != "anthropic":
        logged = (item.message for item in context.items if item.message)
        return render_tools(drop_removed_tools(specs, logged, repairs), fmt, repairs)
    tools = render_tools(specs, fmt, repairs)
    results = (m.tool_result for m in sent if m.provider == fmt)
    running = any(result and get_mark(result.extra, "status") == "running" for result in results)
    if running and not any(str(tool.get("type")).startswith("wait_") for tool in tools):
        if any(tool.get("name") == WAIT_TOOL["name"] for tool in tools):
            raise NoValidRequest(
                "A `running` result needs Anthropic's own `wait` tool. Rename yours."
            )
        tools.append(WAIT_TOOL)
        repairs.append(Repair("tool_added", None, "a running result needs the wait tool"))
    return tools


def _restore_system_breakpoints(body: Json, epoch: Epoch) -> None:
    places = [place for place, text in enumerate(epoch.system) if text.strip()]
    for index, place in enumerate(places):
        if mark := epoch.breakpoints.get(place):
            body["system"] = as_blocks(body["system"])
            body["system"][index]["cache_control"] = to_plain_json(mark)


def _is_paused(last: AssistantTurn, history: History | None) -> bool:
    """Whether the last reply is Anthropic's, and goes back as it is for the model to go on."""
    if not last.said or last.said[-1][1].provider != "anthropic":
        return False
    return is_unfinished(last) or bool(history and is_paused(history.state, last.said[-1][0]))


def _pair_turns(
    context: Context, fmt: Format, history: History | None, repairs: list[Repair]
) -> list[AssistantTurn]:
    items = [item for item in context.items if item.message]
    stale: set[int] = set()
    if fmt == "anthropic":
        stale = find_stale_thinking(context, history)
    elif fmt == "responses":
        stale = find_orphaned_items(items, history)
    adapter, pairing = MessageAdapter(fmt, repairs), ToolCallMatcher(fmt, repairs)
    logged = [(item.seq, item.message) for item in items if item.message]
    for seq, original in drop_expired(logged, fmt, repairs):
        if message := adapter.adapt(seq, original, stale=seq in stale):
            pairing.add(seq, message)
    turns = pairing.finish()
    if fmt != "openai":
        repair_server_calls(turns, repairs)
        for turn in turns:
            _drop_trailing_reasoning(turn, repairs)
    return turns


def _drop_trailing_reasoning(turn: AssistantTurn, repairs: list[Repair]) -> None:
    """A reply that was cut off while thinking cannot be sent back so."""
    while turn.said and type(turn.said[-1][1].blocks[-1]) is Thinking:
        seq, message = turn.said.pop()
        if blocks := message.blocks[:-1]:
            turn.said.append((seq, replace(message, blocks=blocks)))
        repairs.append(Repair("reasoning_dropped", seq, "reasoning was left out: nothing follows"))


def _take_leading_system(first: AssistantTurn) -> list[str]:
    texts = []
    while not first.said and first.after and first.after[0].role == "system":
        if is_directive(first.after[0]) or get_mark(first.after[0].extra, IN_PLACE):
            break
        texts.append(first.after.pop(0).text)
    return texts


def _flatten_turn(turn: AssistantTurn, fmt: Format, repairs: list[Repair]) -> Iterator[Message]:
    said = [message for _, message in turn.said]
    if fmt == "openai":
        yield from _merge_reply(said)
    else:
        yield from said
    yield from _move_media_out(turn.results, fmt, repairs)
    yield from _place_system_messages(turn) if fmt == "anthropic" else turn.after


def _place_system_messages(turn: AssistantTurn) -> list[Message]:
    """Anthropic takes a system message's text only between the user's turn and the model's."""
    last_said = max((n for n, m in enumerate(turn.after) if m.role != "system"), default=-1)
    follows_user = last_said >= 0 or bool(turn.results)
    placed: list[Message] = []
    last: list[Message] = []
    for place, message in enumerate(turn.after):
        trailing = follows_user and place > last_said
        if is_directive(message):
            (last if message.blocks or trailing else placed).append(message)
        elif message.role != "system":
            placed.append(message)
        elif trailing and get_mark(message.extra, IN_PLACE):
            last.append(message)
        else:
            placed.append(wrap_system_message(message))
    return placed + last


def _merge_reply(said: list[Message]) -> Iterator[Message]:
    """In Chat, the results must directly follow the one message that holds all the calls."""
    if len(said) > 1 and any(message.tool_calls for message in said):
        providers = {message.provider for message in said}
        provider = "openai" if providers == {"openai"} else "mixed"
        said = [Message("assistant", tuple(b for m in said for b in m.blocks), provider)]
    for message in said:
        texts = [block.text for block in message.blocks if type(block) is Text]
        others = [block for block in message.blocks if type(block) is not Text]
        if len(texts) > 1 and message.provider not in ("openai", None):
            yield replace(message, blocks=(Text("\n\n".join(texts)), *others))
        elif texts or not others or not all(type(block) is Thinking for block in others):
            yield message


def _move_media_out(
    results: Iterable[Message], fmt: Format, repairs: list[Repair]
) -> Iterator[Message]:
    """Chat's results and Anthropic's errors are text only, so their media follow as the user's."""
    attached = []
    for message in results:
        result = message.tool_result
        assert result is not None
        text_only = fmt == "openai" or (fmt == "anthropic" and result.is_error)
        if text_only and any(type(part) is not Text for part in result.content):
            if fmt == "anthropic":
                detail = f"the attachments of failed call {result.call_id} follow its result"
                repairs.append(Repair("media_moved", None, detail))
            media = [part for part in result.content if type(part) is not Text]
            intro = Text(f"[Attached to the result of call {result.call_id}]")
            attached.append(Message("user", (intro, *media), message.provider))
            message = message.with_text(message.text)
        yield message
    yield from attached


def _add_user_turns(
    messages: list[Message], fmt: Format, repairs: list[Repair], *, paused: bool
) -> None:
    """Anthropic's conversations begin and end with the user, and nobody's are empty."""
    if fmt == "anthropic" and messages and messages[0].role in ("assistant", "system"):
        messages.insert(0, Message.of("user", OPENING))
        repairs.append(Repair("turn_added", None, "a user turn was put before the model's first"))
    last = next((message.role for message in reversed(messages) if message.role != "system"), None)
    if not messages or (fmt == "anthropic" and last == "assistant" and not paused):
        messages.append(Message.of("user", CONTINUE))
        repairs.append(Repair("turn_added", None, f"the user turn {CONTINUE!r} was added"))


def _merge_roles(messages: list[Json]) -> list[Json]:
    merged: list[Json] = []
    for message in messages:
        if merged and merged[-1]["role"] == message["role"] != "system":
            merged[-1]["content"] = blocks = as_blocks(merged[-1]["content"])
            blocks += as_blocks(message["content"])
        else:
            merged.append(message)
    return merged


def _copy_encodable(body: Json, repairs: list[Repair]) -> Json:
    """A copy that shares nothing with the log's objects and holds no half of a character."""
    try:
        copy: Json = msgspec.json.decode(msgspec.json.encode(body))
    except UnicodeEncodeError:
        repairs.append(Repair("surrogate_replaced", None, "half a character was sent as U+FFFD"))
        copy = _replace_surrogates(body)
    return copy


def _replace_surrogates(value: Any) -> Any:
    if isinstance(value, str) and SURROGATE.search(value):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict):
        return {_replace_surrogates(key): _replace_surrogates(item) for key, item in value.items()}
    return [_replace_surrogates(item) for item in value] if isinstance(value, list) else value
