"""Check the model of reading again against what an agent did after its own compactions.

The agent's real re-reads are hidden from the model, which then says what it would fetch with only
the context that the compaction left. Both are counted up to the next compaction.
"""

from evs.eventstore.tokens import estimate_tokens
from evs.projections.activity import parse_activity, searchable_text
from evs.projections.history import History
from evs.projections.state import Reduction
from evs.runtime.simulation.rereads import TermUsage
from evs.runtime.simulation.script import CallAction, MessageAction, ThreadScript


def count_rereads(
    history: History, thread: ThreadScript, uses: TermUsage
) -> dict[CallAction, tuple[int, int]]:
    """Return the tokens read again at each call: as predicted, and as the agent really did."""
    check = _Check(history, uses)
    for action in thread.actions:
        if type(action) is MessageAction:
            check.add_message(action)
        elif type(action) is CallAction and action.call.number:
            check.add_call(action)
    return check.found


class _Check:
    def __init__(self, history: History, uses: TermUsage) -> None:
        self._history, self._uses = history, uses
        self.found: dict[CallAction, tuple[int, int]] = {}
        self._held: dict[int, frozenset[str]] = {}
        self._called: CallAction | None = None
        """The latest call, if what its last compaction left is known."""
        self._missed: set[str] = set()
        """What the compactions removed, and the model would still have to fetch."""
        self._unread: set[str] = set()
        """The same for the agent, which has its real re-reads."""
        self._rereading: set[str] = set()
        """The ids of the tool calls that read a removed file."""

    def add_call(self, called: CallAction) -> None:
        compactions = [each for each in called.summarised if each.kind == "compaction"]
        if compactions:
            self._called = called if self._compact(compactions[-1]) else None
        if self._called is None:
            return
        self._called, tokens = called, 0
        for term, source in self._uses.needs.get(called, {}).items():
            if term in self._missed:
                reread = self._uses.build_reread(term, source)
                self._missed -= reread.terms
                tokens += estimate_tokens(reread.text)
        self.found[called] = (tokens, 0)

    def add_message(self, said: MessageAction) -> None:
        held = self._held[said.entry.seq] = self._uses.held[said]
        if self._called is None:
            return
        if said.entry.added.answers in self._rereading and not said.entry.added.error:
            predicted, real = self.found[self._called]
            self.found[self._called] = (predicted, real + said.entry.tokens)
        else:
            self._missed -= held
        for call in said.message.tool_calls:
            files = set(map(self._uses.file_term, parse_activity(call).reads))
            if files & self._unread:
                self._rereading.add(call.id)
                self._unread -= files

    def _compact(self, compaction: Reduction) -> bool:
        """Take note of what is gone. False if the log does not show what the model got."""
        if getattr(compaction.record.event, "opaque", False):
            return False
        kept = compaction.after.entries()
        new = [entry for entry in kept if entry.seq not in self._held]
        gone = set[str]().union(*self._held.values())
        gone.difference_update(*(self._held.get(entry.seq, ()) for entry in kept))
        for message in self._history.messages(new):
            gone -= self._uses.terms(searchable_text(message))
        self._missed, self._unread = gone, set(gone)
        return True
