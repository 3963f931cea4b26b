"""Get a summary, whatever the model does: if it fails, the model-free one stands in."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from evs.projections.context import ContextItem
from evs.runtime.policies.compaction.summary import MODEL_FREE
from evs.runtime.policies.conversation import Conversation, Unanswered
from evs.runtime.policies.prompt import summary_instructions

logger = logging.getLogger("evs")

_ANSWER_MIN_TOKENS = 256


@dataclass(frozen=True)
class Summary:
    text: str = ""
    summariser: str = MODEL_FREE
    fallback: str | None = None
    """Why the configured summariser's answer was not used: failed, timed_out, empty or cut_off."""
    detail: str = ""


def ask_for_summary(
    conversation: Conversation,
    items: Sequence[ContextItem],
    tokens: int,
    additions: Sequence[str] = (),
    subject: str = "the conversation so far",
) -> Summary:
    """The model's prose. It has no text if there is no model, or if the model failed."""
    if (name := conversation.model) is None:
        return Summary()
    instructions = summary_instructions(tokens, additions, subject)
    try:
        text = conversation.ask(instructions, max(2 * tokens, _ANSWER_MIN_TOKENS), items)
    except Unanswered as error:
        logger.warning("Summariser %s gave no summary: %s", name, error)
        return Summary(fallback=error.reason, detail=f"Summariser {name}: {error}")
    return Summary(text, name)
