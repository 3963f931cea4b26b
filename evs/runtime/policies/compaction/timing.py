"""Decide whether it is time to compact."""

from evs.eventstore.events import ROOT
from evs.runtime.policies.compaction.boundaries import find_boundaries, is_at_boundary
from evs.runtime.policies.compaction.plan import Collapse, Compact, Window, plan_compaction
from evs.runtime.policies.situation import Situation

# A compaction that the budget does not force must free this share of its threshold.
_WORTHWHILE_SHARE = 0.25


def find_trigger(situation: Situation, policy: Compact | Window) -> str | None:
    """Return why the policy acts now, as its event will say, or None if it does not."""
    if situation.fits and situation.is_cramped:
        return None
    forced = situation.above(policy.ceiling_share)
    if isinstance(policy, Window):
        return "window" if forced else None
    limit = policy.at_tokens
    if isinstance(policy, Collapse):
        limit, threshold = policy.limit_tokens, _get_threshold(situation, policy)
        due = situation.conversation_tokens > threshold and _is_at_boundary(situation)
        if due and (forced or _is_worthwhile(situation, policy, threshold)):
            return "collapse"
    over = situation.conversation_tokens > limit
    return "budget" if forced or (over and _is_worthwhile(situation, policy, limit)) else None


def will_collapse(situation: Situation, policy: Collapse) -> bool:
    """Whether a reply has just ended a turn, and the user's next message would collapse it."""
    view, threshold = situation.view, _get_threshold(situation, policy)
    if situation.frame.thread != ROOT or situation.is_cramped or not view.length:
        return False
    ended = view.last.added.role == "assistant" and view.last.added.kind == "message"
    over = situation.conversation_tokens > threshold
    return ended and over and _is_worthwhile(situation, policy, threshold)


def _get_threshold(situation: Situation, policy: Collapse) -> float:
    return min(policy.at * situation.room, policy.at_tokens)


def _is_at_boundary(situation: Situation) -> bool:
    return is_at_boundary(situation.entries, find_boundaries(situation.history, situation.entries))


def _is_worthwhile(situation: Situation, policy: Compact, threshold: float) -> bool:
    plan = plan_compaction(situation, policy)
    return plan.tokens_before - plan.tokens_after >= _WORTHWHILE_SHARE * threshold
