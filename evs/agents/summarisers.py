"""Summarisers on the official SDKs: Anthropic, and OpenAI or any server that speaks its API."""

from importlib import import_module
from typing import Any

from evs.errors import BadPolicy
from evs.providers.models import find_window
from evs.runtime.policies import SummaryRequest

UNKNOWN_WINDOW_TOKENS = 8_192
"""For a model that no price list knows. Local servers are often started with no more."""
# OpenAI's limit on the output also counts reasoning, which comes before the first word.
_REASONING_TOKENS = 4_096
# Of the agent's own parameters, these would keep a fork from returning one plain answer.
_NOT_FORKED = (
    "stream", "stream_options", "stop", "stop_sequences", "n", "background", "modalities", "audio",
)  # fmt: skip


class _SdkSummariser:
    PACKAGE: str
    CLIENT: str

    def __init__(
        self,
        model: str,
        *,
        client: Any = None,
        base_url: str | None = None,
        api_key: str | None = None,
        window_tokens: int | None = None,
    ) -> None:
        """`client` is the SDK's own, sync or async. A `base_url` gets no key but `api_key`."""
        self.model = model
        self.name = f"{self.PACKAGE}:{model}"
        self.window_tokens = window_tokens or find_window(model) or UNKNOWN_WINDOW_TOKENS
        self._client = client or self._connect(base_url, api_key)

    def _connect(self, base_url: str | None, api_key: str | None) -> Any:
        try:
            sdk = import_module(self.PACKAGE)
        except ImportError:
            raise BadPolicy(
                f"This summariser needs the {self.PACKAGE} package. "
                f"Install evs with its `{self.PACKAGE}` extra."
            ) from None
        key = api_key or ("unused" if base_url else None)
        try:
            return getattr(sdk, self.CLIENT)(base_url=base_url, api_key=key, max_retries=1)
        except Exception as error:
            raise BadPolicy(f"Cannot set up the summariser {self.name}: {error}") from error

    def _fork(self, request: SummaryRequest, format: str) -> dict[str, Any] | None:
        body = request.fork(format, self.model)
        return body and {key: value for key, value in body.items() if key not in _NOT_FORKED}

    def _send(self, endpoint: Any, body: dict[str, Any], request: SummaryRequest) -> Any:
        return endpoint.create(**body | {"model": self.model}, timeout=request.timeout_s)


class AnthropicSummariser(_SdkSummariser):
    PACKAGE, CLIENT = "anthropic", "Anthropic"

    def __call__(self, request: SummaryRequest) -> Any:
        body = self._fork(request, "anthropic") or _plain(request)
        # A fork keeps its thinking settings, since the cache depends on them.
        thinking = body.get("thinking", {}).get("type", "disabled") != "disabled"
        body["max_tokens"] = request.max_tokens + (body.get("max_tokens", 0) if thinking else 0)
        return self._send(self._client.messages, body, request)


class OpenAISummariser(_SdkSummariser):
    PACKAGE, CLIENT = "openai", "OpenAI"

    def __call__(self, request: SummaryRequest) -> Any:
        with_reasoning = request.max_tokens + _REASONING_TOKENS
        if body := self._fork(request, "responses"):
            body["max_output_tokens"] = with_reasoning
            return self._send(self._client.responses, body, request)
        body = self._fork(request, "openai") or _plain(request)
        body.pop("max_tokens", None)
        body.pop("max_completion_tokens", None)
        # OpenAI's newer models refuse the old name, and some other servers ignore the new one.
        if self._client.base_url.host.endswith((".openai.com", ".azure.com")):
            body["max_completion_tokens"] = with_reasoning
        else:
            body["max_tokens"] = request.max_tokens
        return self._send(self._client.chat.completions, body, request)


def _plain(request: SummaryRequest) -> dict[str, Any]:
    prompt = request.prompt.encode("utf-8", "replace").decode()  # no half of a character
    return {"messages": [{"role": "user", "content": prompt}]}
