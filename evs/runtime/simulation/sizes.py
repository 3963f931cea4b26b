"""From the log's estimates to a provider's tokens, the part that no log holds included."""

from dataclasses import dataclass
from typing import Self

from evs.projections.state import Call
from evs.runtime.policies.meter import DAMPING_TOKENS, SCALE_MAX, SCALE_MIN


@dataclass(frozen=True)
class Sizes:
    """A prompt is `unlogged` tokens, plus `scale` times the estimate for what the log holds."""

    unlogged: int = 0
    scale: float = 1.0

    def of(self, estimated_tokens: int) -> int:
        return self.unlogged + round(self.scale * estimated_tokens)

    @classmethod
    def fitted(cls, calls: list[Call]) -> Self:
        """Fit one thread, from the size of each whole prompt and never from its cached part.

        The scale comes only from stretches in which the context grew at its end, since after a
        compaction agents put back files that they do not log.
        """
        measured = [call for call in calls if call.number and call.reported_tokens]
        if not measured:
            return cls()
        first = start = last = measured[0]
        reported = estimated = DAMPING_TOKENS
        for call in measured:
            if call.view.shared_with(last.view).length < last.view.length:
                start = call
            reported += call.prompt_tokens - start.prompt_tokens
            estimated += call.estimated_tokens - start.estimated_tokens
            last = call
        scale = min(SCALE_MAX, max(SCALE_MIN, reported / max(estimated, 1)))
        return cls(max(0, round(first.prompt_tokens - scale * first.estimated_tokens)), scale)
