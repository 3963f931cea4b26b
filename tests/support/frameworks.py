"""One way to drive each real framework against the mock model.

    chat = start_chat("langchain", "anthropic", model, session, budget=20_000)
    answer = await chat.say("Fix it.", stream=True)

A chat keeps the framework's own history from one `say` to the next, and has the tool `read`.
"""

from importlib.util import find_spec

from tests.support.mock_model import Reply
from tests.support.requirements import require

SYSTEM = "You fix bugs."
NEEDS = {
    "agents": ["agents"],
    "langchain": ["langchain", "langchain_openai", "langchain_anthropic"],
    "pydantic": ["pydantic_ai"],
}
FORMATS = {
    "agents": ["responses", "openai"],
    "langchain": ["openai", "responses", "anthropic"],
    "pydantic": ["anthropic", "openai", "responses"],
}
MAX_CALLS = 250
PICTURE = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)


def require_framework(name):
    require(all(map(find_spec, NEEDS[name])), f"needs {', '.join(NEEDS[name])}")


async def read(path: str) -> str:
    """Read a file."""
    return "\n".join(f"{path} line {number}: value = compute({number})" for number in range(60))


def reading(path, **options):
    return Reply(calls=[("read", {"path": path})], **options)


def start_chat(name, fmt, model, session, **options):
    require_framework(name)
    kind = {"agents": AgentsChat, "langchain": LangChainChat, "pydantic": PydanticChat}[name]
    return kind(fmt, model, session, **options)


def make_agents_model(fmt, model):
    import agents
    from openai import AsyncOpenAI

    agents.set_tracing_disabled(True)
    kind = agents.OpenAIResponsesModel if fmt == "responses" else agents.OpenAIChatCompletionsModel
    return kind("gpt-4.1", AsyncOpenAI(base_url=model.url + "/v1", api_key="none", max_retries=0))


def make_langchain_model(fmt, model):
    common = {"api_key": "none", "max_retries": 0, "stream_usage": True}
    if fmt == "anthropic":
        from langchain_anthropic import ChatAnthropic

        return ChatAnthropic(model="claude-haiku-4-5", base_url=model.url, max_tokens=900, **common)
    from langchain_openai import ChatOpenAI

    url, responses = model.url + "/v1", fmt == "responses"
    return ChatOpenAI(model="gpt-4.1", base_url=url, use_responses_api=responses, **common)


def make_pydantic_model(fmt, model):
    if fmt == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        provider = AnthropicProvider(base_url=model.url, api_key="none")
        return AnthropicModel("claude-haiku-4-5", provider=provider, settings={"max_tokens": 900})
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    kind = OpenAIResponsesModel if fmt == "responses" else OpenAIChatModel
    name = "gpt-6.1-sol" if fmt == "responses" else "gpt-4.1"  # only that one gets reasoning back
    return kind(name, provider=OpenAIProvider(base_url=model.url + "/v1", api_key="none"))


class AgentsChat:
    def __init__(self, fmt, model, session, tools=(read,), **options):
        from agents import Agent, function_tool

        import evs

        tools = list(map(function_tool, tools))
        self.agent = Agent("Fixer", instructions=SYSTEM, tools=tools)
        self.agent.model = make_agents_model(fmt, model)
        self.runner, self.history = evs.AgentsRunner(session, **options), []

    async def say(self, text, stream=False):
        items = [*self.history, {"role": "user", "content": text}]
        if stream:
            result = self.runner.run_streamed(self.agent, items, max_turns=MAX_CALLS)
            assert [event async for event in result.stream_events()]
        else:
            result = await self.runner.run(self.agent, items, max_turns=MAX_CALLS)
        self.history = result.to_input_list()
        return result.final_output


class LangChainChat:
    def __init__(self, fmt, model, session, tools=(read,), before=(), **options):
        from langchain.agents import create_agent

        import evs

        middleware = [*before, evs.LangChainMiddleware(session, **options)]
        llm, self.history = make_langchain_model(fmt, model), []
        self.agent = create_agent(llm, list(tools), system_prompt=SYSTEM, middleware=middleware)

    async def say(self, text, stream=False):
        state = {"messages": [*self.history, {"role": "user", "content": text}]}
        config = {"recursion_limit": 4 * MAX_CALLS}
        if stream:
            modes = ["messages", "values"]
            async for mode, value in self.agent.astream(state, config, stream_mode=modes):
                state = value if mode == "values" else state
        else:
            state = await self.agent.ainvoke(state, config)
        self.history = state["messages"]
        return self.history[-1].text


class PydanticChat:
    def __init__(self, fmt, model, session, tools=(read,), **options):
        from pydantic_ai import Agent

        import evs

        capabilities = [evs.PydanticAICapability(session, **options)]
        llm, self.history = make_pydantic_model(fmt, model), []
        self.agent = Agent(llm, instructions=SYSTEM, tools=tools, capabilities=capabilities)

    async def say(self, text, stream=False):
        from pydantic_ai import UsageLimits

        async def watch(context, events):
            async for _ in events:
                pass

        result = await self.agent.run(
            text,
            message_history=self.history,
            usage_limits=UsageLimits(request_limit=MAX_CALLS),
            event_stream_handler=watch if stream else None,
        )
        self.history = result.all_messages()
        return result.output
