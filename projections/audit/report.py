"""What an audit finds. These structs are also its JSON."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from evs.errors import NotFound
from evs.projections.compaction_cost import CompactionCost
from evs.projections.gaps import Gap
from evs.projections.reductions import Measured
from evs.projections.state import ReductionKind
from evs.projections.user_messages import QUOTE_MIN_CHARS, UserMessage

Verdict = Literal["kept", "reworded", "lost", "unsupported", "unknown"]
FactKind = Literal[
    "rule", "request", "claim", "todo", "file", "error", "decision", "command", "identifier"
]
FactChange = Literal["reversed", "number", "name"]

STATEMENTS = ("rule", "request")
"""The kinds that are the user's own words."""
WORKING_STATE = ("todo", "file", "error", "decision", "command", "identifier")


class Fact(Struct, frozen=True, gc=False):
    """Something that a context held, and what a reduction made of it."""

    kind: FactKind
    text: str
    """The original wording."""
    verdict: Verdict
    seq: int
    """The message that it came from."""
    time: int = 0
    weight: float = 0.0
    """How much it matters beside other facts of its kind."""
    open: bool = False
    """A request that the model had not finished answering, or that was put off until later."""
    evidence: str | None = None
    """What the model still had of it. For a lost fact, the nearest thing, if there is one."""
    evidence_seq: int | None = None
    change: FactChange | None = None
    """For a lost fact: `evidence` says the opposite, or has another number or name."""
    lost_at: int | None = None
    """The reduction that removed it, which may be an earlier one than lists it."""
    survived: int = 0
    """How many summaries had carried it before that."""
    revisited_at: int | None = None
    """For a rule: a later message of the user's that may have changed or withdrawn it."""

    @property
    def standing(self) -> bool:
        """The user would still expect the agent to act on it."""
        return self.kind == "rule" or (self.kind == "request" and self.open)


class Repeat(Struct, frozen=True):
    """A file read again, or a command run again, after a reduction removed the output."""

    kind: Literal["read", "command"]
    text: str
    calls: int
    tokens: int
    """The estimated size of the repeated output."""
    seq: int
    """The first repeat."""


class Rework(Struct, frozen=True):
    calls: int = 0
    tokens: int = 0
    repeats: tuple[Repeat, ...] = ()


class Replaced(Struct, frozen=True):
    """What a reduction took out. Sizes are estimates."""

    messages: int = 0
    tokens: int = 0
    categories: dict[str, int] = {}
    first_seq: int | None = None
    last_seq: int | None = None


class ReductionReport(Struct, frozen=True):
    seq: int
    kind: ReductionKind
    number: int
    """Counts from 1 over the reductions of its kind."""
    trigger: str
    time: int
    frame: str
    main_thread: bool
    call: int | None
    """The first call of its thread that came after it."""
    tokens_before: int | None
    """None if the log lacks the subagent's messages, or the output before it was cut."""
    tokens_after: int
    before_reported: bool
    """`tokens_before` is the agent's own figure, not an estimate."""
    after_reported: bool
    next_prompt_tokens: int | None
    """The size of the next call's prompt, as the provider counted it."""
    unaccounted_tokens: int | None
    """The part of that prompt for which the log has no text, and which no verdict can weigh."""
    summary: str | None
    opaque: bool
    """The model got a summary that the log does not show."""
    replaced: Replaced
    facts: list[Fact]
    rework: Rework = Rework()
    cost: CompactionCost | None = None
    """For a compaction: its cost in parts."""
    measured: Measured = "prompt"
    """What the two sizes are of: see `ReductionSize`."""

    @property
    def name(self) -> str:
        return f"{self.kind} {self.number}"

    @property
    def lost(self) -> list[Fact]:
        """The facts that this reduction removed, without those that were gone before it."""
        return [f for f in self.facts if f.verdict == "lost" and f.lost_at == self.seq]


class Audit(Struct, frozen=True):
    session: str
    agent: str
    matcher: Literal["words", "judge"]
    missing: list[Fact]
    """What the main thread's context lacks now, `lost` or `unknown`, the most important first."""
    unsupported: list[Fact]
    """Lines about the user, in a summary still in the context, that match no words of theirs."""
    rework: Rework
    reductions: list[ReductionReport]
    messages: list[UserMessage] = []
    """All that the user wrote, and what removed each. Unlike a verdict, this is no guess."""
    programs: dict[str, int] = {}
    """The programs that the agent ran again and again and the context omits, with their runs."""
    gaps: list[Gap] = []
    """Why a context may differ from the log, and so from all of the above."""
    judge: str | None = None
    """The model that judged the rules and requests in `missing`, in place of the word match."""
    judge_dropped: int = 0
    """Its verdicts that were dropped, since the cited message does not hold their quotation."""

    @property
    def unseen_messages(self) -> list[UserMessage]:
        """The user's messages that the context neither holds nor quotes whole."""
        return [message for message in self.messages if not message.is_visible]

    def find_last_quotations(self) -> dict[UserMessage, int]:
        """For each unseen message that summaries once quoted, the compaction that ended that."""
        summaries = [
            (each.seq, " ".join((each.summary or "").split()))
            for each in self.reductions
            if each.kind == "compaction" and each.main_thread
        ]
        positions = {seq: index for index, (seq, _) in enumerate(summaries)}
        ends = {}
        for message in self.unseen_messages:
            first = positions.get(message.removal.seq) if message.removal else None
            text = " ".join(message.text.split())
            if (
                first is not None
                and message.session == self.session
                and len(text) >= QUOTE_MIN_CHARS
            ):
                later = (summaries[index] for index in range(first, len(summaries)))
                end = next((seq for seq, summary in later if text not in summary), None)
                if end is not None and end != summaries[first][0]:
                    ends[message] = end
        return ends

    def lost(self, *kinds: str) -> list[Fact]:
        """The facts of these kinds that seem to be gone now."""
        return [f for f in self.missing if f.verdict == "lost" and f.kind in kinds]

    @property
    def lost_rules(self) -> list[Fact]:
        return self.lost("rule")

    @property
    def open_requests(self) -> list[Fact]:
        """The unfinished requests that are gone."""
        return [fact for fact in self.lost("request") if fact.open]

    def reduction(self, compaction: int | None = None, seq: int | None = None) -> ReductionReport:
        """A compaction by its number, or any reduction by its event."""
        for each in self.reductions:
            if each.seq == seq or (each.kind, each.number) == ("compaction", compaction):
                return each
        wanted = f"compaction {compaction}" if seq is None else f"reduction at event {seq}"
        raise NotFound(f"Session {self.session} has no {wanted}. `evs audit --all` lists them.")

    def to_json(self) -> dict[str, Any]:
        plain: dict[str, Any] = msgspec.to_builtins(self)
        return plain
