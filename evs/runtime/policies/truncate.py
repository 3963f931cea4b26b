"""Cut a tool's output at that tool's limit, before the model first sees it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from evs.errors import BadPolicy
from evs.eventstore.records import Draft, draft_truncation
from evs.eventstore.tokens import estimate_tokens
from evs.projections.view import Entry
from evs.runtime.policies.cuts import MARKED_MIN_TOKENS, clip_message
from evs.runtime.policies.situation import UNLIMITED, Situation, check_range

_SHARE_MIN_TOKENS = 500


@dataclass(frozen=True)
class Truncate:
    """Limits are in recorded estimates, which never move, so an output is cut once or never."""

    max_tokens: int = 10_000
    max_share: float = 0.125
    """No output takes more of the budget than this, unless `tools` names its tool."""
    tools: Mapping[str, int] = field(default_factory=dict)
    """Limits by a tool's name, or by a pattern such as `mcp__*`."""
    spill_tokens: int = 50_000
    """An output larger than this and than its limit leaves only a preview."""
    preview_tokens: int = 500

    def __post_init__(self) -> None:
        sizes = ("max_tokens", "spill_tokens", "preview_tokens")
        check_range(self, MARKED_MIN_TOKENS, UNLIMITED, *sizes)
        check_range(self, 0, 1, "max_share")
        for tool, tokens in self.tools.items():
            if tokens < MARKED_MIN_TOKENS:
                raise BadPolicy(f"Truncate: the limit of {tool} must be at least 80, not {tokens}.")

    def decide(self, situation: Situation) -> list[Draft]:
        share = max(_SHARE_MIN_TOKENS, int(self.max_share * situation.budget.tokens))
        usual = min(self.max_tokens, share)
        drafts = []
        for entry in _find_candidates(situation, min([usual, *self.tools.values()])):
            limit = self._limit(situation.tool_of(entry), usual)
            if entry.tokens > limit:
                spilled = entry.tokens > self.spill_tokens
                tokens = min(limit, self.preview_tokens) if spilled else limit
                [whole] = situation.history.messages([entry])
                shown = clip_message(whole, entry.seq, tokens, estimate_tokens)
                frame = situation.frame.id
                drafts.append(draft_truncation(entry.seq, shown, frame, spilled=spilled))
        return drafts

    def _limit(self, tool: str, usual: int) -> int:
        if tool in self.tools:
            return self.tools[tool]
        if tool == "recall":  # it is how cut text comes back, and it has pages of its own
            return UNLIMITED
        return next((n for pattern, n in self.tools.items() if fnmatchcase(tool, pattern)), usual)


def _find_candidates(situation: Situation, over_tokens: int) -> list[Entry]:
    """The large results. What lies behind a whole budget of other text must go in any case."""
    found, left = [], situation.budget.tokens
    for entry in situation.backwards():
        if (
            entry.tokens > over_tokens
            and entry.added.kind == "tool_result"
            and not entry.changed_by
        ):
            found.append(entry)
        elif (left := left - entry.tokens) < 0:
            break
    return found[::-1]
