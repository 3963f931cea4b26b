"""Middleware for LangChain's `create_agent` that manages the context at every model call."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain.agents.structured_output import AutoStrategy, ProviderStrategy, ToolStrategy
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from msgspec import structs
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
from evs.eventstore.bodies import ToolSpec
from evs.eventstore.messages import (
    Block,
    Document,
    Image,
    Message,
    Opaque,
    Part,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    block_text,
)
from evs.providers.formats import (
    FIELD,
    Format,
    Json,
    get_mark,
    make_data_url,
    omit_keys,
    split_data_url,
    to_plain_json,
)
from evs.providers.parser import ProviderUsage, Response

_CALL_BLOCKS = ("tool_use", "function_call", "tool_call", "custom_tool_call")
_REASONING_BLOCKS = ("thinking", "redacted_thinking", "reasoning")
_BLOCK = "$block"
"""The block of the content that repeats a tool call."""
_NOT_SENT = ("tool_calls", "parsed", "refusal")
_PLAIN_REASONING = {FIELD: "reasoning_content"}
_SENT_METADATA = ("model_provider", "output_version")
"""What an integration reads from a reply's metadata when it sends the reply back."""


class LangChainMiddleware(AgentMiddleware[Any, Any]):
    """Put it last in `create_agent(middleware=[...])`, so that it counts what the others add."""

    def __init__(
        self, session: SessionSource, *, budget: int | None = None, frame_tools: bool = True
    ) -> None:
        """Manage an agent's context.

        Args:
            session: A session, or a function from the `Runtime` to the session of that run.
            budget: The tokens that a prompt may take, tools included. The default is the policies'.
            frame_tools: Give the model evs's own tools and their instructions.
        """
        self._hook = ModelCallHook(session, budget, frame_tools)
        self.tools = [_make_tool(spec) for spec in self._hook.tools]

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        fitted = self._hook.fit(request.runtime, partial(_read_call, request))
        with fitted.calling():
            response = handler(_write_call(request, fitted))
            fitted.record(_read_response(response, fitted.sent.format))
        return response

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        fitted = await self._hook.fit_async(request.runtime, partial(_read_call, request))
        async with fitted.calling_async():
            response = await handler(_write_call(request, fitted))
            await fitted.record_async(_read_response(response, fitted.sent.format))
        return response


def _make_tool(spec: ToolSpec) -> BaseTool:
    return StructuredTool(
        name=spec.name,
        description=spec.description,
        args_schema=to_plain_json(spec.schema),
        func=lambda **arguments: RECEIPT,
    )


# From LangChain


def _read_call(request: ModelRequest[Any]) -> FrameworkCall:
    model = request.model
    refuse_server_state((name, getattr(model, name, None)) for name in ["use_previous_response_id"])
    refuse_server_state(
        (name, request.model_settings.get(name))
        for name in ("previous_response_id", "conversation")
    )
    fmt, leading = _detect_format(request), _list_leading(request.messages)
    history = [
        ClientMessage(_read_message(message, fmt), "summary" if _is_summary(message) else None)
        for message in request.messages[len(leading) :]
    ]
    system = [each.text for each in (request.system_message, *leading) if each]
    tools = [t if isinstance(t, dict) else convert_to_openai_tool(t) for t in request.tools]
    name = getattr(model, "model_name", None) or getattr(model, "model", None)
    return FrameworkCall(
        fmt,
        name if isinstance(name, str) else None,
        history,
        system,
        [*tools, *_list_output_schemas(request.response_format)],
        vars(model) | request.model_settings,
    )


def _detect_format(request: ModelRequest[Any]) -> Format:
    """Other providers' integrations take what is valid in Chat Completions."""
    model = request.model
    if "anthropic" in model._llm_type:
        return "anthropic"
    uses_responses = getattr(model, "_use_responses_api", None)
    built_in = [tool for tool in request.tools if isinstance(tool, dict)]
    payload = getattr(model, "_default_params", {}) | request.model_settings | {"tools": built_in}
    return "responses" if uses_responses and uses_responses(payload) else "openai"


def _list_output_schemas(strategy: object) -> list[Json]:
    """They take room in the prompt, whether they go as tools or as a response format."""
    if isinstance(strategy, AutoStrategy | ProviderStrategy):
        strategy = ToolStrategy(strategy.schema)
    specs = strategy.schema_specs if isinstance(strategy, ToolStrategy) else []
    return [
        {"name": spec.name, "description": spec.description, "parameters": spec.json_schema}
        for spec in specs
    ]


def _list_leading(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    return list(takewhile(lambda message: isinstance(message, SystemMessage), messages))


def _is_summary(message: BaseMessage) -> bool:
    return bool(message.additional_kwargs.get("lc_source") == "summarization")


def _read_response(response: ModelResponse[Any], fmt: Format) -> Response:
    """After the reply comes the result of a call that gave structured output."""
    reply = next(message for message in response.result if isinstance(message, AIMessage))
    about, usage = reply.response_metadata, None
    if counts := reply.usage_metadata:
        cached: Any = counts.get("input_token_details", {})
        read, hour = cached.get("cache_read") or 0, cached.get("ephemeral_1h_input_tokens") or 0
        brief = cached.get("ephemeral_5m_input_tokens") or 0
        written = cached.get("cache_creation") or brief + hour
        reasoning = counts.get("output_token_details", {}).get("reasoning") or 0
        fresh = max(0, counts["input_tokens"] - read - written)
        usage = ProviderUsage(fresh, read, written, counts["output_tokens"], reasoning, hour)
    stop = about.get("stop_reason") or about.get("finish_reason") or about.get("status")
    messages = [_read_message(message, fmt) for message in response.result]
    return Response(fmt, messages, about.get("model_name"), about.get("id"), usage, stop)


def _read_message(message: BaseMessage, fmt: Format) -> Message:
    content = message.content
    given = [content] if isinstance(content, str) else _to_json(content)
    fields: Json = {"name": message.name} if message.name else {}
    if isinstance(message, ToolMessage):
        parts = tuple(map(_read_part, given))
        result = ToolResult(message.tool_call_id, parts, message.status == "error")
        if message.additional_kwargs:
            fields["additional_kwargs"] = _to_json(message.additional_kwargs)
        return Message("tool", (result,), fmt, {FIELDS: fields} if fields else None)
    if not isinstance(message, AIMessage):
        role = "system" if isinstance(message, SystemMessage) else getattr(message, "role", "user")
        role = role if role in ("system", "assistant") else "user"
        marks = {FIELDS: fields} if fields else None
        return Message(role, tuple(map(_read_part, given)), fmt, marks)  # type: ignore[arg-type]
    others = _to_json(omit_keys(message.additional_kwargs, *_NOT_SENT))
    blocks = list(_read_reply_blocks(message, given))
    if type(others.get("reasoning_content")) is str:
        blocks.insert(0, Thinking(others.pop("reasoning_content"), None, _PLAIN_REASONING))
    about = {k: v for k, v in message.response_metadata.items() if k in _SENT_METADATA}
    fields |= {"additional_kwargs": others, "response_metadata": about}
    return Message("assistant", tuple(blocks), fmt, {FIELDS: fields})


def _read_reply_blocks(message: AIMessage, content: list[Any]) -> Iterator[Block]:
    calls = {
        call["id"]: ToolCall(call["id"] or "", call["name"] or "", _to_json(call["args"]))
        for call in (*message.tool_calls, *message.invalid_tool_calls)
    }
    for block in content:
        kind = None if isinstance(block, str) else block.get("type")
        if kind in _CALL_BLOCKS:
            if call := calls.pop(block.get("call_id") or block.get("id"), None):
                rest = omit_keys(block, "input", "arguments", "args", "partial_json")
                spelt = ToolCall(call.id, call.name, block.get("arguments"), {_BLOCK: rest})
                is_edited = not spelt.input or spelt.arguments() != call.arguments()
                yield structs.replace(spelt, input=call.input) if is_edited else spelt
        elif kind in _REASONING_BLOCKS:
            yield _read_reasoning(block)
        elif block:
            yield _read_part(block)
    yield from calls.values()


def _read_reasoning(block: Json) -> Thinking:
    summary = "\n\n".join(part.get("text", "") for part in block.get("summary") or ())
    text = block.get("thinking") or block.get("reasoning") or summary
    fields = block | (block.get("extras") or {})
    signature = fields.get("signature") or fields.get("encrypted_content") or fields.get("data")
    extra = {FIELDS: block, FIELD: "reasoning"} | ({"id": block["id"]} if "id" in block else {})
    redacted = {"type": block["type"]} if block["type"] == "redacted_thinking" else {}
    return Thinking(text, signature, extra | redacted)


def _read_part(block: str | Json) -> Part:
    match block:
        case str():
            return Text(block)
        case {"type": "text", "text": str(text)}:
            rest = omit_keys(block, "type", "text", "index")
            return Text(text, {FIELDS: rest} if rest else None)
        case {"type": "image_url", "image_url": str(url) | {"url": str(url)}}:
            options = block["image_url"] if type(block["image_url"]) is dict else {}
            marks = {FIELDS: omit_keys(options, "url")}
            inline = split_data_url(url)
            return Image(*inline, extra=marks) if inline else Image(url=url, extra=marks)
        case {"type": "image", "base64": str(data), "mime_type": str(media)} | {
            "type": "image",
            "source": {"data": str(data), "media_type": str(media)},
        }:
            return Image(media, data)
        case {"type": "image", "url": str(url)}:
            return Image(url=url)
    return Opaque(str(block.get("type")), {"type": None} | block)


def _to_json(value: Any) -> Any:
    """Integrations also keep bytes and their SDKs' objects in a message."""
    return to_jsonable_python(value, bytes_mode="base64", fallback=str)


# To LangChain


def _write_call(request: ModelRequest[Any], fitted: FittedCall) -> ModelRequest[Any]:
    leading = [each for each in (request.system_message, *_list_leading(request.messages)) if each]
    if added := "\n\n".join(fitted.added_system):
        last = leading.pop() if leading else SystemMessage("")
        content: Any = last.content
        if isinstance(content, str):
            content = f"{content}\n\n{added}" if content else added
        else:
            content = [*content, {"type": "text", "text": added}]
        leading.append(last.model_copy(update={"content": content}))
    messages: list[Any] = [*leading, *map(_write_message, fitted.messages)]
    system = messages.pop(0) if leading else None
    return request.override(system_message=system, messages=messages)


def _write_message(message: Message) -> BaseMessage:
    fields = to_plain_json(get_mark(message.extra, FIELDS) or {})
    if result := message.tool_result:
        status = "error" if result.is_error else "success"
        content = _write_content(result.content)
        return ToolMessage(content, tool_call_id=result.call_id, status=status, **fields)
    if message.role != "assistant":
        kind = SystemMessage if message.role == "system" else HumanMessage
        return kind(_write_content(message.blocks), **fields)
    blocks = []
    for block in message.blocks:
        if isinstance(block, Thinking) and not get_mark(block.extra, FIELDS):
            fields.setdefault("additional_kwargs", {})["reasoning_content"] = block.text
        elif not isinstance(block, ToolCall) or get_mark(block.extra, _BLOCK):
            blocks.append(block)
    calls = [{"id": c.id, "name": c.name, "args": c.arguments()} for c in message.tool_calls]
    return AIMessage(_write_content(blocks), tool_calls=to_plain_json(calls), **fields)


def _write_content(blocks: Sequence[Block]) -> Any:
    match blocks:
        case []:
            return ""
        case [Text(text=text, extra=extra)] if not get_mark(extra, FIELDS):
            return text
    return [to_plain_json(_write_block(block)) for block in blocks]


def _write_block(block: Block) -> Json:
    if isinstance(block, Opaque):
        return dict(block.data)
    fields: Json = get_mark(block.extra, FIELDS) or {}
    if isinstance(block, Thinking):
        return fields
    if isinstance(block, ToolCall):
        return _write_call_block(block)
    if isinstance(block, Image):
        url = block.url or make_data_url(block.media_type, block.data or "")
        return {"type": "image_url", "image_url": fields | {"url": url}}
    if isinstance(block, Document) and block.text is None:
        source = {"base64": block.data} if block.data else {"url": block.url}
        return {"type": "file", "mime_type": block.media_type, "filename": block.name} | source
    return {"type": "text", "text": block_text(block)} | fields


def _write_call_block(call: ToolCall) -> Json:
    block: Json = get_mark(call.extra, _BLOCK)
    if block["type"] == "function_call":
        return block | {"call_id": call.id, "name": call.name, "arguments": call.input_text()}
    if block["type"] == "custom_tool_call":
        return block | {"call_id": call.id, "input": next(iter(call.arguments().values()), "")}
    field = "input" if block["type"] == "tool_use" else "args"
    return block | {"id": call.id, "name": call.name, field: call.arguments()}
