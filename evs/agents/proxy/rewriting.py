"""A client's request body with evs's changes, and all else as the client wrote it."""

from collections.abc import Collection

from msgspec.structs import replace

from evs.eventstore import codec
from evs.providers.anthropic import BREAKPOINTS_MAX, as_blocks, list_breakpoints, takes_breakpoint
from evs.providers.formats import Format, Json, omit_keys
from evs.providers.requests import ParsedRequest
from evs.providers.tools import list_tool_items, redact_credentials, render_tools
from evs.providers.verbatim import MESSAGES_FIELD
from evs.runtime.tools.registry import INSTRUCTIONS, TOOLS, FramePush


def add_frame_tools(body: Json, fmt: Format, names: Collection[str]) -> Json:
    """Return a body with these tools of evs's after the client's own.

    The instructions go into a description, so that the system text stays the agent's own.
    """
    specs = [
        replace(spec, description=f"{spec.description}\n\n{INSTRUCTIONS}")
        if spec.name == FramePush.NAME
        else spec
        for spec in TOOLS
        if spec.name in names
    ]
    if not specs:
        return body
    return body | {"tools": [*(body.get("tools") or ()), *render_tools(specs, fmt)]}


def replace_messages(body: Json, rendered: Json, sent: ParsedRequest) -> Json:
    """Return a body with a rendered request's messages, cached if the client's were."""
    field = MESSAGES_FIELD[sent.format]
    messages = rendered[field]
    if sent.format == "openai" and sent.epoch.system:
        messages = [body[field][0], *messages[bool(sent.epoch.system[0].strip()) :]]
    if sent.format != "anthropic":
        return body | {field: messages}
    marks = list_breakpoints({field: body[field]})
    if marks:
        taken = len(list_breakpoints(omit_keys(body, field))) + bool(body.get("cache_control"))
        messages = _mark_ends(messages, marks[-1]["cache_control"], BREAKPOINTS_MAX - taken)
    return body | {field: messages}


def restore_credentials(body: Json, original: Json) -> Json:
    """Return a body with the fields that were stored without their credentials, as they came."""
    kept = omit_keys(original, *MESSAGES_FIELD.values(), "tools")
    if own := original.get("tools"):
        kept["tools"] = [*own, *body["tools"][len(own) :]]
    if added := [tool for item in list_tool_items(original) for tool in item["tools"]]:
        whole = {codec.encode(redact_credentials(tool)): tool for tool in added}
        kept["input"] = codec.loads(codec.encode(body["input"]))
        for item in list_tool_items(kept):
            item["tools"] = [whole.get(codec.encode(tool), tool) for tool in item["tools"]]
    return body | kept


def _mark_ends(messages: list[Json], mark: Json, room: int) -> list[Json]:
    """Mark the end of this request and that of the one before, whose entry it is to find."""
    # Always as blocks, so that a message is spelt the same when a breakpoint has moved on.
    marked = [m | {"content": as_blocks(m["content"])} if m.get("content") else m for m in messages]
    replies = [n for n, message in enumerate(marked) if message["role"] == "assistant"]
    for end in [len(marked), *replies[-1:]][:room]:
        places = (
            (n, place)
            for n in reversed(range(end))
            for place, block in reversed(list(enumerate(marked[n].get("content") or ())))
            if takes_breakpoint(block) and not marked[n].get("clear_at")
        )
        if found := next(places, None):
            n, place = found
            blocks = list(marked[n]["content"])
            blocks[place] = blocks[place] | {"cache_control": mark}
            marked[n] = marked[n] | {"content": blocks}
    return marked
