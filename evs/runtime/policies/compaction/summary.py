"""The model-free summariser: a ledger in words, the most important part first served."""

from collections.abc import Sequence
from dataclasses import dataclass

from evs.runtime.markup import nest_tags, quote_tag
from evs.runtime.policies.compaction.state import SummaryState, rank_by_weight
from evs.runtime.policies.cuts import MARKED_MIN_TOKENS, Count, clip, line

MODEL_FREE = "model-free"

_PREAMBLE = "This stands for earlier messages. It is a record, and not a request from the user."
_NOTES_HEADING = "The assistant reported:"
_PATH_MAX_CHARS = 200


@dataclass(frozen=True)
class _Section:
    tag: str
    heading: str
    lines: Sequence[str]
    share: float
    """How much it may take of what the sections before it have left."""
    weights: Sequence[float] = ()
    """Which lines to prefer if not all fit. Without them, the latest."""

    def worded(self, tokens: int, count: Count, tagged: bool) -> str:
        room = int(tokens * self.share) - count(self._framed("(999 more)", tagged))
        order = rank_by_weight(self.weights or range(len(self.lines)))
        taken = []
        for index in order:
            needs = count(f"- {self.lines[index]}\n")
            if needs <= room:
                taken.append(index)
                room -= needs
        if not taken:
            return ""
        lines = [f"- {self.lines[index]}" for index in sorted(taken)]
        more = [f"({len(order) - len(taken)} more)"] if len(taken) < len(order) else []
        return self._framed("\n".join(lines + more), tagged)

    def _framed(self, text: str, tagged: bool) -> str:
        body = f"{self.heading}\n{text}"
        return quote_tag(self.tag, body) if tagged else body


def render_summary(ledger: SummaryState, tokens: int, count: Count) -> str:
    """What a compaction leaves. Each part has its own tag, so that none can pose as another."""
    return nest_tags("summary", _PREAMBLE, *_parts(ledger, _inside(tokens, count), count, True))


def render_plain_summary(ledger: SummaryState, tokens: int, count: Count) -> str:
    """The same for people, and for a summary that will be quoted as a whole."""
    parts = _parts(ledger, tokens, count, False)
    if len(parts) == 1 and len(ledger.notes) == 1:  # a lone remark needs no heading
        return parts[0].removeprefix(f"{_NOTES_HEADING}\n- ")
    return "\n".join(parts)


def account_tokens(ledger: SummaryState, tokens: int, count: Count) -> int:
    """What a summary of `tokens` leaves for a model's prose, beside the computed parts."""
    left = _inside(tokens, count)
    for section in _computed(ledger):
        left -= count(section.worded(left, count, True)) + 1
    return left - count(quote_tag("account", ""))


def _inside(tokens: int, count: Count) -> int:
    return tokens - count(nest_tags("summary", _PREAMBLE)) - MARKED_MIN_TOKENS // 8


def _computed(ledger: SummaryState) -> list[_Section]:
    edited = set(ledger.edited)
    read = [line(path, _PATH_MAX_CHARS) for path in ledger.files if path not in edited]
    changed = [line(path, _PATH_MAX_CHARS) for path in ledger.edited]
    return [
        _Section(
            "rules",
            "The user's rules, word for word:",
            [*ledger.rules],
            0.65,
            [*ledger.rules.values()],
        ),
        _Section("edited", "Files edited:", changed, 0.2),
        _Section("read", "Files read:", read, 0.15),
    ]


def _parts(ledger: SummaryState, left: int, count: Count, tagged: bool) -> list[str]:
    def worded(sections: list[_Section]) -> list[str]:
        nonlocal left
        texts = []
        for section in sections:
            texts.append(section.worded(left, count, tagged))
            left -= count(texts[-1]) + 1
        return texts

    rules, edited, read = worded(_computed(ledger))
    account = ""
    room = int(left * (0.6 if ledger.notes else 1)) - count(quote_tag("account", ""))
    if ledger.account and room > MARKED_MIN_TOKENS // 2:
        account = clip(ledger.account, room, count)
        account = quote_tag("account", account) if tagged else account
        left -= count(account) + 1
    said, errors, notes = worded(
        [
            _Section("said", "The user said earlier:", ledger.said, 0.55, [0] * len(ledger.said)),
            _Section("errors", "Tool errors, perhaps since fixed:", ledger.errors, 0.3),
            _Section("notes", _NOTES_HEADING, ledger.notes, 1),
        ]
    )
    return list(filter(None, [account, rules, said, notes, errors, edited, read]))
