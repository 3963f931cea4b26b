"""What a provider would refuse in a request body. It shares no code with evs, on purpose."""

import json
import re


def problems(body, fmt):
    """Every broken rule, in words. An empty list means that the body is accepted."""
    found = list({"anthropic": _anthropic, "openai": _chat, "responses": _responses}[fmt](body))
    try:
        json.dumps(body, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        found.append("a lone surrogate")
    names = [t.get("function", t).get("name") for t in body.get("tools") or []]
    names = [name for name in names if name is not None]
    if len(set(names)) < len(names):
        found.append("two tools share a name")
    found += [f"bad tool name {n!r}" for n in names if not re.fullmatch(r"[\w-]{1,128}", n, re.A)]
    return found


def blocks_of(message):
    content = message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _anthropic(body):
    messages = [m for m in body["messages"] if m["role"] != "system"]
    summarised = any(b["type"] == "compaction" for m in messages[:1] for b in blocks_of(m))
    if not messages or not (body["messages"][0]["role"] == "user" or summarised):
        yield "does not start with a user message"
    if messages and messages[-1]["role"] != "user":
        yield "ends with an assistant message"
    for message, following in zip(body["messages"], body["messages"][1:], strict=False):
        if message["role"] == "system" and message.get("content") and following["role"] == "user":
            yield "a system message inside the user's turn"
    turns = []
    for message in messages:
        if message["role"] not in ("user", "assistant"):
            yield f"role {message['role']}"
        if set(message) != {"role", "content"}:
            yield f"unknown fields in a message: {sorted(message)}"
        if not message.get("content"):
            yield "an empty message"
        if turns and turns[-1][0] == message["role"]:
            turns[-1][1].extend(blocks_of(message))
        else:
            turns.append((message["role"], list(blocks_of(message))))
    seen, owed = set(), []
    for role, blocks in turns:
        results = [b["tool_use_id"] for b in blocks if b["type"] == "tool_result"]
        if sorted(results) != sorted(owed):
            yield f"calls {owed} are followed by results {results}"
        if any(b["type"] != "tool_result" for b in blocks[: len(results)]):
            yield "something comes before a tool result"
        if blocks and blocks[-1]["type"] in ("thinking", "redacted_thinking"):
            yield "a turn ends with thinking"
        owed = [b["id"] for b in blocks if b["type"] == "tool_use"]
        for call in owed:
            if role != "assistant" or call in seen or not re.fullmatch(r"[\w-]{1,64}", call, re.A):
                yield f"bad, misplaced or repeated id {call!r}"
            seen.add(call)
        for block in blocks:
            yield from _anthropic_block(block)
    if owed:
        yield f"calls {owed} are never answered"
    system = blocks_of({"content": body.get("system") or None})
    for block in system:
        yield from _anthropic_block(block)
    everything = [body, *system, *body.get("tools", []), *(b for _, turn in turns for b in turn)]
    if sum(1 for part in everything if part.get("cache_control")) > 4:
        yield "more than four cache breakpoints"


def _anthropic_block(block):
    kind = block["type"]
    if any(key.startswith("$") for key in block):
        yield f"unknown fields in a block: {sorted(block)}"
    if kind in ("input_text", "output_text", "image_url", "input_image", "reasoning"):
        yield f"another provider's block: {kind}"
    if kind == "text" and not block["text"].strip():
        yield "blank text"
    if kind == "thinking" and (not block.get("signature") or "cache_control" in block):
        yield "thinking that is unsigned or has a breakpoint"
    if kind == "tool_use" and not isinstance(block["input"], dict):
        yield "a call's input is no object"
    if kind == "tool_result":
        if block.get("is_error") and not block.get("content"):
            yield "an empty error result"
        if isinstance(block.get("content"), list):
            for inner in block["content"]:
                yield from _anthropic_block(inner)


def _chat(body):
    if not body["messages"]:
        yield "no messages"
    owed = []
    for message in body["messages"]:
        role, calls = message["role"], message.get("tool_calls")
        allowed = {
            "user": ("text", "image_url", "file", "input_audio"),
            "assistant": ("text", "refusal"),
        }
        if any(part["type"] not in allowed.get(role, ("text",)) for part in blocks_of(message)):
            yield f"a part that a {role} message cannot hold"
        if message.get("content") in (None, []) and not calls and not message.get("refusal"):
            yield f"a {role} message without content"
        if any(key.startswith("$") for key in message):
            yield f"unknown fields in a message: {sorted(message)}"
        if role == "tool":
            if message["tool_call_id"] in owed:
                owed.remove(message["tool_call_id"])
            else:
                yield f"result {message['tool_call_id']} has no call"
            continue
        if owed:
            yield f"calls {owed} are not answered directly"
        owed = [call["id"] for call in calls or []]
        if calls == [] or len(set(owed)) < len(owed) or any(not 0 < len(i) <= 40 for i in owed):
            yield f"bad call ids {owed}"
        if any(
            "function" in c and type(c["function"]["arguments"]) is not str for c in calls or []
        ):
            yield "arguments that are no string"
    if owed:
        yield f"calls {owed} are never answered"


def _responses(body):
    items = body.get("input")
    if not items:
        yield "no input"
    if not isinstance(items, list):
        return
    owed, seen = {}, set()
    for item, following in zip(items, [*items[1:], {}], strict=False):
        kind = item.get("type", "message")
        if any(key.startswith("$") for key in item):
            yield f"unknown fields in an item: {sorted(item)}"
        if kind == "message":
            prefix = ("output_", "refusal") if item["role"] == "assistant" else ("input_",)
            parts = [] if isinstance(item["content"], str) else item["content"]
            if any(not part["type"].startswith(prefix) for part in parts):
                yield f"a part that a {item['role']} message cannot hold"
        elif kind == "reasoning":
            after = following.get("type", "")
            if following.get("role") != "assistant" and not after.endswith(("_call", "reasoning")):
                yield "reasoning without the item that followed it"
        elif kind.endswith("_call") and item.get("call_id") is not None:
            if item["call_id"] in seen or not 0 < len(item["call_id"]) <= 64:
                yield f"bad or repeated id {item['call_id']!r}"
            if kind == "function_call" and type(item["arguments"]) is not str:
                yield "arguments that are no string"
            seen.add(item["call_id"])
            owed[item["call_id"]] = kind.removesuffix("_call")
        elif kind.endswith("_output") and not body.get("previous_response_id"):
            called = owed.pop(item["call_id"], None)
            if called is None or not kind.startswith(called):
                yield f"output {item['call_id']} has no call of its type"
    if owed:
        yield f"calls {list(owed)} are never answered"
