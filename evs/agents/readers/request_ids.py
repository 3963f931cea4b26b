"""What agents say of a request in its headers and metadata: its thread, and why it was made."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from evs.agents.readers.fields import hash_values, optional_text
from evs.eventstore import codec
from evs.eventstore.events import Purpose
from evs.providers.formats import Json
from evs.providers.server_state import get_conversation

_CLAUDE_CODE_CLASSES: dict[str, Purpose] = {
    "main": "turn",
    "subagent": "turn",
    "workflow": "turn",
    "compaction": "summary",
    "auxiliary": "other",
}


@dataclass(frozen=True)
class RequestIds:
    """The ids are digests, so that no header's value is ever stored."""

    thread: str = ""
    parent: str = ""
    """The thread that started this one, if it is a subagent's."""
    shared: bool = False
    """Subagents may send this `thread` too."""
    purpose: Purpose | None = None


def parse_request_ids(headers: Mapping[str, Any], body: Json) -> RequestIds:
    """Return the ids in a request. Header names may be in any case."""
    given = (_parse_object(body.get("client_metadata")), headers)
    fields = {k.lower(): v for each in given for k, v in each.items() if optional_text(v)}
    if conversation := get_conversation(body):
        return RequestIds(_digest(conversation))
    return _parse_claude_code(fields, body) or _parse_codex(fields) or _parse_opencode(fields)


def _parse_claude_code(fields: dict[str, str], body: Json) -> RequestIds | None:
    user = optional_text(_parse_object(body.get("metadata")).get("user_id")) or ""
    session = fields.get("x-claude-code-session-id") or _parse_object(user).get("session_id")
    if not session and "_account_" in user:
        session = user.partition("_session_")[2]
    if not session:
        return None
    purpose = _CLAUDE_CODE_CLASSES.get(kind := fields.get("x-claude-code-request-class", ""))
    if agent := fields.get("x-claude-code-agent-id"):
        parent = _digest(fields.get("x-claude-code-parent-agent-id") or session)
        return RequestIds(_digest(agent), parent, purpose=purpose)
    # Older versions send no agent id, so its absence does not prove the main thread.
    return RequestIds(_digest(session), shared=kind != "main", purpose=purpose)


def _parse_codex(fields: dict[str, str]) -> RequestIds | None:
    turn = _parse_object(fields.get("x-codex-turn-metadata"))
    thread = fields.get("thread-id") or turn.get("thread_id")
    if not thread:
        return None
    parent = fields.get("x-codex-parent-thread-id") or turn.get("parent_thread_id")
    role, kind = fields.get("x-openai-subagent"), turn.get("request_kind")
    purpose: Purpose | None = None
    if kind == "compaction" or role == "compact":
        purpose = "summary"
    elif kind:
        purpose = "turn" if kind == "turn" else "other"
    return RequestIds(_digest(thread), _digest(parent or role), purpose=purpose)


def _parse_opencode(fields: dict[str, str]) -> RequestIds:
    thread = fields.get("x-opencode-session-id")
    if fields.get("user-agent", "").startswith("opencode"):
        # Other programs send these names too, with one value for all their threads.
        thread = thread or fields.get("x-session-affinity") or fields.get("x-opencode-session")
    parent = fields.get("x-opencode-parent-session-id") or fields.get("x-parent-session-id")
    return RequestIds(_digest(thread), _digest(thread and parent))


def _parse_object(value: Any) -> Json:
    if type(value) is str and value.startswith("{"):
        with suppress(ValueError):
            value = codec.loads(value)
    return value if type(value) is dict else {}


def _digest(value: object) -> str:
    return hash_values(value) if value else ""
