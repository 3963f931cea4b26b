"""The output of `claude -p --output-format stream-json`, recast as the records of a session's log.

A stream is one run of a session. It is a list rather than a tree, and it lacks the prompt and all
that Claude Code adds to a request.
"""

import re
from typing import Any

from evs.agents.readers.files import JsonRecord

PREVIOUS = "(the record before)"
"""As a parent: no record has this id, so the end of the context is meant."""

_STATUS_TYPES = frozenset({
    "active_goal", "auth_status", "control_cancel_request", "control_request", "control_response",
    "keep_alive", "prompt_suggestion", "rate_limit_event", "result", "stream_event",
    "tool_progress", "tool_use_summary",
})  # fmt: skip


def is_streamed(record: JsonRecord) -> bool:
    return {"session_id", "uuid"} <= record.keys() and "sessionId" not in record


def opens_stream(record: JsonRecord) -> bool:
    return is_streamed(record) and (
        record.get("subtype") == "init" or {"message", "parent_tool_use_id"} <= record.keys()
    )


class StreamConverter:
    def __init__(self) -> None:
        self._agents: dict[str, str] = {}
        """Each subagent's id, by the call that started it."""
        self._awaits_summary = self._cleared = False

    def convert(self, streamed: JsonRecord) -> JsonRecord | None:
        """Return the log's form of a message, or None if it only reports on the run."""
        kind = streamed.get("type")
        if kind in _STATUS_TYPES or kind == "conversation_reset":
            self._cleared |= kind == "conversation_reset"
            return None
        record = streamed | {
            "parentUuid": None if self._cleared else PREVIOUS,
            "sessionId": streamed.get("session_id"),
            "version": streamed.get("claude_code_version"),
            "isMeta": streamed.get("isSynthetic"),
            "isApiErrorMessage": "error" in streamed,
            "requestId": streamed.get("request_id"),
            "retractedMessageUuids": streamed.get("supersedes")
            or streamed.get("retracted_message_uuids"),
            "toolUseResult": self._convert_result(streamed),
        }
        if call := streamed.get("parent_tool_use_id"):
            agent = self._agents.setdefault(call, streamed.get("agent_id") or call)
            data = {"type": "agent_progress", "agentId": agent, "message": record}
            envelope = {name: record[name] for name in ("uuid", "parentUuid", "sessionId")}
            return envelope | {"type": "progress", "parentToolUseID": call, "data": data}
        if streamed.get("subtype") == "compact_boundary":
            record["compactMetadata"] = _to_camel_case(streamed.get("compact_metadata"))
            self._awaits_summary = True
        elif kind in ("user", "assistant"):
            record["isCompactSummary"] = self._awaits_summary and streamed.get("isSynthetic")
            self._awaits_summary = self._cleared = False
        return record

    def _convert_result(self, streamed: JsonRecord) -> Any:
        """A subagent keeps the id under which its messages came."""
        result: Any = streamed.get("tool_use_result")
        match streamed:
            case {
                "message": {"content": [{"tool_use_id": call}]},
                "tool_use_result": {"agentId": _},
            }:
                return result | {"agentId": self._agents.setdefault(call, result["agentId"])}
        return result


def _to_camel_case(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {
        re.sub("_(.)", lambda found: found[1].upper(), name): _to_camel_case(item)
        for name, item in value.items()
    }
