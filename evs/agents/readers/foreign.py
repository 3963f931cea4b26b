"""Agents that evs does not read, but whose logs look like those of one that it does."""

import re

from evs.agents.readers.base import Sample
from evs.agents.readers.files import JsonRecord

_QWEN_DOCUMENT = re.compile(rb'"type"\s*:\s*"qwen"')


def name_foreign_agent(sample: Sample) -> str | None:
    """Return the agent that wrote a log in the likeness of Claude Code's or Gemini CLI's."""
    if not sample.records:  # one document, which the sample cuts short
        return "Qwen Code" if _QWEN_DOCUMENT.search(sample.text) else None
    return next(filter(None, map(_name_writer, sample.records)), None)


def _name_writer(record: JsonRecord) -> str | None:
    match record:
        case {"parentUuid": _, "sessionId": str(session)} if session.startswith("session-"):
            return "iFlow CLI"
        case {"parentUuid": _, "message": {"parts": _}} | {"parentUuid": _, "systemPayload": _}:
            return "Qwen Code"
        case {"session_id": _, "qwen_code_version": _}:
            return "Qwen Code"
        case {"projectHash": _, "messages": list(messages)}:
            types = [each.get("type") for each in messages if isinstance(each, dict)]
            return "Qwen Code" if "qwen" in types else None
    return None
