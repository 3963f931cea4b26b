"""A capability for Pydantic AI that manages the context at every model call."""

import base64
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import groupby, takewhile
from typing import Any

from pydantic_ai import FunctionToolset, RunContext, Tool
from pydantic_ai import messages as native
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.models import ModelRequestContext
from pydantic_core import to_jsonable_python

from evs.agents.context_diff.client_history import ClientMessage
from evs.agents.context_diff.managed import RECEIPT
from evs.agents.frameworks.hook import (
    FIELDS,
    FittedCall,
    FrameworkCall,
    ModelCallHook,
    SessionSource,
    refuse_server_state,
)
from evs.eventstore import codec
from evs.eventstore.bodies import ToolSpec
from evs.eventstore.messages import (
    Block,
    Document,
    Image,
    Message,
    Opaque,
    Origin,
    Part,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    block_text,
)
from evs.providers.adapter import NO_OUTPUT
from evs.providers.formats import FIELD, Format, Json, get_mark, to_plain_json
from evs.providers.parser import ProviderUsage, Response

_PART = "$part"
"""A part that evs does not model, whole. The text beside it is only for readers."""
_STRUCTURED = "$structured"
"""The tool returned data, and the result's text is that data as JSON."""
_REPLY_FIELDS = (
    "model_name", "provider_name", "provider_url", "provider_response_id", "provider_details",
)  # fmt: skip
_SERVER_STATE = ("openai_previous_response_id", "openai_conversation_id")


class PydanticAICapability(AbstractCapability[Any]):
    """Give it to `Agent(capabilities=[...])`, or to one run."""

    def __init__(
        self, session: SessionSource, *, budget: int | None = None, frame_tools: bool = True
    ) -> None:
        """Manage an agent's context.

        Args:
            session: A session, or a function from the `RunContext` to the session of that run.
            budget: The tokens that a prompt may take, tools included. The default is the policies'.
            frame_tools: Give the model evs's own tools and their instructions.
        """
        self._hook = ModelCallHook(session, budget, frame_tools)
        self._toolset = FunctionToolset[Any]([_make_tool(spec) for spec in self._hook.tools])
        self._fitted: FittedCall | None = None

    @classmethod
    def get_serialization_name(cls) -> None:
        """A session cannot be written in an agent's spec."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_toolset(self) -> FunctionToolset[Any] | None:
        return self._toolset if self._hook.tools else None

    async def for_run(self, ctx: RunContext[Any]) -> "PydanticAICapability":
        """Runs may overlap, so each keeps its own call in flight."""
        return copy(self)

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: Callable[[ModelRequestContext], Awaitable[native.ModelResponse]],
    ) -> native.ModelResponse:
        try:
            return await handler(request_context)
        except BaseException as error:
            if self._fitted:
                await self._fitted.close_async(error)
            raise

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if self._fitted:  # an attempt that failed is followed by another
            await self._fitted.close_async()
        self._fitted = await self._hook.fit_async(ctx, partial(_read_call, request_context))
        return _write_call(request_context, self._fitted)

    async def after_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        response: native.ModelResponse,
    ) -> native.ModelResponse:
        fitted, self._fitted = self._fitted, None
        if fitted:
            await fitted.record_async(_read_response(response, fitted.sent.format))
        return response


def _make_tool(spec: ToolSpec) -> Tool[Any]:
    async def acknowledge(**arguments: Any) -> str:
        return RECEIPT

    return Tool.from_schema(acknowledge, spec.name, spec.description, to_plain_json(spec.schema))


# From Pydantic AI


def _read_call(request: ModelRequestContext) -> FrameworkCall:
    model, parameters = request.model, request.model_request_parameters
    settings: Json = {**(model.settings or {}), **(request.model_settings or {})}
    refuse_server_state((name, settings.get(name)) for name in _SERVER_STATE)
    fmt, leading = _detect_format(model), _list_leading(request.messages)
    history: list[ClientMessage] = []
    for message in request.messages:
        if isinstance(message, native.ModelResponse):
            history.append(ClientMessage(_read_reply(message, fmt)))
        else:
            parts = (
                message.parts[len(leading) :] if message is request.messages[0] else message.parts
            )
            history += [_read_request_part(part, fmt) for part in parts]
    system = [part.content for part in (*leading, *(parameters.instruction_parts or ()))]
    tools = [
        ToolSpec(tool.name, tool.description or "", tool.parameters_json_schema)
        for tool in parameters.declared_tool_defs.values()
    ]
    if (output := parameters.output_object) and not parameters.output_tools:
        tools.append(
            ToolSpec(output.name or "output", output.description or "", output.json_schema)
        )
    return FrameworkCall(
        fmt, model.model_name, history, system, tools, settings, sorts_results=True
    )


def _detect_format(model: object) -> Format:
    """Other providers' models take what is valid in Chat Completions."""
    while inner := getattr(model, "wrapped", None) or next(
        iter(getattr(model, "models", ())), None
    ):
        model = inner
    names = {kind.__name__ for kind in type(model).__mro__}
    if "AnthropicModel" in names:
        return "anthropic"
    return "responses" if "OpenAIResponsesModel" in names else "openai"


def _list_leading(messages: Sequence[native.ModelMessage]) -> list[Any]:
    parts: Sequence[Any] = messages[0].parts if messages else ()
    return list(takewhile(lambda part: isinstance(part, native.SystemPromptPart), parts))


def _read_response(response: native.ModelResponse, fmt: Format) -> Response:
    counts, usage = response.usage, None
    if counts.has_values():
        read, written = counts.cache_read_tokens, counts.cache_write_tokens
        usage = ProviderUsage(
            max(0, counts.input_tokens - read - written),
            read,
            written,
            counts.output_tokens,
            counts.output_reasoning_tokens,
            counts.cache_write_1h_tokens,
        )
    reply = _read_reply(response, fmt)
    name, stop = response.provider_response_id, response.finish_reason
    return Response(fmt, [reply], response.model_name, name, usage, stop)


def _read_reply(response: native.ModelResponse, fmt: Format) -> Message:
    fields = _pick_fields(response, *_REPLY_FIELDS)
    return Message("assistant", tuple(_read_reply_part(p) for p in response.parts), fmt, fields)


def _read_reply_part(part: native.ModelResponsePart) -> Block:
    fields = _pick_fields(part, "id", "provider_name", "provider_details", "tool_kind")
    if isinstance(part, native.TextPart):
        return Text(part.content, fields)
    if isinstance(part, native.ToolCallPart):
        return ToolCall(part.tool_call_id, part.tool_name, to_plain_json(part.args), fields)
    if isinstance(part, native.ThinkingPart):
        marks = (fields or {}) | {FIELD: "reasoning_content"}
        is_item = bool(part.id and part.id.startswith("rs_"))
        return Thinking(part.content, part.signature, marks | ({"id": part.id} if is_item else {}))
    data = {"type": part.part_kind} | _dump_part(native.ModelResponse([part]))
    if isinstance(part, native.CompactionPart) and part.content is None:
        del data["content"]  # as on OpenAI's wire; on Anthropic's, None means that it failed
    return Opaque(part.part_kind, data)


def _read_request_part(part: native.ModelRequestPart, fmt: Format) -> ClientMessage:
    if isinstance(part, native.UserPromptPart):
        items = [part.content] if isinstance(part.content, str) else part.content
        return ClientMessage(Message("user", tuple(map(_read_item, items)), fmt))
    if isinstance(part, native.ToolReturnPart):
        output = part.model_response_str(wrap_if_error=False)
        if fmt == "anthropic" and not output.strip() and not part.files:
            output = NO_OUTPUT  # it would be sent as a blank text, which Anthropic refuses
        content = (Text(output), *map(_read_item, part.files))
        fields = _pick_fields(part, "tool_kind", "retry") or {FIELDS: {}}
        fields[FIELDS]["outcome"] = part.outcome
        if part.structured_content() is not None and not isinstance(part.content, str):
            fields[_STRUCTURED] = True
        if part.tool_kind:  # the framework reads such a result, so it keeps its shape
            fields[_PART] = _dump_part(native.ModelRequest([part]))
        result = ToolResult(part.tool_call_id, content, part.outcome != "success")
        return ClientMessage(Message("tool", (result,), fmt, fields))
    if isinstance(part, native.SystemPromptPart):
        return ClientMessage(Message("system", (Text(part.content),), fmt))
    marks = {_PART: _dump_part(native.ModelRequest([part]))}
    text = Text(_describe_part(part), marks)
    origin: Origin = "summary" if isinstance(part, native.CompactionPart) else "harness"
    return ClientMessage(Message("user", (text,), fmt), origin, standing=_is_standing(part))


def _describe_part(part: Any) -> str:
    text = part.model_response() if hasattr(part, "model_response") else None
    text = text or getattr(part, "text", None) or getattr(part, "content", None)
    return text if isinstance(text, str) and text.strip() else f"[{part.part_kind}]"


def _is_standing(part: native.ModelRequestPart) -> bool:
    """Whether it changes the tools, the settings or the instructions from there on."""
    return str(part.part_kind).endswith(("-delta", "-baseline"))


def _read_item(item: Any) -> Part:
    if isinstance(item, str | native.TextContent):
        return Text(item if isinstance(item, str) else item.content)
    fields = _pick_fields(item, "vendor_metadata", "force_download")
    if isinstance(item, native.BinaryContent) and item.is_image:
        return Image(item.media_type, item.base64, extra=fields)
    if isinstance(item, native.BinaryContent) and item.media_type == "application/pdf":
        return Document(item.media_type, item.base64, extra=fields)
    if isinstance(item, native.ImageUrl):
        return Image(url=item.url, extra=fields)
    [data] = _dump_part(native.ModelRequest([native.UserPromptPart([item])]))["content"]
    media = {"mime_type": data["media_type"]} if data.get("media_type") else {}
    return Opaque(data["kind"], {"type": data["kind"]} | media | data)


def _pick_fields(source: object, *names: str) -> Json | None:
    fields = {name: value for name in names if (value := getattr(source, name, None))}
    return {FIELDS: to_jsonable_python(fields, bytes_mode="base64")} if fields else None


def _dump_part(message: native.ModelMessage) -> Json:
    [data] = native.ModelMessagesTypeAdapter.dump_python([message], mode="json")
    return dict(data["parts"][0])


# To Pydantic AI


def _write_call(request: ModelRequestContext, fitted: FittedCall) -> ModelRequestContext:
    messages: list[native.ModelMessage] = []
    names = {call.id: call.name for message in fitted.messages for call in message.tool_calls}
    for is_reply, run in groupby(fitted.messages, lambda message: message.role == "assistant"):
        if is_reply:
            messages += map(_write_reply, run)
        else:
            messages.append(native.ModelRequest([p for m in run for p in _write_request(m, names)]))
    if leading := _list_leading(request.messages):
        messages.insert(0, native.ModelRequest(leading))
    parameters = request.model_request_parameters
    added = [native.InstructionPart(text) for text in fitted.added_system]
    parts = native.InstructionPart.sorted([*(parameters.instruction_parts or ()), *added])
    parameters = replace(parameters, instruction_parts=parts)
    return replace(request, messages=messages, model_request_parameters=parameters)


def _write_reply(message: Message) -> native.ModelResponse:
    parts = [_write_reply_part(block) for block in message.blocks]
    return native.ModelResponse(parts, **_get_fields(message))


def _write_reply_part(block: Block) -> Any:
    if isinstance(block, Opaque):
        return _load_part("response", block.data)
    fields = _get_fields(block)
    if isinstance(block, ToolCall):
        call = native.ToolCallPart(block.name, to_plain_json(block.input), block.id, **fields)
        return native.ToolCallPart.narrow_type(call) if call.tool_kind else call
    if isinstance(block, Thinking):
        return native.ThinkingPart(block.text, signature=block.signature, **fields)
    return native.TextPart(block_text(block), **fields)


def _write_request(message: Message, names: dict[str, str]) -> Iterator[Any]:
    if result := message.tool_result:
        whole = get_mark(message.extra, _PART)
        part = whole and _load_part("request", whole | {"tool_call_id": result.call_id})
        if part and part.model_response_str(wrap_if_error=False) == message.text:
            yield part
            return
        items = [_write_item(each) for each in result.content]
        if get_mark(message.extra, _STRUCTURED) and items:
            with suppress(ValueError, TypeError):  # it was masked or cut, and is text now
                items[0] = codec.loads(items[0])
        fields = {"outcome": "failed" if result.is_error else "success"} | _get_fields(message)
        data = {"tool_name": names[result.call_id], "tool_call_id": result.call_id, "content": ""}
        fields.pop("tool_kind", None)
        part = _load_part("request", fields | data | {"part_kind": "tool-return"})
        yield replace(part, content=items[0] if len(items) == 1 else items or "")
    elif whole := get_mark(getattr(message.blocks[0], "extra", None), _PART):
        yield _load_part("request", whole)
    elif message.role == "system":
        yield native.SystemPromptPart(message.text)
    else:
        items = [_write_item(block) for block in message.blocks]
        alone = len(items) == 1 and isinstance(items[0], str)
        yield native.UserPromptPart(items[0] if alone else items)


def _write_item(block: Block) -> Any:
    if isinstance(block, Opaque):
        return _load_part("request", {"part_kind": "user-prompt", "content": [block.data]}).content[
            0
        ]
    if isinstance(block, Image | Document) and block.data:
        data, media = base64.b64decode(block.data), block.media_type or ""
        return native.BinaryContent(data, media_type=media, **_get_fields(block))
    if isinstance(block, Image | Document) and block.url:
        kind = native.ImageUrl if isinstance(block, Image) else native.DocumentUrl
        return kind(block.url, **_get_fields(block))
    return block_text(block)


def _get_fields(source: Any) -> Json:
    fields: Json = to_plain_json(get_mark(source.extra, FIELDS) or {})
    return fields


def _load_part(kind: str, data: Json) -> Any:
    encoded = codec.encode([{"kind": kind, "parts": [data]}])
    return native.ModelMessagesTypeAdapter.validate_json(encoded)[0].parts[0]
