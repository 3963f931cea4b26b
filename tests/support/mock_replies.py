"""The mock model's replies in each API's form, whole and as the events of a stream."""

import json

OUTPUT_TOKENS = 20


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def anthropic_reply(request, reply, prompt_tokens, signature):
    content = [{"type": "compaction", "content": reply.compaction}] if reply.compaction else []
    if reply.thinking:
        content.append({"type": "thinking", "thinking": reply.thinking, "signature": signature})
    if reply.text:
        content.append({"type": "text", "text": reply.text})
    content += [
        {"type": "tool_use", "id": f"toolu_{request.number}_{n}", "name": name, "input": arguments}
        for n, (name, arguments) in enumerate(reply.calls)
    ]
    return {
        "id": f"msg_{request.number}",
        "type": "message",
        "role": "assistant",
        "model": request.body.get("model", "mock"),
        "content": content,
        "stop_reason": "max_tokens" if reply.cut_off else "tool_use" if reply.calls else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": prompt_tokens, "output_tokens": OUTPUT_TOKENS},
    }


def anthropic_events(response):
    early = {"content": [], "stop_reason": None, "usage": response["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": response | early}
    for index, block in enumerate(response["content"]):
        if block["type"] == "tool_use":
            empty, pieces = {"input": {}}, halves(json.dumps(block["input"]))
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        elif block["type"] == "compaction":
            empty, deltas = {"content": None}, [block | {"type": "compaction_delta"}]
        else:
            kind = block["type"]
            empty = {kind: ""}
            deltas = [{"type": f"{kind}_delta", kind: piece} for piece in halves(block[kind])]
        if "signature" in block:
            empty["signature"] = ""
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": response["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": OUTPUT_TOKENS}}
    yield {"type": "message_stop"}


def chat_reply(request, reply, prompt_tokens, signature):
    message = {"role": "assistant", "content": reply.text or None, "refusal": None}
    if reply.thinking:
        message["reasoning_content"] = reply.thinking
    if reply.calls:
        message["tool_calls"] = [
            {
                "id": f"call_{request.number}_{n}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for n, (name, arguments) in enumerate(reply.calls)
        ]
    stop = "length" if reply.cut_off else "tool_calls" if reply.calls else "stop"
    return {
        "id": f"chatcmpl-{request.number}",
        "object": "chat.completion",
        "created": 1,
        "model": request.body.get("model", "mock"),
        "choices": [{"index": 0, "message": message, "finish_reason": stop}],
        "usage": {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": OUTPUT_TOKENS,
            "total_tokens": prompt_tokens + OUTPUT_TOKENS,
        },
    }


def chat_events(response):
    choice = response["choices"][0]
    message, deltas = choice["message"], [{"role": "assistant"}]
    for name in ("reasoning_content", "content"):
        deltas += [{name: piece} for piece in halves(message.get(name) or "") if piece]
    for index, call in enumerate(message.get("tool_calls", [])):
        first, second = halves(call["function"]["arguments"])
        opening = call | {"index": index, "function": call["function"] | {"arguments": first}}
        deltas.append({"tool_calls": [opening]})
        deltas.append({"tool_calls": [{"index": index, "function": {"arguments": second}}]})
    chunk = response | {"object": "chat.completion.chunk", "usage": None}
    for delta in deltas:
        yield chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    yield chunk | {"choices": [], "usage": response["usage"]}


def responses_reply(request, reply, prompt_tokens, signature):
    number, output = request.number, []
    if reply.compaction:
        item = {"type": "compaction", "id": f"cmp_{number}", "encrypted_content": reply.compaction}
        output.append(item)
    if reply.thinking:
        summary = [{"type": "summary_text", "text": reply.thinking}]
        output.append(
            {
                "type": "reasoning",
                "id": f"rs_{number}",
                "summary": summary,
                "encrypted_content": "e30=",
            }
        )
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        said = {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": content}
        output.append(said | {"status": "completed"})
    for n, (name, arguments) in enumerate(reply.calls):
        call = {"type": "function_call", "id": f"fc_{number}_{n}", "call_id": f"call_{number}_{n}"}
        output.append(
            call | {"name": name, "arguments": json.dumps(arguments), "status": "completed"}
        )
    return {
        "id": f"resp_{number}",
        "object": "response",
        "created_at": 1,
        "model": request.body.get("model", "mock"),
        "status": "incomplete" if reply.cut_off else "completed",
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": prompt_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": OUTPUT_TOKENS,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": prompt_tokens + OUTPUT_TOKENS,
        },
    }


def responses_events(response):
    for number, event in enumerate(_responses_events(response)):
        yield event | {"sequence_number": number}


def _responses_events(response):
    early = response | {"status": "in_progress", "output": [], "usage": None}
    yield {"type": "response.created", "response": early}
    for index, item in enumerate(response["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        empty = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(
            item["type"], {}
        )
        yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
        for part in item.get("content", []):
            at |= {"content_index": 0}
            yield {"type": "response.content_part.added", "part": part | {"text": ""}} | at
            for piece in halves(part["text"]):
                yield {"type": "response.output_text.delta", "delta": piece, "logprobs": []} | at
            yield {"type": "response.content_part.done", "part": part} | at
        for piece in halves(item["arguments"]) if "arguments" in item else ():
            yield {"type": "response.function_call_arguments.delta", "delta": piece} | at
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{response['status']}", "response": response}


FORMATS = {
    "anthropic": (anthropic_reply, anthropic_events),
    "openai": (chat_reply, chat_events),
    "responses": (responses_reply, responses_events),
}
