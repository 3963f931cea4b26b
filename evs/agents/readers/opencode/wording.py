"""What OpenCode changes in its messages as it builds a request, and does not save.

A plugin sees the messages before these changes, so only an import makes them.
"""

from dataclasses import replace

from msgspec import structs

from evs.agents.readers.authorship import attribute_prompt, strip_elements
from evs.agents.readers.fields import mapping, string
from evs.agents.readers.files import JsonRecord
from evs.agents.readers.model_switch import join_texts
from evs.agents.readers.opencode.messages import V2_TYPE, OpenCodeMessage
from evs.agents.readers.opencode.user_text import MEDIA_CAPTION
from evs.eventstore.messages import Message, Opaque, Part, Text, Thinking
from evs.providers import chat
from evs.providers.formats import FIELD

PLAN_REMINDER = Message("user", (Opaque("plan mode reminder, whose text is not in the log"),))
BUILD_REMINDER = Message.of(
    "user",
    "<system-reminder>\nYour operational mode has changed from plan to build.\n"
    "You are no longer in read-only mode.\n"
    "You are permitted to make file changes, run shell commands, and utilize your arsenal of tools"
    " as needed.\n</system-reminder>\n",
)

_SAVED_REMINDER = "<system-reminder>\nPlan mode is active"
_OWN_APIS = ("anthropic", "openai", "azure", "amazon-bedrock", "google", "xai")
_METADATA_KEYS = {"anthropic", "openai", "bedrock", "google"}


def saves_reminders(parts: list[JsonRecord]) -> bool:
    """Whether a prompt shows the experimental plan mode, whose reminders are in the log."""
    return any(
        p.get("synthetic") and string(p.get("text")).startswith(_SAVED_REMINDER) for p in parts
    )


def uses_chat(info: JsonRecord, parts: list[JsonRecord]) -> bool:
    """Whether a reply came through Chat Completions. The log names the provider, not its API."""
    provider, model = string(info.get("providerID")), string(info.get("modelID"))
    if not provider or provider.startswith(_OWN_APIS):
        return False
    if provider == "opencode" and model.startswith(("claude", "gpt", "gemini")):
        return False
    return all(_METADATA_KEYS.isdisjoint(mapping(part.get("metadata"))) for part in parts)


def reword(
    info: JsonRecord, items: list[OpenCodeMessage], *, is_chat: bool
) -> list[OpenCodeMessage]:
    """Return a step's messages as they are sent."""
    if info.get(V2_TYPE) in ("system", "compaction", "user"):
        return [_reword_v2(item, info[V2_TYPE]) for item in items]
    if not is_chat:
        return items
    worded, media = [], list[Part]()
    for item in items:
        message = item.message
        if message.role == "assistant":
            blocks = tuple(
                Thinking(b.text, extra={FIELD: chat.REASONING_FIELDS[0]})
                if type(b) is Thinking
                else b
                for b in message.blocks
            )
            message = join_texts(Message("assistant", blocks, chat.PROVIDER))
        elif item.sent and (result := message.tool_result):
            media += [part for part in result.content if type(part) is not Text]
            texts = tuple(part for part in result.content if type(part) is Text)
            message = structs.replace(message, blocks=(structs.replace(result, content=texts),))
        worded.append(replace(item, message=message))
    if media:
        caption = () if V2_TYPE in info else (Text(MEDIA_CAPTION),)
        worded.append(OpenCodeMessage(Message("user", (*caption, *media)), "harness"))
    return worded


def _reword_v2(item: OpenCodeMessage, kind: str) -> OpenCodeMessage:
    if item.origin == "person":  # `opencode run --file` writes a text file into the prompt
        message, origin = attribute_prompt(item.message, lambda text: strip_elements(text, "file"))
        return replace(item, message=message, origin=origin)
    role = "system" if kind == "system" else "user"
    return replace(item, message=structs.replace(item.message, role=role))
