"""The model that judges: which one the user has named, and one call to it."""

import os
from dataclasses import dataclass

from evs.agents.summarisers import AnthropicSummariser, OpenAISummariser
from evs.errors import BadPolicy, EvsError
from evs.eventstore.messages import Text
from evs.providers.models import find_window
from evs.providers.parser import parse_response
from evs.runtime.policies import SummaryRequest
from evs.runtime.policies.conversation import describe_error

DEFAULT_WINDOW_TOKENS = 32_768
"""For a model that no price list knows."""
ANSWER_MAX_TOKENS = 8_000
TIMEOUT_S = 300

_CLIENTS: dict[str, type[AnthropicSummariser | OpenAISummariser]] = {
    "anthropic": AnthropicSummariser,
    "openai": OpenAISummariser,
}
_HOW_TO_NAME = (
    "Set EVS_JUDGE_MODEL to anthropic:MODEL or openai:MODEL. For another OpenAI-compatible server, "
    "also set EVS_JUDGE_BASE_URL, such as http://localhost:11434/v1."
)


@dataclass(frozen=True)
class JudgeModel:
    """A model and where it is served. Nothing is loaded or sent before `ask`."""

    provider: str
    model: str
    base_url: str | None = None
    window_tokens: int = DEFAULT_WINDOW_TOKENS

    @property
    def name(self) -> str:
        return f"{self.provider}:{self.model}"

    @property
    def answer_tokens(self) -> int:
        return min(ANSWER_MAX_TOKENS, self.window_tokens // 4)

    def ask(self, material: str, instructions: str) -> str:
        """Return the text of the model's answer.

        Raises:
            EvsError: The SDK or the key is missing, or the request failed.
        """
        key = os.environ.get("EVS_JUDGE_API_KEY") or None
        usual = f"{self.provider.upper()}_API_KEY"
        if not (key or self.base_url or os.environ.get(usual)):
            raise EvsError(f"The judge {self.name} needs a key. Set EVS_JUDGE_API_KEY or {usual}.")
        request = SummaryRequest(instructions, material, self.answer_tokens, TIMEOUT_S)
        try:
            client = _CLIENTS[self.provider](self.model, base_url=self.base_url, api_key=key)
            response = parse_response(client(request))
        except BadPolicy as error:
            raise EvsError(str(error).replace("summariser", "judge")) from error
        except Exception as error:  # each SDK has errors of its own
            raise EvsError(
                f"The judge {self.name} did not answer: {describe_error(error).rstrip('.')}. "
                "Check the judge's settings, or run the command without --semantic."
            ) from error
        messages = response.messages if response else []
        return "\n".join(b.text for each in messages for b in each.blocks if type(b) is Text)


def load_judge() -> JudgeModel:
    """Return the model that the environment names.

    Raises:
        EvsError: It names none, or a setting is malformed.
    """
    named = os.environ.get("EVS_JUDGE_MODEL", "").strip()
    provider, _, model = named.partition(":")
    if not named:
        raise EvsError(
            "--semantic needs a capable model, which is sent your messages and the summary, with "
            f"detected secrets masked. {_HOW_TO_NAME}"
        )
    if provider not in _CLIENTS or not model:
        raise EvsError(f"{named!r} names no provider and model. {_HOW_TO_NAME}")
    window = os.environ.get("EVS_JUDGE_WINDOW_TOKENS", "").strip()
    if window and not (window.isdecimal() and int(window)):
        raise EvsError(f"EVS_JUDGE_WINDOW_TOKENS is {window!r}. Set it to a number, such as 32768.")
    tokens = int(window or find_window(model) or DEFAULT_WINDOW_TOKENS)
    return JudgeModel(provider, model, os.environ.get("EVS_JUDGE_BASE_URL") or None, tokens)
