"""How evs's token estimates relate to the counts that a provider reports."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil
from typing import Self

from evs.projections.state import Call

# A provider adds some hundred tokens of its own, which would dominate a small request's ratio.
DAMPING_TOKENS = 1_000
SCALE_MIN, SCALE_MAX = 0.5, 2.5


def count_unaccounted(reported: int | None, estimated: int, exact: bool) -> int | None:
    """Return the reported tokens that the log has no text for, or None if none were reported.

    An `exact` log holds the whole request, so any gap is only the estimate's error.
    """
    if exact:
        return 0
    return max(0, reported - estimated) if reported else None


@dataclass(frozen=True)
class Calibration:
    """A prompt's size in provider tokens is `scale` times its estimate, plus `overhead`."""

    scale: float = 1.0
    overhead: int = 0

    def predict(self, estimated_tokens: int) -> int:
        return self.overhead + round(self.scale * estimated_tokens)

    @classmethod
    def anchor(cls, call: Call) -> Self:
        """Start from a call's reported size, and take what came after it as estimated."""
        return cls(overhead=call.prompt_tokens - call.estimated_tokens)

    @classmethod
    def fit_request(cls, reported: int, estimated: int) -> Self:
        """Fit one request that the log holds whole, so that nearly all of the gap is scale."""
        if reported < estimated * SCALE_MIN:  # a server that cut the prompt, or counts a part of it
            return cls()
        scale = _fit_scale(reported, estimated)
        return cls(scale, min(DAMPING_TOKENS, max(0, ceil(reported - scale * estimated))))

    @classmethod
    def fit_thread(cls, calls: Iterable[Call]) -> Self:
        """Fit a thread whose log may lack part of each prompt, such as the system text.

        The scale comes only from stretches in which the context grew at its end, since after a
        compaction agents put back files that they do not log.
        """
        measured = [call for call in calls if call.number and call.reported_tokens]
        if not measured:
            return cls()
        first = start = last = measured[0]
        reported = estimated = 0
        for call in measured:
            if call.view.shared_with(last.view).length < last.view.length:
                start = call
            reported += call.prompt_tokens - start.prompt_tokens
            estimated += call.estimated_tokens - start.estimated_tokens
            last = call
        scale = _fit_scale(reported, estimated)
        return cls(scale, max(0, round(first.prompt_tokens - scale * first.estimated_tokens)))


def _fit_scale(reported: int, estimated: int) -> float:
    ratio = (reported + DAMPING_TOKENS) / max(1, estimated + DAMPING_TOKENS)
    return min(SCALE_MAX, max(SCALE_MIN, ratio))
