"""What a provider would refuse in a request body, and where.

This reads the raw JSON and shares no logic with the renderer, so each can check the other.
"""

import re
from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from evs.providers.formats import Format, Json

_NAME = re.compile(r"[A-Za-z0-9_-]+")
_SURROGATE = re.compile("[\ud800-\udfff]")
_OPENAI_PARTS = ("image_url", "input_text", "output_text", "input_image", "input_file", "file")
_AFTER_REASONING = ("_call", "_request", "_tools", "_reference", "reasoning", "program")
_CHAT_PARTS = {
    "user": ("text", "image_url", "input_audio", "file"),
    "assistant": ("text", "refusal"),
}


class LintProblem(Struct, frozen=True):
    where: str
    """A path into the body, such as `messages[3].content[0]`."""
    rule: str
    message: str
    severity: Literal["error", "warning"] = "error"
    """A warning is refused only by some models, or may be repaired by the caller's SDK call."""


Problems = Iterator[LintProblem]


def lint(body: Json, fmt: Format) -> list[LintProblem]:
    field = "input" if fmt == "responses" else "messages"
    check = {"anthropic": _check_anthropic, "openai": _check_chat, "responses": _check_responses}[
        fmt
    ]
    problems = [
        LintProblem(name, "missing-field", f"`{name}` is required", "warning")
        for name in (("model", "max_tokens") if fmt == "anthropic" else ("model",))
        if name not in body
    ]
    items = body.get(field)
    stored = fmt == "responses" and any(map(body.get, ("previous_response_id", "conversation")))
    if not items and not stored and not body.get("prompt"):
        problems.append(LintProblem(field, "no-messages", "there is nothing to send"))
    elif items and not (fmt == "responses" and type(items) is str):
        problems += list(check(list(_iter_objects(items, field, problems)), body, problems))
    problems += _check_tools(list(_iter_objects(body.get("tools") or [], "tools", problems)), fmt)
    problems += _check_surrogates(body)
    return sorted(problems, key=lambda p: [int(n) for n in re.findall(r"\d+", p.where)])


def _iter_objects(
    value: Any, where: str, problems: list[LintProblem]
) -> Iterator[tuple[str, Json]]:
    if type(value) is not list:
        problems.append(LintProblem(where, "wrong-type", "this must be a list"))
        return
    for index, item in enumerate(value):
        if type(item) is dict:
            yield f"{where}[{index}]", item
        else:
            problems.append(
                LintProblem(f"{where}[{index}]", "wrong-type", "this must be an object")
            )


def _list_parts(
    holder: Json, field: str, where: str, problems: list[LintProblem]
) -> list[tuple[str, Json]]:
    value, where = holder.get(field), f"{where}.{field}".lstrip(".")
    if type(value) is str:
        return [(where, {"type": "text", "text": value})]
    return [] if value is None else list(_iter_objects(value, where, problems))


def _check_strings(where: str, item: Json, *names: str) -> Problems:
    for name in names:
        if type(item.get(name)) is not str:
            yield LintProblem(where, "missing-field", f"`{name}` must be a string")


def _report_unanswered(owed: dict[str, str], rule: str) -> Problems:
    for call, where in owed.items():
        yield LintProblem(where, "unanswered-call", f"call {call} has no {rule}")
    owed.clear()


def _check_anthropic(
    messages: list[tuple[str, Json]], body: Json, found: list[LintProblem]
) -> Problems:
    owed: dict[str, str] = {}
    seen: set[str] = set()
    blocks = _list_parts(body, "system", "", found) if body.get("system") else []
    running: set[str] = set()
    role, results_over = None, False
    for where, message in messages:
        before, role = role, message.get("role")
        if before is None and role != "user":
            yield LintProblem(where, "first-role", "the first message must be the user's")
        elif role == "system":
            yield LintProblem(
                where, "role", "only the newest models take a system message", "warning"
            )
        if role not in ("user", "assistant", "system"):
            yield LintProblem(where, "role", f"there is no role {role!r}")
        if role != before and not (role == "user" and before == "assistant"):
            yield from _report_unanswered(owed, "tool_result in the very next user message")
        results_over = results_over and role == before
        parts = _list_parts(message, "content", where, found)
        if not parts and not (role == "system" and message.get("output_config")):
            yield LintProblem(where, "blank", "the message has no content")
        for at, block in parts:
            blocks.append((at, block))
            if block.get("type") == "tool_use":
                yield from _check_anthropic_call(at, block, role, seen)
                owed[str(block.get("id"))] = at
            elif block.get("type") == "tool_result":
                call = str(block.get("tool_use_id"))
                if role != "user" or (owed.pop(call, None) is None and call not in running):
                    yield LintProblem(
                        at, "orphan-result", f"the turn before has no open call {call}"
                    )
                elif results_over:
                    yield LintProblem(
                        at, "result-order", "results must come before any other content"
                    )
                (running.add if block.get("status") == "running" else running.discard)(call)
                yield from _check_anthropic_result(at, block, body)
                blocks += _list_parts(block, "content", at, found) if block.get("content") else []
            else:
                results_over = True
    yield from _report_unanswered(owed, "tool_result in the very next user message")
    if role == "assistant" and not _may_be_paused(*messages[-1]):
        yield LintProblem(
            messages[-1][0], "last-role", "the last message must not be the assistant's"
        )
    for at, block in blocks:
        yield from _check_anthropic_block(at, block)
    holders = [body, *(block for _, block in [*_list_parts(body, "tools", "", []), *blocks])]
    if (marks := sum(bool(holder.get("cache_control")) for holder in holders)) > 4:
        yield LintProblem("cache_control", "breakpoints", f"{marks} cache breakpoints; at most 4")


def _may_be_paused(where: str, message: Json) -> bool:
    """Whether the provider ran something in this reply, and so may have asked for it back."""
    kinds = [str(block.get("type")) for _, block in _list_parts(message, "content", where, [])]
    return any(kind.endswith(("_tool_use", "_tool_result", "compaction")) for kind in kinds)


def _check_anthropic_result(at: str, block: Json, body: Json) -> Problems:
    if block.get("is_error") or block.get("status") == "failed":
        if not block.get("content"):
            yield LintProblem(at, "blank", "an error result must have content")
        if any(part.get("type") != "text" for _, part in _list_parts(block, "content", at, [])):
            yield LintProblem(at, "error-content", "an error result may hold only text")
    if "status" in block and "is_error" in block:
        yield LintProblem(at, "result-status", "`status` and `is_error` cannot be sent together")
    if block.get("status") == "running" and not body.get("thread"):
        kinds = [str(tool.get("type")) for _, tool in _list_parts(body, "tools", "", [])]
        if not any(kind.startswith("wait_") for kind in kinds):
            yield LintProblem(at, "result-status", "a running result needs the `wait` tool")


def _check_anthropic_call(at: str, block: Json, role: object, seen: set[str]) -> Problems:
    yield from _check_strings(at, block, "id", "name")
    call = str(block.get("id"))
    if role != "assistant":
        yield LintProblem(at, "role", "only the assistant calls tools")
    if not _NAME.fullmatch(call) or len(call) > 64:
        yield LintProblem(at, "bad-id", f"id {call!r} must be 1 to 64 letters, digits, _ or -")
    if call in seen:
        yield LintProblem(at, "repeated-id", f"id {call} is used by an earlier call")
    if type(block.get("input")) is not dict:
        yield LintProblem(at, "wrong-type", "`input` must be an object")
    seen.add(call)


def _check_anthropic_block(at: str, block: Json) -> Problems:
    kind = block.get("type")
    yield from _check_strings(at, block, "type", *(["text"] if kind == "text" else []))
    if kind == "text" and not str(block.get("text")).strip():
        yield LintProblem(at, "blank", "text must not be empty or only whitespace")
    if kind == "thinking" and not block.get("signature"):
        yield LintProblem(at, "unsigned-thinking", "thinking must have the signature it came with")
    if kind in ("thinking", "redacted_thinking") and block.get("cache_control"):
        yield LintProblem(at, "breakpoints", "thinking cannot hold a cache breakpoint")
    if kind in _OPENAI_PARTS:
        yield LintProblem(at, "foreign-part", f"{kind} is a part of OpenAI's formats")


def _check_chat(messages: list[tuple[str, Json]], body: Json, found: list[LintProblem]) -> Problems:
    owed: dict[str, str] = {}
    for where, message in messages:
        role = str(message.get("role"))
        if role not in ("system", "developer", "user", "assistant", "tool", "function"):
            yield LintProblem(where, "role", f"there is no role {message.get('role')!r}")
        if role != "tool":
            yield from _report_unanswered(owed, "tool message directly after it")
        elif owed.pop(call := str(message.get("tool_call_id")), None) is None:
            yield LintProblem(where, "orphan-result", f"the message before has no open call {call}")
        parts = _list_parts(message, "content", where, found)
        others = ("tool_calls", "function_call", "refusal", "audio")
        if not parts and not any(map(message.get, others)):
            yield LintProblem(where, "blank", "the message has no content")
        for at, part in parts:
            if part.get("type") not in _CHAT_PARTS.get(role, ("text",)):
                yield LintProblem(
                    at, "foreign-part", f"a {role} message holds no {part.get('type')}"
                )
        if message.get("tool_calls") == []:
            yield LintProblem(f"{where}.tool_calls", "blank", "an empty list must be left out")
        for at, made in _list_parts(message, "tool_calls", where, found):
            call = str(made.get("id"))
            yield from _check_strings(at, made, "id")
            if not 0 < len(call) <= 40:
                yield LintProblem(at, "bad-id", f"id {call!r} must have 1 to 40 characters")
            if call in owed:
                yield LintProblem(at, "repeated-id", f"id {call} is used twice in one message")
            if "custom" not in made:
                function = made["function"] if type(made.get("function")) is dict else {}
                yield from _check_strings(f"{at}.function", function, "name", "arguments")
            owed[call] = at
    yield from _report_unanswered(owed, "tool message directly after it")


def _check_responses(
    items: list[tuple[str, Json]], body: Json, found: list[LintProblem]
) -> Problems:
    owed: dict[str, str] = {}
    running: set[str] = set()
    stored = body.get("previous_response_id") or body.get("conversation")
    for index, (where, item) in enumerate(items):
        kind, call = str(item.get("type", "message")), str(item.get("call_id"))
        if kind == "function_call":
            yield from _check_strings(where, item, "call_id", "name", "arguments")
        elif kind == "local_shell_call_output" and "call_id" not in item:
            owed.pop(str(item.get("id")), None)
        if kind.startswith("program") or ("id" in item and item.keys() <= {"id", "type"}):
            continue
        if kind == "compaction_trigger" and index + 1 < len(items):
            yield LintProblem(where, "item-order", "a compaction_trigger must be the last item")
        elif kind == "message":
            yield from _check_responses_message(where, item, found)
        elif kind == "reasoning":
            after = items[index + 1][1] if index + 1 < len(items) else {}
            follows = str(after.get("type")).endswith(_AFTER_REASONING)
            if not follows and after.get("role") != "assistant":
                yield LintProblem(
                    where, "lone-reasoning", "the item that followed it must be sent too"
                )
        elif item.get("call_id") is None:
            continue
        elif kind.endswith("_call"):
            if not 0 < len(call) <= 64:
                yield LintProblem(where, "bad-id", f"id {call!r} must have 1 to 64 characters")
            if call in owed:
                yield LintProblem(where, "repeated-id", f"id {call} is used by an open call")
            if item.get("async") is True:
                running.add(call)
            else:
                owed[call] = where
        elif call in running:
            running.remove(call)
        elif owed.pop(call, None) is None and not stored:
            yield LintProblem(where, "orphan-result", f"no call {call} comes before it")
    yield from _report_unanswered(owed, "output")


def _check_responses_message(where: str, item: Json, found: list[LintProblem]) -> Problems:
    role = item.get("role")
    if role not in ("system", "developer", "user", "assistant"):
        yield LintProblem(where, "role", f"there is no role {role!r}")
    if item.get("content") is None:
        yield LintProblem(where, "blank", "the message has no content")
    allowed = ("output_text", "refusal") if role == "assistant" else ("input_",)
    for at, part in (
        [] if type(item.get("content")) is str else _list_parts(item, "content", where, found)
    ):
        if not str(part.get("type")).startswith(allowed):
            yield LintProblem(at, "foreign-part", f"a {role} message holds no {part.get('type')}")


def _check_tools(tools: list[tuple[str, Json]], fmt: Format) -> Problems:
    names = set()
    longest = 128 if fmt == "anthropic" else 64
    for where, tool in tools:
        nested = tool.get("function", tool.get("custom"))
        if fmt == "anthropic":
            wrong = tool.get("type") in (None, "custom", "function") and "input_schema" not in tool
        else:
            wrong = "type" not in tool or (type(nested) is dict) != (fmt == "openai")
        if wrong:
            yield LintProblem(where, "tool-form", f"the definition is not in the {fmt} form")
        schema = tool.get("input_schema")
        if type(schema) is dict and (used := sorted(schema.keys() & {"allOf", "anyOf", "oneOf"})):
            yield LintProblem(where, "tool-schema", f"`{used[0]}` cannot be at the schema's root")
        name = (nested if type(nested) is dict else tool).get("name")
        if name is None:
            continue
        if not _NAME.fullmatch(name := str(name)) or len(name) > longest:
            yield LintProblem(
                where, "bad-name", f"{name!r} must be 1 to {longest} letters, digits, _ or -"
            )
        if name in names:
            yield LintProblem(where, "repeated-name", f"an earlier tool is also named {name}")
        names.add(name)


def _check_surrogates(body: Json) -> Problems:
    waiting: list[tuple[str, Any]] = list(body.items())
    while waiting:
        where, value = waiting.pop()
        if type(value) is dict:
            waiting += [(f"{where}.{key}", item) for key, item in value.items()]
        elif type(value) is list:
            waiting += [(f"{where}[{index}]", item) for index, item in enumerate(value)]
        elif type(value) is str and (half := _SURROGATE.search(value)):
            detail = f"character {half.start()} is half of a surrogate pair"
            yield LintProblem(where, "lone-surrogate", detail)
