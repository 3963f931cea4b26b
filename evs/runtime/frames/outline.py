"""The words that open and close a frame: its outline, its brief, and its report."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from evs.eventstore.bodies import Goal, Outcome
from evs.eventstore.tokens import MESSAGE_OVERHEAD_TOKENS, estimate_tokens
from evs.projections.frame_index import FrameIndex
from evs.projections.history import History
from evs.projections.reach import Reach, reach_all
from evs.projections.state import Frame
from evs.runtime.cuts import split_attachments
from evs.runtime.markup import nest_tags, quote_tag, remove_note

OUTLINE_TOKENS = 3_000
OUTLINE_MIN_TOKENS = 1_000

_INTRODUCTION = "Where your frame stands in the work, from the outermost frame inwards."
_ANCESTORS_MAX = 48
_ARTIFACTS_SHOWN = 100
_NAMED_MAX = 8
_NOTE_TOKENS = 200


def render_brief(frame_id: str, goal: Goal) -> str:
    return nest_tags("brief", "Work on this frame now.", *_render_goal(goal), frame=frame_id)


def render_report(frame_id: str, title: str, status: str, outcome: Outcome) -> str:
    """What a parent is told of a frame that has closed."""
    parts = [quote_tag("title", title), *_render_outcome(outcome)]
    return nest_tags("frame", *parts, id=frame_id, status=status)


def render_outline(
    history: History,
    index: FrameIndex,
    parent: Frame,
    child: str,
    tokens: int,
    reach: Reach = reach_all,
) -> str:
    """What a new child of `parent` is told of the work, in at most this many tokens."""
    return _Outline(history, index, child, tokens, reach).under(parent)


def clip_head(text: str, tokens: int, rest: str) -> str:
    """The text's beginning. `rest` is the call that returns all of it."""
    if (size := estimate_tokens(text)) <= tokens:
        return text
    head = text[: len(text) * tokens // size]
    while estimate_tokens(head) > tokens:
        head = head[: len(head) * 3 // 4]
    return f"{head}… [{len(text) - len(head):,} more characters: {rest}]"


def _render_goal(goal: Goal) -> list[str]:
    fields = {"title": goal.title, "criteria": goal.criteria, "details": goal.brief}
    return [quote_tag(name, text) for name, text in fields.items() if text]


def _render_outcome(outcome: Outcome) -> list[str]:
    return [quote_tag(name, text) for name, text in _outcome_fields(outcome).items() if text]


def _outcome_fields(outcome: Outcome) -> dict[str, str]:
    artifacts = list(outcome.artifacts[:_ARTIFACTS_SHOWN])
    if more := len(outcome.artifacts) - len(artifacts):
        artifacts.append(f"and {more:,} more")
    return {
        "summary": outcome.summary,
        "results": outcome.results,
        "decisions": "\n".join(outcome.decisions),
        "artifacts": "\n".join(artifacts),
    }


class _Outline:
    """Spends the budget on the requests, then on goals, then on the rest; nearest first."""

    def __init__(
        self, history: History, index: FrameIndex, child: str, tokens: int, reach: Reach
    ) -> None:
        self._history, self._index, self._child, self._reach = history, index, child, reach
        self._tokens = tokens - _NOTE_TOKENS
        frame = nest_tags("outline", _INTRODUCTION)
        self._left = self._tokens - estimate_tokens(frame) - MESSAGE_OVERHEAD_TOKENS
        self._unshown: list[Frame] = []
        self._incomplete: list[Frame] = []

    def under(self, parent: Frame) -> str:
        requests = self._requests(parent)
        goals = self._goals(parent)
        levels = []
        for frame, goal in goals.items():
            parts = [*goal, *self._progress(frame, goals)]
            levels.append(nest_tags("ancestor", *parts, id=frame.id) if parts else "")
        above = next(reversed(goals)).parent if goals else parent
        above = above if above and self._is_in_reach(above) else None
        return nest_tags("outline", _INTRODUCTION, *requests, *reversed(levels), self._note(above))

    def _is_in_reach(self, frame: Frame) -> bool:
        return self._reach(frame.opened)

    def _fits(self, text: str, reserve: int = 0) -> bool:
        size = estimate_tokens(text) + 1
        if size > self._left - reserve:
            return False
        self._left -= size
        return True

    def _requests(self, parent: Frame) -> list[str]:
        progress = self._index.get(parent).progress
        names = {progress.latest_request: "latest", progress.first_request: "first"}
        seqs = [seq for seq in sorted(names) if seq and self._reach(self._history.record(seq))]
        parts = []
        for seq, message in zip(seqs, self._history.originals(seqs), strict=True):
            text = clip_head(split_attachments(message)[0], self._tokens // 7, f"recall(seq={seq})")
            parts.append(quote_tag("request", text, of="person", which=names[seq]))
        return [part for part in parts if self._fits(part)]

    def _goals(self, parent: Frame) -> dict[Frame, list[str]]:
        """The nearest ancestors, with half of what is left at most."""
        frames = list(islice(filter(self._is_in_reach, _walk_up(parent)), _ANCESTORS_MAX))
        opened = [frame.opened for frame in frames if frame.opened]
        goals = chain(self._history.bodies(opened, Goal), [Goal("")])  # the root has none
        reserve = self._left // 2
        shown: dict[Frame, list[str]] = {}
        for frame, goal in zip(frames, goals, strict=False):
            parts = self._clipped(frame, title=goal.title, criteria=goal.criteria, share=12)
            if not self._fits(nest_tags("ancestor", *parts, id=frame.id), reserve if shown else 0):
                break
            shown[frame] = parts
        return shown

    def _progress(self, frame: Frame, ancestors: Iterable[Frame]) -> list[str]:
        """An ancestor's summary, its finished children in order, and those still to come."""
        summary = remove_note(self._history.summary(frame) or "")
        parts = self._clipped(frame, summary=summary, share=5)
        if parts and not self._fits(parts[0]):
            parts = []
            self._incomplete.append(frame)
        notes = self._index.get(frame)
        waiting = chain(notes.planned.values(), notes.running.values())
        others = (other for other in waiting if other.id != self._child and other not in ancestors)
        coming = self._children(frame, others, reserve=self._left * 2 // 3)
        return [*parts, *reversed(self._children(frame, self._index.finished(frame))), *coming]

    def _children(self, parent: Frame, frames: Iterator[Frame], reserve: int = 0) -> list[str]:
        parts, frames = [], filter(self._is_in_reach, frames)
        for frame in frames:
            goal, outcome = self._history.goal(frame), self._history.outcome(frame)
            fields = _outcome_fields(outcome) if outcome else {"criteria": goal.criteria}
            summary = fields.pop("summary", "")
            words = [
                *self._clipped(frame, title=goal.title, share=24),
                *self._clipped(frame, summary=summary, share=5),
                *self._clipped(frame, **fields, share=24),
            ]
            part = nest_tags("frame", *words, id=frame.id, status=frame.status)
            if not self._fits(part, reserve):
                self._unshown += [frame, *islice(frames, _NAMED_MAX)]
                self._incomplete.append(parent)
                break
            parts.append(part)
        return parts

    def _clipped(self, frame: Frame, /, share: int, **fields: str) -> list[str]:
        """Each text in its tag, cut to one `share` of the budget."""
        tokens, rest = self._tokens // share, f'recall(frame="{frame.id}")'
        return [
            quote_tag(name, clip_head(text, tokens, rest)) for name, text in fields.items() if text
        ]

    def _note(self, above: Frame | None) -> str:
        """Names what is left out, and the frames whose recall lists all of it."""
        lines = []
        if above is not None:
            lines.append(f'Ancestors from {above.id} up to the root: recall(frame="{above.id}")')
        lines += [
            f'More of frame {frame.id} and its children: recall(frame="{frame.id}")'
            for frame in list(dict.fromkeys(self._incomplete))[:_NAMED_MAX]
        ]
        lines += [
            f"{frame.id} ({frame.status}): {self._history.goal(frame).title[:40]}"
            for frame in self._unshown[:_NAMED_MAX]
        ]
        while lines and estimate_tokens(quote_tag("left-out", "\n".join(lines))) >= _NOTE_TOKENS:
            lines.pop()
        return quote_tag("left-out", "\n".join(lines)) if lines else ""


def _walk_up(frame: Frame | None) -> Iterator[Frame]:
    while frame is not None:
        yield frame
        frame = frame.parent
