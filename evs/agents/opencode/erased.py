"""Finding erased text in OpenCode's own copy of a session, so that it is not recorded again."""

from collections.abc import Iterable
from contextlib import suppress

from evs.agents.opencode.chat import OpenCodeChat
from evs.agents.readers.fields import mapping
from evs.agents.readers.files import JsonRecord
from evs.agents.readers.opencode.messages import convert, time_of
from evs.errors import DamagedStore
from evs.eventstore.content import decode_bodies
from evs.eventstore.erasure import list_erased
from evs.eventstore.events import ROOT, MessageAdded, OutputTruncated
from evs.eventstore.messages import Message
from evs.eventstore.redaction import recover_erased


class ErasedMessages:
    """Lines a session's messages up with the erased events by time, which a fork keeps too."""

    def __init__(self, root: OpenCodeChat) -> None:
        self._history = root.history
        self._erased = root.writer.erased
        self._erasures = 0
        self._by_time: dict[int, set[int]] = {}
        self.unread: set[str] = set()
        """The sessions that hold erased text, and have not been seen whole since the erasure."""

    def catch_up(self) -> None:
        log, state, session = self._history.log, self._history.state, self._history.session
        if (erasures := log.erasures()) == self._erasures:
            return
        self._erasures, self._by_time, erased = erasures, {}, list_erased(log)
        for use in erased:
            if use.type in (MessageAdded.TYPE, OutputTruncated.TYPE):
                self._by_time.setdefault(use.time, set()).add(use.content)
        own = {use.content for use in erased if use.session == session}
        threads = {state.frames[r.frame].thread for r in state.records if r.content in own}
        self.unread = {session, *threads - {ROOT}} if own else set()

    def learn(self, messages: Iterable[JsonRecord], beside: object = None) -> None:
        """Recover what these messages, and any other value of OpenCode's, hold of erased text."""
        if not self._erasures:
            return
        found: set[str] = set()
        said = []
        for message in messages:
            times = {time_of(message["info"]), time_of(message["info"], "completed")}
            times |= {time_of(mapping(part.get("state")), "end") for part in message["parts"]}
            contents = {each for time in times if time for each in self._by_time.get(time, ())}
            own = [item.message for step in convert(message) for item in step.messages]
            said += own
            with suppress(DamagedStore, ValueError):
                for stored in decode_bodies(self._history.log.contents(list(contents)), Message):
                    for each in own:
                        found |= recover_erased(each.text, stored.text) or set()
        self._erased.learn(self._history, said, beside, found)
