"""What the adapters share: the session of a call, and the two steps around the call."""

import inspect
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from evs.agents.context_diff.client_edits import sort_results
from evs.agents.context_diff.client_history import ClientMessage
from evs.agents.context_diff.managed import ManagedSession, SentCall
from evs.agents.side_frames import push_beside
from evs.errors import EvsError, IllegalStep
from evs.eventstore.bodies import CallInfo, Epoch
from evs.eventstore.events import Ending, FramePopped
from evs.eventstore.messages import Message
from evs.eventstore.records import Draft
from evs.providers.failures import Failure
from evs.providers.formats import Format, Json
from evs.providers.parser import Response
from evs.providers.tools import redact_credentials
from evs.runtime.aio.session import AsyncSession
from evs.runtime.aio.workers import run_blocking
from evs.runtime.arguments import check_int
from evs.runtime.handle import Handle
from evs.runtime.policies.situation import FRAMEWORK
from evs.runtime.request import EpochOptions
from evs.runtime.session import Session
from evs.runtime.tools.registry import TOOLS
from evs.runtime.writer import Batch

T = TypeVar("T")

AnySession = Session | AsyncSession
SessionSource = AnySession | Callable[[Any], AnySession | Awaitable[AnySession]]
"""A session, or a function from the framework's context to the session of that run."""

FIELDS = "$fields"
"""The mark under which a message or a block keeps the framework's own fields."""

_NOTE = "This is what evs gave the framework, which wrote the body and may have added to it."
_RECORDED_SETTINGS = ("temperature", "top_p")
_OUTPUT_LIMITS = {
    "anthropic": "max_tokens",
    "openai": "max_completion_tokens",
    "responses": "max_output_tokens",
}


@dataclass(frozen=True, slots=True)
class FrameworkCall:
    """A model call as the framework would make it."""

    format: Format
    """The wire format whose rules the request must meet."""
    model: str | None
    history: Sequence[ClientMessage]
    system: Sequence[str]
    tools: Sequence[Any]
    settings: Mapping[str, Any] = field(default_factory=dict)
    sorts_results: bool = False
    """It sends results in the order of their calls, and the log must say what is sent."""


@dataclass(slots=True)
class FittedCall:
    """What to send instead."""

    messages: Sequence[Message]
    added_system: Sequence[str]
    """evs's system text, which goes after the framework's."""
    body: Json
    managed: ManagedSession
    sent: SentCall
    recorded: bool = False

    def record(self, response: Response) -> None:
        self.recorded = True
        self.managed.record_reply(self.sent, response)

    async def record_async(self, response: Response) -> None:
        await run_on_store(self.managed.handle, lambda: self.record(response), must_finish=True)

    def close(self, error: BaseException | None = None) -> None:
        """Record the call as failed, unless it has a reply. An error's text may quote a key."""
        if self.recorded:
            return
        self.recorded, status = True, getattr(error, "status_code", None)
        if type(status) is int and status >= 400:
            note, failure = f"The request failed with HTTP {status}.", Failure(status)
        else:
            # A cancellation says nothing of the cause: frameworks also end a broken stream so.
            cause = f" ({type(error).__name__})" if isinstance(error, Exception) else ""
            note, failure = f"No whole response was read{cause}.", Failure(0)
        with suppress(EvsError):  # the model's error is the one to raise
            self.managed.record_failure(self.sent, note, failure)

    async def close_async(self, error: BaseException | None = None) -> None:
        if not self.recorded:
            await run_on_store(self.managed.handle, lambda: self.close(error), must_finish=True)

    @contextmanager
    def calling(self) -> Iterator[None]:
        """Enclose the model call, so that it is recorded however it ends."""
        try:
            yield
        except BaseException as error:
            self.close(error)
            raise
        self.close()

    @asynccontextmanager
    async def calling_async(self) -> AsyncIterator[None]:
        try:
            yield
        except BaseException as error:
            await self.close_async(error)
            raise
        await self.close_async()


class ModelCallHook:
    def __init__(self, session: SessionSource, budget: int | None, frame_tools: bool) -> None:
        if not callable(session):
            get_handle(session).check_writable()
        self._session = session
        self._budget = None if budget is None else check_int("budget", budget, least=1)
        self.tools = TOOLS if frame_tools else ()
        """The adapter gives these to the framework, each as a tool that returns `RECEIPT`."""

    def fit(self, context: Any, read_call: Callable[[], FrameworkCall]) -> FittedCall:
        session = self._choose_session(context)
        if inspect.iscoroutine(session):
            session.close()
            raise IllegalStep("An async function chooses the session, so run the agent async too.")
        return self._fit(get_handle(session), read_call())

    async def fit_async(self, context: Any, read_call: Callable[[], FrameworkCall]) -> FittedCall:
        """`read_call` converts the whole history, so it too runs off the event loop."""
        handle = await self._find_handle(context)
        return await run_on_store(handle, lambda: self._fit(handle, read_call()))

    async def log_subagent(self, context: Any, title: str, status: Ending) -> None:
        """Log that a subagent ran whose calls evs could not see, so that totals say so."""
        handle = await self._find_handle(context)

        def decide(batch: Batch) -> None:
            frame = push_beside(batch, "subagent", title, handle.current(batch.history).id)
            batch.add(Draft(FramePopped(status), None, frame))

        await run_on_store(handle, lambda: handle.shared.writer.write(decide), must_finish=True)

    async def _find_handle(self, context: Any) -> Handle:
        session = self._choose_session(context)
        return get_handle(await session if inspect.isawaitable(session) else session)

    def _choose_session(self, context: Any) -> object:
        return self._session(context) if callable(self._session) else self._session

    def _fit(self, handle: Handle, call: FrameworkCall) -> FittedCall:
        managed = ManagedSession(handle)
        own = managed.redact(list(call.system))
        tools = redact_credentials(list(call.tools))
        opening = EpochOptions(list(call.system), tools, bool(self.tools))
        named = {"model": call.model} if call.model else {}
        with managed.alone():
            managed.follow(call.history)
            if call.sorts_results:
                handle.step(lambda steps: sort_results(steps.batch, steps.frame))
            built, sent = managed.build_request(
                call.format, opening, self._budget, named, forkable=False
            )
        params = named | _pick_settings(call.settings, call.format)
        sent = replace(sent, info=CallInfo(params, sent.info.rendering | {FRAMEWORK: True}, _NOTE))
        epoch = (built.context and built.context.epoch) or Epoch()
        added = [text for text in epoch.system if text not in own]
        return FittedCall(built.messages, added, built.body, managed, sent)


def _pick_settings(settings: Mapping[str, Any], fmt: Format) -> Json:
    """Only numbers, since a framework's settings also hold headers and keys."""
    named = {name: settings.get(name) for name in _RECORDED_SETTINGS}
    named[_OUTPUT_LIMITS[fmt]] = settings.get("max_tokens")
    return {name: value for name, value in named.items() if type(value) in (int, float)}


def get_handle(session: object) -> Handle:
    if isinstance(session, AsyncSession):
        session = session.sync
    if not isinstance(session, Session):
        raise IllegalStep(
            f"Give a session, such as `store.session(name)`, not {type(session).__name__}."
        )
    return session._handle


async def run_on_store(
    handle: Handle, function: Callable[[], T], *, must_finish: bool = False
) -> T:
    return await run_blocking(handle.shared.writer.log, function, must_finish=must_finish)


def refuse_server_state(settings: Iterable[tuple[str, object]]) -> None:
    for name, value in settings:
        if value:
            raise IllegalStep(
                f"With `{name}` the provider holds the history, so evs cannot keep it within a "
                "budget. Leave it out, or only record the calls with `evs.record`."
            )
