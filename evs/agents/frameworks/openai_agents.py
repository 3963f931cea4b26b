"""A `Session` for the OpenAI Agents SDK, whose history is an evs session.

The SDK asks only for a protocol, so this module does not import it.
"""

from functools import partial
from typing import Any

from evs.agents.context_diff.managed import ManagedSession
from evs.agents.frameworks.hook import get_handle, run_on_store
from evs.eventstore.events import ContextRewritten
from evs.eventstore.messages import Message
from evs.eventstore.records import Draft
from evs.projections.context import ContextItem, context_at, load_items
from evs.providers.adapter import MessageAdapter
from evs.providers.formats import Json, to_plain_json
from evs.providers.parser import parse_messages
from evs.providers.responses import write_messages
from evs.runtime.aio.session import AsyncSession
from evs.runtime.frames.steps import Steps
from evs.runtime.session import Session
from evs.runtime.writer import Batch


class AgentsSession:
    """Give it to `Runner.run(..., session=...)`.

    The runner gets the active context of `session`, so frames, pins and the policies' budget shape
    what the model is sent. What the runner pops or clears leaves the context and stays in the log.
    """

    def __init__(self, session: Session | AsyncSession, session_settings: Any = None) -> None:
        """Keep the runner's history in a session.

        Args:
            session: Its policies' budget is applied whenever the runner reads the history.
            session_settings: The SDK's `SessionSettings`.
        """
        self.session = session
        self.session_id = session.id
        self.session_settings = session_settings
        self._handle = get_handle(session)

    async def get_items(self, limit: int | None = None) -> list[Any]:
        """Return the context. The pins count towards `limit`, and are never left out."""
        limit = getattr(self.session_settings, "limit", None) if limit is None else limit
        return await run_on_store(self._handle, partial(self._read, limit))

    async def add_items(self, items: list[Any]) -> None:
        await run_on_store(self._handle, partial(self._save, items))

    async def pop_item(self) -> Any:
        popped = await run_on_store(self._handle, partial(self._remove, "popped"))
        return popped[-1] if popped else None

    async def clear_session(self) -> None:
        await run_on_store(self._handle, partial(self._remove, "cleared"))

    def _read(self, limit: int | None) -> list[Json]:
        handle = self._handle
        with handle.reading() as (history, frame):
            is_open = handle.writable and frame.status == "active"
            is_managed = bool(history.state.turns.get(frame.thread))
        if is_open:
            handle.step(Steps.show_pins)
            # Unless its calls are managed, the run's tools and work come on top of the history.
            reserve = 0 if is_managed else (handle.runner.policies.budget or 0) // 2
            with handle.announcing_compactions(frame.id):
                render = handle.make_renderer(frame)
                handle.runner.before_request(frame.id, reserve_tokens=reserve, render=render)
        with handle.reading() as (history, frame):
            items = context_at(history, frame=frame).items
        written = [(item, each) for item in items for each in _to_sdk_items([item])]
        if limit is not None:
            others = [place for place, (item, _) in enumerate(written) if item.kind != "pin"]
            room = max(limit - (len(written) - len(others)), min(limit, 1))
            left_out = set(others[: max(0, len(others) - room)])
            written = [pair for place, pair in enumerate(written) if place not in left_out]
        if is_open:
            lent = {item.seq: item for item, _ in written}
            ManagedSession(handle).lend(lent.values(), whole=limit is None)
        return [each for _, each in written]

    def _save(self, items: list[Any]) -> None:
        ManagedSession(self._handle).save(read_items(items))

    def _remove(self, how: str) -> list[Json]:
        """Take the last message, or all, out of the context. Pins hold, so they stay."""
        handle, removed = self._handle, []
        handle.check_writable()

        def decide(batch: Batch) -> None:
            frame = handle.current(batch.history)
            entries = frame.view.entries()
            places = [i for i, entry in enumerate(entries) if entry.added.kind != "pin"]
            if not places:
                return
            keep = places[-1] if how == "popped" else places[0]
            pins = tuple(entry.seq for entry in entries[keep:] if entry.added.kind == "pin")
            removed.extend(_to_sdk_items(load_items(batch.history, [entries[keep]])))
            batch.add(Draft(ContextRewritten(keep, pins, how), None, frame.id))

        handle.shared.writer.write(decide)
        return removed


def read_items(items: list[Any]) -> list[Message]:
    return [m for item in to_plain_json(items) for m in parse_messages(item, "responses")]


def _to_sdk_items(items: list[ContextItem]) -> list[Json]:
    """The runner's own items unchanged: it pairs calls itself, and may be waiting for approval."""
    adapter = MessageAdapter("responses", [])
    messages = [
        item.message
        if item.message.provider in ("responses", None)
        else adapter.adapt(item.seq, item.message, stale=True)
        for item in items
        if item.message
    ]
    return write_messages(filter(None, messages))
