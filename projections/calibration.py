"""How evs's token estimates relate to the counts that a provider reports."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from math import ceil
from typing import Self, TypeVar

from evs.projections.state import Call, Frame

K = TypeVar("K")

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


def fit_sizes(sizes: Mapping[K, int], total: int) -> dict[K, int]:
    """Return the estimated parts of a whole, scaled so that they add up to it. None is 0."""
    estimated = sum(sizes.values())
    fitted, so_far, given = {}, 0, 0
    for name, tokens in sizes.items() if estimated else ():
        so_far += tokens
        if share := so_far * total // estimated - given:
            fitted[name] = share
            given += share
    return fitted


def split_prompt(categories: Mapping[K, int], prompt: int, exact: bool) -> dict[K | str, int]:
    """Return the parts of a prompt, which add up to it.

    What the estimates leave over is `unaccounted`, unless the log is `exact`. Otherwise they are
    scaled, so no part is ever larger than the prompt.
    """
    unaccounted = count_unaccounted(prompt, sum(categories.values()), exact) or 0
    return fit_sizes(dict([*categories.items(), ("unaccounted", unaccounted)]), prompt)


def predict_prompts(calls: Iterable[Call]) -> dict[int, int]:
    """Return, by `seq`, the size of each turn with no reported prompt, such as an aborted one.

    It goes by the reported turns around it, since a bare estimate is off by all that the log lacks.
    A frame that has no reported turn is left out.
    """
    by_frame: dict[Frame, list[Call]] = defaultdict(list)
    for call in calls:
        if call.number:
            by_frame[call.frame].append(call)
    predicted = {}
    for turns in by_frame.values():
        if 0 < sum(call.reported_tokens is None for call in turns) < len(turns):
            fitted = Calibration.fit_thread(turns)
            for before, call, after in _iter_unreported(turns):
                predicted[call.record.seq] = _predict_between(before, call, after, fitted)
    return predicted


def _iter_unreported(turns: list[Call]) -> Iterator[tuple[Call | None, Call, Call | None]]:
    """Each unreported turn, between the nearest reported ones with no reduction in the way."""
    before, last = None, turns[0]
    waiting: list[Call] = []
    for call in turns:
        if call.view.shared_with(last.view).length < last.view.length:
            yield from ((before, each, None) for each in waiting)
            before, waiting = None, []
        if call.reported_tokens:
            yield from ((before, each, call) for each in waiting)
            before, waiting = call, []
        else:
            waiting.append(call)
        last = call
    yield from ((before, each, None) for each in waiting)


def _predict_between(
    before: Call | None, call: Call, after: Call | None, fitted: "Calibration"
) -> int:
    estimated = call.estimated_tokens
    if before and after:
        span = max(1, after.estimated_tokens - before.estimated_tokens)
        share = min(1.0, max(0.0, (estimated - before.estimated_tokens) / span))
        return round(before.prompt_tokens + share * (after.prompt_tokens - before.prompt_tokens))
    near = before or after
    if near is None:
        return fitted.predict(estimated)
    scaled = estimated * near.prompt_tokens // max(1, near.estimated_tokens, estimated)
    return max(Calibration.anchor(near).predict(estimated), min(scaled, estimated))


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
