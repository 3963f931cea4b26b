"""What a compaction restores beside its summary: hook state, the latest calls, recent files."""

from collections.abc import Sequence
from dataclasses import dataclass

from evs.eventstore.bodies import HookReport
from evs.eventstore.events import HookRan
from evs.eventstore.records import Record
from evs.projections.activity import parse_activity
from evs.projections.history import History
from evs.projections.view import Entry
from evs.runtime.markup import nest_tags, quote_tag
from evs.runtime.policies.compaction.state import SummaryState
from evs.runtime.policies.cuts import MARKED_MIN_TOKENS, TokenCounter, clip, take_lines

_FILES_MAX = 5


@dataclass(frozen=True)
class HookState:
    seq: int
    name: str
    state: str

    def text(self, state: str | None = None) -> str:
        return quote_tag("state", self.state if state is None else state, hook=self.name)


def load_hook_states(
    history: History, entries: Sequence[Entry], ran: Sequence[Record]
) -> list[HookState]:
    """Each hook's latest state. For one that has not answered this time, the one before stands."""
    refs = (e.added.ref for e in entries if e.added.kind == "restored")
    records = [*(history.record(ref) for ref in refs if ref), *ran]
    records = [r for r in records if type(r.event) is HookRan and r.event.outcome == "ok"]
    latest = {
        report.name: HookState(record.seq, report.name, report.state)
        for record, report in zip(records, history.bodies(records, HookReport), strict=True)
    }
    return [state for state in latest.values() if state.state.strip()]


def render_hook_states(
    states: Sequence[HookState], tokens: int, count: TokenCounter
) -> dict[int, str]:
    """By the `seq` of each report: its state whole if there is room, and marked as cut if not."""
    texts = {}
    for done, state in enumerate(sorted(states, key=lambda state: len(state.state))):
        each = tokens // (len(states) - done) - count(state.text("")) - MARKED_MIN_TOKENS // 8
        texts[state.seq] = state.text(clip(state.state, each, count))
        tokens -= count(texts[state.seq]) + MARKED_MIN_TOKENS // 8
    return dict(sorted(texts.items()))


def render_recent_work(
    history: History, carried: SummaryState, tail: Sequence[Entry], tokens: int, count: TokenCounter
) -> str:
    """Files come from the log as they were last read, and only if no later call touches them."""
    left = tokens - count(nest_tags("restored")) - MARKED_MIN_TOKENS // 8
    heading = "The last tool calls before the messages below:"
    room = left // 2 - count(quote_tag("calls", heading))
    calls = take_lines(reversed(carried.calls), room, count)[::-1]
    parts = [quote_tag("calls", "\n".join([heading, *calls]))] if calls else []
    left -= sum(map(count, parts))

    replies = history.originals([entry.seq for entry in tail if entry.added.calls])
    later = [parse_activity(call) for reply in replies for call in reply.tool_calls]
    touched = {path for done in later for path in done.reads + done.edits}
    current = [(path, seq) for path, seq in carried.files.items() if seq and path not in touched]
    for path, seq in reversed(current[-_FILES_MAX:]):
        if history.state.entry(seq).tokens < left:
            text = quote_tag("file", history.originals([seq])[0].text, path=path, read_at=seq)
            if count(text) < left:
                parts.append(text)
                left -= count(text) + 1
    return nest_tags("restored", *parts) if parts else ""
