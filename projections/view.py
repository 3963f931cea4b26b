"""A context as envelopes: what is in it, in what order, and how large.

A view is a linked list that grows at its end and shares its prefix with the views before it.
So appending, inheriting and rewinding take constant time, one fold keeps the context of every
call, and two neighbouring views are compared in the time of their difference.
"""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from evs.eventstore.events import MessageAdded
from evs.eventstore.records import Record

Category = Literal[
    "system", "tools", "person", "model", "thinking", "tool_calls", "tool_results", "harness",
    "summary",
]  # fmt: skip

_CATEGORY_OF_KIND: dict[str, Category] = {
    "thinking": "thinking",
    "tool_call": "tool_calls",
    "tool_result": "tool_results",
    "summary": "summary",
    "outline": "summary",
    "system_update": "system",
}
_CATEGORY_OF_ORIGIN: dict[str, Category] = {
    "person": "person",
    "model": "model",
    "tool": "tool_results",
    "harness": "harness",
    "summary": "summary",
}


class Entry(Struct, frozen=True, gc=False):
    """One message as a context holds it."""

    seq: int
    added: MessageAdded
    tokens: int
    changed_by: Record | None = None
    """The truncation or the mask whose text the model sees instead."""

    @property
    def category(self) -> Category:
        return _CATEGORY_OF_KIND.get(self.added.kind) or _CATEGORY_OF_ORIGIN[self.added.origin]


class View(Struct, frozen=True, eq=False):
    last: Entry
    earlier: "View"
    length: int
    tokens: int

    def __repr__(self) -> str:
        return f"<View of {self.length} messages, {self.tokens} tokens>"

    def entries(self, keep: int = 0) -> list[Entry]:
        """Return the entries in order, without the first `keep`."""
        found = []
        view = self
        for _ in range(self.length - keep):
            found.append(view.last)
            view = view.earlier
        found.reverse()
        return found

    def plus(self, entries: Iterable[Entry]) -> "View":
        view = self
        for entry in entries:
            view = View(entry, view, view.length + 1, view.tokens + entry.tokens)
        return view

    def first(self, count: int) -> "View":
        view = self
        while view.length > count:
            view = view.earlier
        return view

    def replacing(self, replacements: dict[int, Entry]) -> "View":
        """Return this view with other entries in the place of those with these seqs."""
        waiting = set(replacements)
        tail, view = [], self
        while waiting and view.length:
            entry = view.last
            waiting.discard(entry.seq)
            tail.append(replacements.get(entry.seq, entry))
            view = view.earlier
        return view.plus(reversed(tail))

    def shared_with(self, other: "View") -> "View":
        """Return the longest common prefix, which is what a prompt cache can reuse."""
        mine, theirs = self.first(other.length), other.first(self.length)
        shared = mine
        while mine is not theirs:
            if mine.last != theirs.last:
                shared = mine.earlier
            mine, theirs = mine.earlier, theirs.earlier
        return shared

    def since(self, before: "View") -> tuple[list[Entry], list[Entry]]:
        """Return what left and what entered. A masked or truncated message does both."""
        keep = self.shared_with(before).length
        old, new = before.entries(keep), self.entries(keep)
        if not old:
            return old, new
        had, has = {e.seq: e for e in old}, {e.seq: e for e in new}
        return [e for e in old if has.get(e.seq) != e], [e for e in new if had.get(e.seq) != e]


# The end of every list. Nothing reads its first two fields, since its length is 0.
EMPTY = View(None, None, 0, 0)  # type: ignore[arg-type]
