"""A runner for the OpenAI Agents SDK that manages the context at every model call."""

import weakref
from collections.abc import AsyncIterator
from contextlib import aclosing
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    Model,
    ModelProvider,
    ModelResponse,
    ModelSettings,
    RunConfig,
    Runner,
    RunResult,
    RunResultStreaming,
    RunState,
    Tool,
)
from agents.models.openai_responses import Converter
from agents.tool_context import ToolContext
from msgspec import structs

from evs.agents.context_diff.client_history import ClientMessage
from evs.agents.context_diff.managed import RECEIPT
from evs.agents.frameworks.hook import (
    AnySession,
    FittedCall,
    FrameworkCall,
    ModelCallHook,
    refuse_server_state,
)
from evs.agents.frameworks.openai_agents import read_items
from evs.errors import IllegalStep
from evs.eventstore.bodies import ToolSpec
from evs.eventstore.events import Ending
from evs.providers.formats import to_plain_json
from evs.providers.parser import Response, parse_response, parse_usage

_POSITIONAL = (
    "system_instructions", "input", "model_settings", "tools", "output_schema", "handoffs",
    "tracing",
)  # fmt: skip
_LAST_EVENTS = ("response.completed", "response.incomplete")
_PLACEHOLDER_ID = "__fake_id__"
"""The SDK's id for what came from another API than Responses."""


class AgentsRunner:
    """Use it in place of the SDK's `Runner`, whose arguments its methods take."""

    def __init__(
        self, session: AnySession, *, budget: int | None = None, frame_tools: bool = True
    ) -> None:
        """Run agents on a session.

        Args:
            session: It holds one conversation, with all the agents that are handed off to.
            budget: The tokens that a prompt may take, tools included. The default is the policies'.
            frame_tools: Give the model evs's own tools and their instructions.
        """
        self._hook = ModelCallHook(session, budget, frame_tools)

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        return await Runner.run(**self._prepare(starting_agent, input, options))

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        return Runner.run_sync(**self._prepare(starting_agent, input, options))

    def run_streamed(
        self, starting_agent: Agent[Any], input: Any, **options: Any
    ) -> RunResultStreaming:
        return Runner.run_streamed(**self._prepare(starting_agent, input, options))

    def manage(self, agent: Agent[Any], run_config: RunConfig | None = None) -> Agent[Any]:
        """Return the copy of an agent that this runner runs, to load a `RunState` with.

        Args:
            agent: It is not changed, and neither are those that it hands off to.
            run_config: The run's, for its model and its provider.
        """
        return _AgentCopier(self._hook, run_config or RunConfig()).copy(agent)

    def _prepare(self, agent: Agent[Any], input: Any, options: dict[str, Any]) -> dict[str, Any]:
        names = ("previous_response_id", "auto_previous_response_id", "conversation_id")
        refuse_server_state((name, options.get(name)) for name in names)
        config = options.get("run_config") or RunConfig()
        config = RunConfig(**config) if isinstance(config, dict) else config
        if isinstance(input, RunState):
            if not isinstance(getattr(input._current_agent, "model", None), _ManagedModel):
                raise IllegalStep(
                    "This state's agent is not managed. Load the state with `runner.manage(agent)`."
                )
            agent = input._starting_agent or agent
        else:
            agent = self.manage(agent, config)
        if config.model is not None:  # it would take the place of the managed one
            fixed = _FixedProvider(config.model, config.model_provider)
            options = options | {"run_config": replace(config, model=None, model_provider=fixed)}
        return options | {"starting_agent": agent, "input": input}


class _FixedProvider(ModelProvider):
    """Gives the run's model to the agents that run as tools, which are not managed."""

    def __init__(self, model: str | Model, provider: ModelProvider) -> None:
        self._model, self._provider = model, provider

    def get_model(self, model_name: str | None) -> Model:
        return _resolve_model(self._model, self._provider)


def _resolve_model(model: str | Model | None, provider: ModelProvider) -> Model:
    return model if isinstance(model, Model) else provider.get_model(model)


class _AgentCopier:
    def __init__(self, hook: ModelCallHook, config: RunConfig) -> None:
        self._hook, self._config = hook, config
        self._copies: dict[int, tuple[Agent[Any], Agent[Any]]] = {}

    def copy(self, agent: Agent[Any]) -> Agent[Any]:
        if isinstance(agent.model, _ManagedModel):  # such as a result's `last_agent`
            agent = agent.model.agent
        if id(agent) in self._copies:
            return self._copies[id(agent)][1]
        chosen = agent if self._config.model is None else agent.clone(model=self._config.model)
        taken = {tool.name for tool in agent.tools}
        made = chosen.clone(
            model=_ManagedModel(self._hook, agent, chosen.model, self._config.model_provider),
            model_settings=chosen.model_settings,
            tools=[
                *map(self._copy_tool, agent.tools),
                *(_make_tool(spec) for spec in self._hook.tools if spec.name not in taken),
            ],
        )
        self._copies[id(agent)] = agent, made
        made.handoffs = [self._copy_handoff(each) for each in agent.handoffs]
        return made

    def _copy_tool(self, tool: Tool) -> Tool:
        """An agent that runs as a tool is hidden in it, so only its having run can be logged."""
        if not (isinstance(tool, FunctionTool) and tool._is_agent_tool):
            return tool

        async def run_agent(context: ToolContext[Any], arguments: str) -> Any:
            status: Ending = "failed"
            try:
                result = await tool.on_invoke_tool(context, arguments)
                status = "completed"
                return result
            finally:
                await self._hook.log_subagent(None, tool.name, status)

        made = copy(tool)
        made.on_invoke_tool = run_agent
        return made

    def _copy_handoff(self, target: Agent[Any] | Handoff[Any, Any]) -> Any:
        if isinstance(target, Agent):
            return self.copy(target)

        async def hand_off(context: Any, arguments: str) -> Agent[Any]:
            return self.copy(await target.on_invoke_handoff(context, arguments))

        made = copy(target)
        made.on_invoke_handoff = hand_off
        # A stored `RunState` finds its agents through this reference.
        if known := target._agent_ref and target._agent_ref():
            made._agent_ref = weakref.ref(self.copy(cast("Agent[Any]", known)))
        return made


def _make_tool(spec: ToolSpec) -> FunctionTool:
    async def acknowledge(context: Any, arguments: str) -> str:
        return RECEIPT

    schema = to_plain_json(spec.schema)
    return FunctionTool(spec.name, spec.description, schema, acknowledge, strict_json_schema=False)


class _ManagedModel(Model):
    def __init__(
        self,
        hook: ModelCallHook,
        agent: Agent[Any],
        model: str | Model | None,
        provider: ModelProvider,
    ) -> None:
        self.agent = agent
        self._hook, self._selection, self._provider = hook, model, provider

    @cached_property
    def _wrapped(self) -> Model:
        return _resolve_model(self._selection, self._provider)

    @property
    def model(self) -> str | None:
        name = getattr(self._wrapped, "model", None)
        return name if isinstance(name, str) else None

    def get_retry_advice(self, request: Any) -> Any:
        return self._wrapped.get_retry_advice(request)

    def get_live_input_mode(self) -> Any:
        return self._wrapped.get_live_input_mode()

    async def close(self) -> None:
        await self._wrapped.close()

    async def _cleanup_on_run_end(self, owner: object) -> None:
        await self._wrapped._cleanup_on_run_end(owner)

    def _supports_default_prompt_cache_key(self) -> bool:
        return bool(getattr(self._wrapped, "_supports_default_prompt_cache_key", bool)())

    async def get_response(self, *arguments: Any, **named: Any) -> ModelResponse:
        fitted, named = await self._fit(arguments, named)
        async with fitted.calling_async():
            reply = await self._wrapped.get_response(**named)
            await fitted.record_async(_read_reply(reply, self.model))
        return reply

    async def stream_response(self, *arguments: Any, **named: Any) -> AsyncIterator[Any]:
        fitted, named = await self._fit(arguments, named)
        items: list[Any] = []
        events: Any = self._wrapped.stream_response(**named)
        async with fitted.calling_async(), aclosing(events):
            async for event in events:
                if event.type == "response.output_item.done":
                    items.append(event.item)
                elif event.type in _LAST_EVENTS:
                    await fitted.record_async(_read_streamed(event.response, items))
                yield event

    async def _fit(
        self, arguments: tuple[Any, ...], named: dict[str, Any]
    ) -> tuple[FittedCall, dict[str, Any]]:
        named = dict(zip(_POSITIONAL, arguments, strict=False)) | named
        fitted = await self._hook.fit_async(None, partial(_read_call, self.model, named))
        body = fitted.body
        return fitted, named | {
            "system_instructions": body.get("instructions"),
            "input": body["input"],
        }


def _read_call(model: str | None, named: dict[str, Any]) -> FrameworkCall:
    items, system = named["input"], named["system_instructions"]
    items = [{"role": "user", "content": items}] if isinstance(items, str) else items
    settings: ModelSettings = named["model_settings"]
    converted = Converter.convert_tools(
        named["tools"], named["handoffs"], allow_opaque_tool_search_surface=True, model=model
    )
    return FrameworkCall(
        "responses",
        model,
        [ClientMessage(message) for message in read_items(items)],
        [system] if system else [],
        converted.tools,
        vars(settings),
    )


def _read_reply(reply: ModelResponse, model: str | None) -> Response:
    usage = reply.usage
    counts = {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": usage.input_tokens_details,
        "output_tokens": usage.output_tokens,
        "output_tokens_details": usage.output_tokens_details,
    }
    reported = parse_usage(to_plain_json(counts)) if usage.total_tokens else None
    return Response(
        "responses", read_items(reply.to_input_items()), model, reply.response_id, reported
    )


def _read_streamed(response: Any, items: list[Any]) -> Response:
    """Some providers give the items only as they end, and leave the last event's list empty."""
    data = to_plain_json(response)
    read = parse_response(data | {"object": "response", "output": data.get("output") or items})
    assert read is not None
    return structs.replace(read, id=None) if read.id == _PLACEHOLDER_ID else read
