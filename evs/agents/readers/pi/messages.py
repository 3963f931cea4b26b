"""pi's messages, worded as it sends them."""

from dataclasses import dataclass, field
from typing import Any

from evs.agents.readers.fields import cost, count, mapping, optional_text, sequence, string
from evs.agents.readers.files import JsonRecord
from evs.eventstore import codec
from evs.eventstore import messages as m
from evs.eventstore.bodies import Epoch, ToolSpec
from evs.eventstore.events import UsageReported
from evs.providers import responses
from evs.providers.formats import CONTENT, FIELD

FORMATS = {
    "anthropic-messages": "anthropic",
    "openai-completions": "openai",
    "openai-responses": "responses",
    "openai-codex-responses": "responses",
    "azure-openai-responses": "responses",
}
UNANSWERED = "No result provided"
COMPACTION_WRAPPER = (
    "The conversation history before this point was compacted into the following summary:\n\n"
    "<summary>\n{}\n</summary>"
)
BRANCH_WRAPPER = (
    "The following is a summary of a branch that this conversation came back from:\n\n"
    "<summary>\n{}</summary>"
)

_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")


@dataclass(frozen=True)
class SystemPrompt:
    """What the system messages so far add up to."""

    texts: tuple[str, ...] = ()
    sections: dict[str, str] = field(default_factory=dict)
    tools: dict[str, ToolSpec] = field(default_factory=dict)

    def patch(self, message: JsonRecord) -> "SystemPrompt":
        text = m.Message("system", read_parts(message.get("content"))).text
        sections = self.sections | mapping(message.get("sections"))
        removed = {tool["name"] for tool in sequence(message.get("toolsRemoved"))}
        tools = {name: tool for name, tool in self.tools.items() if name not in removed}
        for tool in sequence(message.get("toolsAdded")):
            name, schema = string(tool["name"]), mapping(tool.get("parameters"))
            tools[name] = ToolSpec(name, string(tool.get("description")), schema or None)
        kept = {name: string(value) for name, value in sections.items() if value is not None}
        return SystemPrompt((*self.texts, text), kept, tools)

    def to_epoch(self) -> Epoch:
        text = "\n\n".join(filter(None, (*self.texts, *self.sections.values())))
        return Epoch((text,) if text else (), tuple(self.tools.values()))


def read_parts(content: Any) -> tuple[m.Part, ...]:
    if isinstance(content, str):
        return (m.Text(content),)
    return tuple(map(_read_part, sequence(content)))


def _read_part(block: JsonRecord) -> m.Part:
    if block["type"] == "text":
        return m.Text(string(block["text"]))
    if block["type"] == "image":
        return m.Image(optional_text(block.get("mimeType")), string(block["data"]))
    return m.Opaque(str(block["type"]), block)


def read_reply(content: Any, api: str | None) -> m.Message:
    wire = FORMATS.get(api or "")
    given = [{"type": "text", "text": content}] if isinstance(content, str) else sequence(content)
    blocks = tuple(_read_block(block, wire) for block in given)
    texts = [block for block in given if block["type"] == "text"]
    extra = _read_text_id(texts[0]) if wire == "responses" and len(texts) == 1 else None
    return m.Message("assistant", blocks, wire or api, extra)


def _read_text_id(block: JsonRecord) -> m.Extra:
    """Responses takes reasoning back only with the id of the item that followed it."""
    if not (signature := optional_text(block.get("textSignature"))):
        return None
    said = codec.loads(signature) if signature.startswith("{") else {"id": signature}
    named = {name: string(said[name]) for name in ("id", "phase") if said.get(name)}
    return {"type": "message", "status": "completed", CONTENT: "list"} | named


def _read_block(block: JsonRecord, wire: str | None) -> m.Block:
    if block["type"] == "toolCall":
        call, item = split_call_id(block["id"], wire)
        extra = {"id": item} if item.startswith("fc_") else None
        return m.ToolCall(call, string(block["name"]), block.get("arguments"), extra)
    if block["type"] != "thinking":
        return _read_part(block)
    text, signature = string(block["thinking"]), optional_text(block.get("thinkingSignature"))
    if block.get("redacted") and signature:
        return m.Thinking("", signature, {"type": "redacted_thinking"})
    if wire == "openai" and signature in _REASONING_FIELDS:
        return m.Thinking(text, extra={FIELD: signature})
    if wire == "responses" and signature and signature.startswith('{"'):
        item = codec.loads(signature)
        if item.get("type") == "reasoning" and "summary" in item:
            return responses.read_item(item)[0].blocks[0]
    return m.Thinking(text, signature)


def split_call_id(logged: object, wire: str | None) -> tuple[str, str]:
    """Return a call's id and, in Responses, its item's, which pi logs as one."""
    call, _, item = string(logged).partition("|")
    return (call, item) if wire == "responses" else (string(logged), "")


def move_pictures_out(parts: tuple[m.Part, ...]) -> tuple[tuple[m.Part, ...], tuple[m.Image, ...]]:
    """Return a result's content for Chat Completions, and the pictures that follow the results."""
    pictures = tuple(part for part in parts if isinstance(part, m.Image))
    text = "\n".join(part.text for part in parts if isinstance(part, m.Text))
    if not text.strip():
        text = "(see attached image)" if pictures else "(no tool output)"
    return (m.Text(text),), pictures


def drop_reasoning(reply: m.Message) -> m.Message:
    return m.Message("assistant", tuple(b for b in reply.blocks if type(b) is not m.Thinking))


def parse_usage(usage: JsonRecord) -> UsageReported:
    uncached, read, written, output, reasoning, hourly = (
        count(usage.get(name))
        for name in ("input", "cacheRead", "cacheWrite", "output", "reasoning", "cacheWrite1h")
    )
    total = cost(mapping(usage.get("cost")).get("total"))
    return UsageReported(0, uncached, read, written, output, reasoning, hourly, total)


def describe_shell_run(run: JsonRecord) -> str:
    """A command that the user ran, laid out as pi sends it."""
    output = f"```\n{run['output']}\n```" if run.get("output") else "(no output)"
    parts = [f"Ran `{run['command']}`\n{output}"]
    if run.get("cancelled"):
        parts.append("(command cancelled)")
    elif run.get("exitCode"):
        parts.append(f"Command exited with code {run['exitCode']}")
    if run.get("truncated") and run.get("fullOutputPath"):
        parts.append(f"[Output truncated. Full output: {run['fullOutputPath']}]")
    return "\n\n".join(parts)
