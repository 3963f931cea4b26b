"""Which messages leave Claude Code's context when its popped frames are folded.

A frame keeps the replies that pushed and popped it, with all their results, so its summary stays
where the model wrote it and no call loses its result. The replies between them go. What the
user said meanwhile stays, and so does the reply that each such message answers.
"""

from collections.abc import Iterable, Sequence
from typing import TypedDict

from evs.agents.claude_code import notes
from evs.agents.claude_code.live import LiveSession
from evs.agents.claude_code.recap import list_marked_frames
from evs.eventstore.events import FramePushed, MessageAdded
from evs.projections.view import Entry
from evs.runtime.markup import quote_tag

# A context that is full is folded in place of a summary only if that frees this much of it.
NEEDED_SHARE = 0.5
_FOLDED = quote_tag("note", "The work in popped frames has left this context. Recall can read it.")


class PluginMessage(TypedDict):
    """A message, as the plugin's module describes it."""

    role: str
    text: str
    calls: Sequence[str]
    answers: Sequence[str]


def drop_popped_frames(
    live: LiveSession, rows: Sequence[PluginMessage], *, needed: bool
) -> list[int | str] | None:
    """The new context: the numbers of the rows that stay, and texts to add. None for no change."""
    if live.history is None:
        return None
    spans = _find_popped_spans(live)
    gone = find_messages_inside(rows, spans)
    entries = live.history.state.root.view.entries()
    left = find_messages_inside([_to_plugin_message(entry) for entry in entries], spans)
    freed = sum(entries[index].tokens for index in left)
    if not gone or (needed and freed < NEEDED_SHARE * sum(entry.tokens for entry in entries)):
        return None
    first = min(gone)
    staying = [
        index
        for index, row in enumerate(rows)
        if index not in gone and not (index > first and _is_thinking(row))
        if not row["text"].startswith(_FOLDED)
    ]
    # A reminder, or a prompt typed in mid-turn, goes with the row that it came after.
    texts = {rows[index]["text"].strip() for index in staying}
    messages = live.history.messages(entries)
    kept = [
        entry
        for index, entry in enumerate(entries)
        if index not in left
        and (entry.added.role in ("assistant", "tool") or messages[index].text.strip() in texts)
    ]
    return [*staying, f"{_FOLDED}\n{notes.build_pop_note(live, kept)}".strip()]


def _is_thinking(row: PluginMessage) -> bool:
    """Thinking is signed together with all that came before it, which has now changed."""
    return row["role"] == "assistant" and not (row["text"] or row["calls"])


def find_messages_inside(
    rows: Sequence[PluginMessage], spans: Iterable[tuple[str, str]]
) -> set[int]:
    """The replies and results strictly between the two calls of any span.

    A reply that the user answered is not among them: "the second one" needs its question.
    A push that is not among the rows went with a compaction, so its frame holds their beginning.
    """
    exchange_of: dict[str, int] = {}
    exchanges: list[int] = []
    waiting: set[str] = set()
    count, replying = 0, False
    for row in rows:
        count += row["role"] == "assistant" and not replying and not waiting
        replying = row["role"] == "assistant"
        waiting.update(row["calls"])
        waiting.difference_update(row["answers"])
        exchange_of |= dict.fromkeys(row["calls"], count)
        exchanges.append(count)
    inside = {
        exchange
        for push, pop in spans
        for exchange in range(exchange_of.get(push, 0) + 1, exchange_of.get(pop, 0))
    }
    return {
        index
        for index, (row, exchange) in enumerate(zip(rows, exchanges, strict=True))
        if exchange in inside and (row["role"] == "assistant" or row["answers"])
    } - _find_answered_replies(rows)


def _find_answered_replies(rows: Sequence[PluginMessage]) -> set[int]:
    """The rows without calls that end a turn, where a prompt follows."""
    answered: set[int] = set()
    reply: list[int] = []
    for index, row in enumerate(rows):
        if row["calls"] or row["answers"]:
            reply = []
        elif row["role"] == "assistant":
            reply.append(index)
        elif row["role"] == "user":
            answered.update(reply)
            reply = []
    return answered


def _find_popped_spans(live: LiveSession) -> list[tuple[str, str]]:
    """The ids of the calls that pushed and popped each frame that is not inside a popped one."""
    assert live.history is not None
    events = (record.event for record in live.history.state.records)
    pops = {e.ref: e.answers for e in events if type(e) is MessageAdded and e.ref and e.answers}
    return [
        (frame.pushed.event.call or "", pops[frame.closed.seq])
        for frame in list_marked_frames(live.history)
        if frame.closed and frame.closed.seq in pops
        if frame.parent and not frame.parent.closed
        if frame.pushed and isinstance(frame.pushed.event, FramePushed)
    ]


def _to_plugin_message(entry: Entry) -> PluginMessage:
    added = entry.added
    # The plugin is given no row for a reminder.
    role = "system" if added.kind in ("reminder", "restored") else added.role
    return PluginMessage(
        role=role, text="", calls=added.calls, answers=[*filter(None, [added.answers])]
    )
