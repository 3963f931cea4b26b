"""A `Session` for the OpenAI Agents SDK, whose history is an evs session.

The SDK asks only for a protocol, so this module does not import it.
"""

import asyncio
from typing import Any

from evs.eventstore.events import ContextRewritten
from evs.eventstore.records import Draft
from evs.projections.context import ContextItem, load_items
from evs.providers.adapter import MessageAdapter
from evs.providers.formats import Json, to_plain_json
from evs.providers.parser import parse_messages
from evs.providers.responses import write_messages
from evs.runtime.session import Session
from evs.runtime.writer import Batch


class AgentsSession:
    """Give it to `Runner.run(..., session=...)`.

    The runner gets the active context of `session`, so frames, pins and compactions shape what
    the model is sent. What the runner pops or clears leaves the context and stays in the log.
    """

    def __init__(self, session: Session, session_settings: Any = None) -> None:
        self.session = session
        self.session_id = session.id
        self.session_settings = session_settings

    async def get_items(self, limit: int | None = None) -> list[Any]:
        context = await asyncio.to_thread(self.session.context)
        items = _to_sdk_items(context.items)
        limit = getattr(self.session_settings, "limit", None) if limit is None else limit
        return items if limit is None else items[max(0, len(items) - limit) :]

    async def add_items(self, items: list[Any]) -> None:
        messages = [m for item in to_plain_json(items) for m in parse_messages(item, "responses")]
        if messages:
            await asyncio.to_thread(self.session.extend, messages)

    async def pop_item(self) -> Any:
        popped = await asyncio.to_thread(self._remove, "popped")
        return popped[-1] if popped else None

    async def clear_session(self) -> None:
        await asyncio.to_thread(self._remove, "cleared")

    def _remove(self, how: str) -> list[Json]:
        """Take the last message, or all, out of the context. Pins hold, so they stay."""
        handle, removed = self.session._handle, []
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
