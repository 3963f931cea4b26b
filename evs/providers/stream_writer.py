"""A reply as a provider would send it: whole, or as the events of a stream."""

import time
from collections.abc import Iterator

from evs.eventstore import codec
from evs.eventstore.messages import Message
from evs.providers.anthropic import as_blocks
from evs.providers.formats import Format, Json, omit_keys
from evs.providers.parser import ProviderUsage, Response
from evs.providers.verbatim import WRITERS

_RESPONSES_STATUSES = ("incomplete", "failed", "cancelled")


def write_response(response: Response) -> Json:
    """Return the body from which `parse_response` reads this reply again."""
    write = {"anthropic": _write_anthropic, "openai": _write_chat, "responses": _write_responses}
    return {"id": response.id or "", "model": response.model or ""} | write[response.format](
        response, response.usage or ProviderUsage()
    )


def write_stream(body: Json, fmt: Format, *, whole: bool = True) -> list[bytes]:
    """Return a response's body as server-sent events. Unless `whole`, they break off early."""
    if fmt == "anthropic":
        events = list(_stream_anthropic(body, whole))
    elif fmt == "openai":
        events = list(_stream_chat(body, whole))
    else:
        events = [e | {"sequence_number": n} for n, e in enumerate(_stream_responses(body, whole))]
    return [*map(write_event, events), *[b"data: [DONE]\n\n"] * (whole and fmt == "openai")]


def write_event(event: Json) -> bytes:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return name.encode() + b"data: " + codec.encode(event) + b"\n\n"


def write_ping(fmt: Format) -> bytes:
    """Return what keeps a stream alive, and is no part of its reply."""
    return write_event({"type": "ping"}) if fmt == "anthropic" else b": ping\n\n"


def write_error(fmt: Format | None, code: str, message: str) -> Json:
    """Return the body of an error response."""
    error = {"type": code, "message": message}
    if fmt == "anthropic":
        return {"type": "error", "error": error}
    return {"error": error | {"code": code, "param": None}}


def write_error_event(fmt: Format, error: Json) -> bytes:
    """Return the `error` object of a response as the event that ends a stream."""
    if fmt == "responses":
        failed = {"id": "", "object": "response", "status": "failed", "output": [], "error": error}
        return write_event({"type": "response.failed", "response": failed, "sequence_number": 0})
    return write_event(({"type": "error"} if fmt == "anthropic" else {}) | {"error": error})


# Anthropic Messages


def _write_anthropic(response: Response, usage: ProviderUsage) -> Json:
    written = WRITERS["anthropic"](response.messages)
    content = [block for message in written for block in as_blocks(message["content"])]
    counts = {
        "input_tokens": usage.input,
        "cache_read_input_tokens": usage.cache_read,
        "cache_creation_input_tokens": usage.cache_write,
        "output_tokens": usage.output,
    }
    return {
        "type": "message",
        "role": "assistant",
        "content": content,
        "stop_reason": response.stop_reason,
        "stop_sequence": None,
        "usage": counts,
    }


def _stream_anthropic(body: Json, whole: bool) -> Iterator[Json]:
    ending = {name: value for name, value in body.items() if name.startswith("stop_")}
    early = {"content": [], "usage": body["usage"] | {"output_tokens": 0}} | dict.fromkeys(ending)
    yield {"type": "message_start", "message": body | early}
    for index, block in enumerate(body["content"]):
        empty, deltas = _split_block(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    if whole:
        yield {"type": "message_delta", "delta": ending, "usage": body["usage"]}
        yield {"type": "message_stop"}


def _split_block(block: Json) -> tuple[Json, list[Json]]:
    """Return the fields that a block's first event leaves empty, and the deltas that fill them."""
    match block:
        case {"type": "text", "text": text}:
            cited = [
                {"type": "citations_delta", "citation": c} for c in block.get("citations") or ()
            ]
            empty: Json = {"text": ""} | ({"citations": []} if cited else {})
            return empty, [*cited, {"type": "text_delta", "text": text}]
        case {"type": "thinking", "thinking": text}:
            signed = {"type": "signature_delta", "signature": block.get("signature") or ""}
            deltas = [{"type": "thinking_delta", "thinking": text}, signed]
            return {"thinking": "", "signature": ""}, deltas
        case {"type": "tool_use" | "server_tool_use" | "mcp_tool_use", "input": given}:
            text = codec.encode(given).decode()
            return {"input": {}}, [{"type": "input_json_delta", "partial_json": text}]
        case {"type": "compaction"}:
            return {"content": None}, [block | {"type": "compaction_delta"}]
    return {}, []


# Chat Completions


def _write_chat(response: Response, usage: ProviderUsage) -> Json:
    messages = response.messages
    if len(messages) != 1:
        blocks = tuple(block for message in messages for block in message.blocks)
        messages = [Message("assistant", blocks, "openai")]
    message = WRITERS["openai"](messages)[0]
    if type(message.get("content")) is list and all("text" in p for p in message["content"]):
        message["content"] = "\n\n".join(part["text"] for part in message["content"])
    prompt = usage.input + usage.cache_read + usage.cache_write
    stop = "stop" if response.stop_reason == "refusal" else response.stop_reason
    return {
        "object": "chat.completion",
        "created": int(time.time()),
        "choices": [{"index": 0, "message": message, "finish_reason": stop}],
        "usage": {
            "prompt_tokens": prompt,
            "prompt_tokens_details": _describe_cache(usage),
            "completion_tokens": usage.output,
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
            "total_tokens": prompt + usage.output,
        },
    }


def _describe_cache(usage: ProviderUsage) -> Json:
    return {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write}


def _stream_chat(body: Json, whole: bool) -> Iterator[Json]:
    choice = body["choices"][0]
    message = choice["message"]
    chunk = omit_keys(body, "usage") | {"object": "chat.completion.chunk"}
    deltas = [{"role": "assistant"}]
    deltas += [{k: v} for k, v in omit_keys(message, "role", "tool_calls").items() if v]
    calls = enumerate(message.get("tool_calls") or ())
    for delta in (*deltas, *({"tool_calls": [call | {"index": n}]} for n, call in calls)):
        yield chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    if whole:
        # The usage comes with a choice, as a client that did not ask for it expects one.
        last = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
        yield chunk | {"choices": [last], "usage": body.get("usage")}


# Responses


def _write_responses(response: Response, usage: ProviderUsage) -> Json:
    stop, prompt = response.stop_reason, usage.input + usage.cache_read + usage.cache_write
    return {
        "object": "response",
        "created_at": int(time.time()),
        "status": stop if stop in _RESPONSES_STATUSES else "completed",
        "output": WRITERS["responses"](response.messages),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": prompt,
            "input_tokens_details": _describe_cache(usage),
            "output_tokens": usage.output,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning},
            "total_tokens": prompt + usage.output,
        },
    }


def _stream_responses(body: Json, whole: bool) -> Iterator[Json]:
    early: Json = body | {"status": "in_progress", "output": [], "usage": None}
    yield {"type": "response.created", "response": early}
    yield {"type": "response.in_progress", "response": early}
    for index, item in enumerate(body["output"]):
        place = {"output_index": index, "item_id": item.get("id", "")}
        empty, events = _split_item(item)
        yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
        yield from (event | place for event in events)
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    if whole:
        status = body.get("status") or "completed"
        ending = status if status in ("completed", "incomplete") else "failed"
        yield {"type": f"response.{ending}", "response": body}


def _split_item(item: Json) -> tuple[Json, list[Json]]:
    """Return the fields that an item's first event leaves empty, and the events that fill them."""
    match item:
        case {"type": "message", "content": list(parts)}:
            texts = (_stream_text(p, "content_part", "output_text") for p in parts)
            return {"content": []}, _number(texts, "content_index")
        case {"type": "reasoning", "summary": list(parts)}:
            names = ("reasoning_summary_part", "reasoning_summary_text")
            return {"summary": []}, _number(
                (_stream_text(p, *names) for p in parts), "summary_index"
            )
        case {"type": "function_call", "arguments": text}:
            name = "response.function_call_arguments"
            done = {"type": f"{name}.done", "arguments": text, "name": item.get("name")}
            return {"arguments": ""}, [{"type": f"{name}.delta", "delta": text}, done]
        case {"type": "custom_tool_call", "input": text}:
            name = "response.custom_tool_call_input"
            done = {"type": f"{name}.done", "input": text}
            return {"input": ""}, [{"type": f"{name}.delta", "delta": text}, done]
    return {}, []


def _number(parts: Iterator[Iterator[Json]], name: str) -> list[Json]:
    return [event | {name: index} for index, events in enumerate(parts) for event in events]


def _stream_text(part: Json, part_name: str, text_name: str) -> Iterator[Json]:
    field, text_name = ("refusal", "refusal") if "refusal" in part else ("text", text_name)
    more: Json = {"logprobs": []} if text_name == "output_text" else {}
    text = part.get(field, "")
    yield {"type": f"response.{part_name}.added", "part": part | {field: ""}}
    yield {"type": f"response.{text_name}.delta", "delta": text} | more
    yield {"type": f"response.{text_name}.done", field: text} | more
    yield {"type": f"response.{part_name}.done", "part": part}
