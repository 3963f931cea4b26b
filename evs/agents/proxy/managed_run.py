"""The session of a managed run: its conversations, and the calls beside them."""

import os
from dataclasses import replace

from evs.agents.capture import (
    CaptureWriter,
    HttpCapture,
    parse_capture,
    redact_exchange,
    start_session,
)
from evs.agents.proxy.conversation import ManagedConversation
from evs.agents.proxy.signatures import Signatures
from evs.agents.proxy.unmanaged import UnmanagedCalls
from evs.agents.proxy.writer import AGENT
from evs.agents.readers.exchange import ModelExchange
from evs.agents.side_frames import push_beside
from evs.eventstore.log import Log
from evs.runtime.handle import Handle, SessionPool


class ManagedRun:
    """Blocks on the store, and is used by one thread. The session starts with its first call."""

    def __init__(self, log: Log, session: str, budget: int | None, frames: bool) -> None:
        self.signatures = Signatures()
        self.conversations: dict[str, ManagedConversation] = {}
        """By the id that the agent gives each, if it does."""
        self._log, self._session, self._folder = log, session, os.getcwd()
        self._budget, self._frames = budget, frames
        self._pool = SessionPool(log)
        self._opened: tuple[Handle, UnmanagedCalls] | None = None
        self._recorder = CaptureWriter(log, session, self._folder, AGENT)

    def open_conversation(self, thread: str) -> ManagedConversation:
        """Return a conversation. Any but the first, as after `/clear`, has a frame of its own."""
        handle, unmanaged = self._open()
        unmanaged.pop_subagents()
        if thread not in self.conversations:
            if self.conversations:
                writer = handle.shared.writer
                [pushed] = writer.write(lambda b: push_beside(b, "conversation", "Conversation"))
                handle = handle.at(pushed.frame)
            made = ManagedConversation(handle, self._budget, self._frames, self.signatures)
            self.conversations[thread] = made
        return self.conversations[thread]

    def record(
        self, capture: HttpCapture, keys: set[str], *, beside: bool, summarises: bool
    ) -> None:
        """Record a call that passed through: `beside` the main thread, or as a recorder does."""
        exchange = parse_capture(capture, keys)
        if summarises and isinstance(exchange, ModelExchange):
            exchange = replace(exchange, ids=replace(exchange.ids, purpose="summary"))
        if exchange and beside:
            handle, unmanaged = self._open()
            with handle.shared.writer.reading() as history:
                exchange = redact_exchange(handle.shared.writer.erased, history, exchange)
            unmanaged.record(exchange, capture.began)
        elif exchange:
            self._recorder.write(exchange, capture.began)

    def close(self) -> None:
        if self._opened:
            self._opened[1].pop_subagents()
        self._pool.drain()
        self._recorder.close()

    def _open(self) -> tuple[Handle, UnmanagedCalls]:
        if self._opened is None:
            start_session(self._log, self._session, self._folder, AGENT)
            handle = self._pool.open(self._session, owner="plugin")
            self._opened = handle, UnmanagedCalls(handle.shared.writer)
        return self._opened


def parse_reply(capture: HttpCapture, keys: set[str]) -> ModelExchange:
    """Return what came back for a model call, without reading its request again."""
    headers = {name: value for name, value in capture.headers.items() if name != "content-encoding"}
    exchange = parse_capture(replace(capture, request=b"{}", headers=headers), keys)
    assert isinstance(exchange, ModelExchange)
    return exchange
