"""Whose words a user-role record holds, and what an attachment put before the model."""

from collections.abc import Iterator
from typing import Any

from msgspec import structs

from evs.agents.readers.authorship import attribute_prompt, mark_user_text
from evs.agents.readers.claude_code import user_text
from evs.agents.readers.files import JsonRecord
from evs.eventstore.messages import Message, Origin

Blocks = list[dict[str, Any]]

# For versions that log an attachment's data without its wording: the fields that were sent.
_SENT_FIELDS = {
    "agent_listing_delta": ("addedLines",),
    "agent_mention": ("agentType",),
    "async_hook_response": ("response",),
    "auto_mode": (),
    "auto_mode_exit": (),
    "budget_usd": (),
    "compact_file_reference": ("filename",),
    "critical_system_reminder": ("content",),
    "date_change": ("newDate",),
    "deferred_tools_delta": ("addedLines",),
    "diagnostics": ("files",),
    "directory": ("path", "content"),
    "edited_text_file": ("filename", "snippet"),
    "file": ("content",),
    "hook_additional_context": ("content",),
    "hook_blocking_error": ("blockingError",),
    "hook_stopped_continuation": ("message",),
    "invoked_skills": ("skills",),
    "mcp_instructions_delta": ("addedBlocks",),
    "mcp_resource": ("uri", "content"),
    "nested_memory": ("content",),
    "opened_file_in_ide": ("filename",),
    "output_style": ("style",),
    "output_token_usage": (),
    "pdf_reference": ("filename",),
    "plan_file_reference": ("planFilePath", "planContent"),
    "plan_mode": ("planFilePath",),
    "plan_mode_exit": ("planFilePath",),
    "plan_mode_reentry": ("planFilePath",),
    "relevant_memories": ("memories",),
    "selected_lines_in_ide": ("filename", "content"),
    "session_context": ("context",),
    "skill_listing": ("content",),
    "task_reminder": ("content",),
    "task_status": ("description", "status", "deltaSummary"),
    "team_context": ("teamName", "agentName"),
    "teammate_mailbox": ("messages",),
    "todo_reminder": ("content",),
    "token_usage": (),
    "ultrathink_effort": ("level",),
    "verify_plan_reminder": (),
}
_NOT_SENT = frozenset({
    "already_read_file", "autocheckpointing", "background_task_status", "command_permissions",
    "compaction_reminder", "companion_intro", "context_efficiency", "deferred_tools_record",
    "dynamic_skill", "edited_image_file", "hook_cancelled", "hook_deferred_tool",
    "hook_error_during_execution", "hook_non_blocking_error", "hook_permission_decision",
    "hook_success", "hook_system_message", "max_turns_reached", "model_call", "prompt_snapshot",
    "structured_output", "task_progress", "todo", "ultramemory",
})  # fmt: skip
RESTORING = frozenset({"file", "compact_file_reference", "plan_file_reference", "invoked_skills"})
"""Attachments that give something back when they follow a compaction."""


def blocks_of(content: Any) -> Blocks:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if not isinstance(content, list):
        raise TypeError("content is neither text nor a list")
    return content


def text_of(content: Any) -> str:
    return "\n".join(b["text"] for b in blocks_of(content or []) if b.get("type") == "text")


def is_typed(record: JsonRecord) -> bool:
    """Whether nothing in a user record, or a queued prompt, says that a program made it."""
    source = record.get("origin")
    if isinstance(source, dict) and source.get("kind", "human") != "human":
        return False
    if record.get("rowSource") in ("harness", "hook"):
        return False
    return not record.get("isMeta") and record.get("commandMode", "prompt") == "prompt"


def split_by_origin(blocks: Blocks, typed: bool) -> Iterator[tuple[Origin, Blocks]]:
    """A user record's blocks in runs of one origin. Each tool result stands alone."""
    run: Blocks = []
    previous: Origin = "tool"
    for block in blocks:
        kind = block.get("type")
        origin: Origin = "tool" if kind == "tool_result" else "person" if typed else "harness"
        if origin == "person" and kind == "text" and _is_injected(block["text"]):
            origin = "harness"
        if run and (origin != previous or origin != "person"):
            yield previous, run
            run = []
        run.append(block)
        previous = origin
    if run:
        yield previous, run


def _is_injected(text: str) -> bool:
    return bool(text) and not user_text.extract_typed(text)


def mark_authorship(
    message: Message, origin: Origin, record: JsonRecord, tool: str = ""
) -> Message:
    """Return one run of a user record, with the user's part set apart where it is mixed."""
    if result := message.tool_result:
        return mark_user_text(message, user_text.find_in_result(result, tool, record))
    if origin == "person":
        feedback = user_text.find_plan_feedback(message.text, record)
        if feedback is not None:
            return structs.replace(message, user_text=tuple(feedback))
        return attribute_prompt(message, user_text.extract_typed)[0]
    # The model can call a slash command too, and a skill's or a hook's text can spell one.
    return (
        mark_user_text(message, user_text.find_wrapped(message.text))
        if is_typed(record)
        else message
    )


class PromptQueue:
    """Prompts typed while the agent works. Versions without attachments log them nowhere else."""

    def __init__(self) -> None:
        self._waiting: list[Blocks] = []
        self._sent: list[Blocks] = []

    def changed(self, record: JsonRecord) -> None:
        """A prompt that is removed went out in mid-turn; one that is dequeued gets a record."""
        operation, waiting = record.get("operation"), self._waiting
        if operation == "enqueue":
            blocks = blocks_of(record["content"]) if record.get("content") else []
            if user_text.is_task_notice(text_of(blocks)):
                waiting.append([])  # it is removed in its turn, like a prompt
            elif not _is_injected(text_of(blocks)):  # notifications leave it without a trace
                waiting.append(blocks)
        elif operation == "popAll":
            waiting.clear()
        elif waiting:
            blocks = waiting.pop(0)
            if operation == "remove":
                self._sent.append(blocks)

    def take_sent(self) -> list[Blocks]:
        sent, self._sent = self._sent, []
        return sent


def parse_attachment(record: JsonRecord) -> list[tuple[Origin, Blocks]] | None:
    """What an attachment sent: often nothing, and None if it is of an unknown type."""
    data = record["attachment"]
    kind = data["type"]
    if kind == "queued_command":
        # Its wrapper is left to the request records: the user wrote only the prompt.
        return list(split_by_origin(blocks_of(data["prompt"]), is_typed(data)))
    if "rendered" in record:
        return [("harness", [b]) for part in record["rendered"] for b in blocks_of(part["content"])]
    if kind == "hook_success" and data.get("hookEvent") in ("SessionStart", "UserPromptSubmit"):
        fields: tuple[str, ...] = ("content",)
    elif kind in _SENT_FIELDS:
        fields = _SENT_FIELDS[kind]
    else:
        return [] if kind in _NOT_SENT else None
    text = "\n".join(_strings([data.get(name) for name in fields]))
    return [("harness", blocks_of(text))] if text else []


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [item for name, item in value.items() if name not in ("type", "base64")]
    if isinstance(value, list):
        for item in value:
            yield from _strings(item)
    elif isinstance(value, str) and value:
        yield value
