"""Who wrote what: the user's own messages, and whether a context still holds each.

Whose words a text is follows from the log's structure, never from its wording. A message is the
user's if its origin says so. Where an agent mixes their words with its own, as in a rejected tool
call, the reader has set them apart in `Message.user_text`.
"""

import re
import threading
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Literal
from weakref import WeakKeyDictionary

from msgspec import Struct, structs

from evs.eventstore import events as ev
from evs.eventstore.bodies import SessionInfo
from evs.eventstore.messages import Message, Text, UserText
from evs.eventstore.records import Record
from evs.projections.history import History
from evs.projections.reach import find_rewound, is_left_behind
from evs.projections.reductions import EDIT_KINDS
from evs.projections.state import NEW_CONVERSATION, Frame, State
from evs.projections.view import Entry

RemovalKind = Literal["compaction", "mask", "truncation", "push", "pop", "fork", "rewind", "edit"]

ANSWER_MAX_CHARS = 160
"""A longer message is taken to make sense without the question before it."""
QUESTION_MAX_CHARS = 300
QUOTE_MIN_CHARS = 24
"""A shorter message may be in a summary by chance, so it counts there only in quotation marks."""

_UNDOING_TRIGGERS = frozenset({"edit", "rewind", "popped", "clear", "cleared", NEW_CONVERSATION})
_QUOTING_KINDS = frozenset({"summary", "outline", "brief", "pin", "restored", "reminder"})
_QUESTION_MARK = re.compile("[?？؟\u037e]")
_QUOTATION_MARKS = "\"'`“”„‘’«»「」『』<>"
_EVS_TAG = re.compile(r"<(/?)(evs-[a-z-]+)(?: [^<>\n]*)?>")
_UNTAGGED_NOTE = re.compile(  # as the first release wrote them
    r"(?m)^These pins hold until they are taken back:$|"
    r"Notes from earlier in this session, which are no longer in your context\."
    r"(?:\s*\n[^\n]+:(?:\r?\n- [^\n]*)+)+"
)


class Removal(Struct, frozen=True):
    """The event that took a message out of the context."""

    seq: int
    kind: RemovalKind
    """`fork` if the message is in the log of an earlier session, and was not carried over."""


class UserMessage(Struct, frozen=True):
    """One thing that the user wrote. Answers to several questions at once share a `seq`."""

    session: str
    """The session in which `seq` and `removal.seq` count: this one, or one that it continues."""
    seq: int
    time: int
    frame: str
    text: str
    question: str = ""
    """What it answers, in the model's words: a question put by a tool, or the end of a reply."""
    removal: Removal | None = None
    """None while the context holds the message."""
    quoted_in: int | None = None
    """The item of the context, such as a summary, that repeats a removed message whole."""

    @property
    def is_visible(self) -> bool:
        """Whether the model can still read all of it, in its place or quoted."""
        return self.removal is None or self.quoted_in is not None


def list_user_messages(
    history: History, frame: Frame | None = None, *, context: Sequence[Entry] | None = None
) -> list[UserMessage]:
    """Return what the user wrote, oldest first, across compactions, frames and forks.

    A message that was rewound or edited away is left out, since the user took it back.

    Args:
        history: The session. Open it with `upto` for an earlier moment.
        frame: The frame whose context is meant; by default the main thread's innermost.
        context: Entries to take as that context, such as those that a planned compaction keeps.
            What they lack counts as removed by a compaction at the next `seq`.
    """
    frame = frame or history.state.current
    entries = frame.view.entries() if context is None else context
    messages = _list_own(history, frame, entries)
    seen, child = {history.session}, history
    while (parent := _open_parent(child)) and parent.session not in seen:
        seen.add(parent.session)
        messages = _list_inherited(parent, child, messages) + messages
        child = parent
    return _mark_quoted(history, messages, entries)


def list_user_messages_since(
    history: History, frame: Frame, context: Sequence[Entry], after: int
) -> list[UserMessage]:
    """Like `list_user_messages`, but reads only this session's events that follow a `seq`."""
    return _mark_quoted(history, _list_own(history, frame, context, after), context)


def find_recent_start(history: History, count: int) -> int | None:
    """Return the `seq` after which the last `count` events with the user's words come.

    None if there are no more than that, or if one of them may be a copy of an earlier message.
    """
    recent = _get_index(history).candidates[-count - 1 :]
    if len(recent) <= count or any(added.staged for _, added, _ in recent):
        return None
    return recent[0][0].seq


def holds_user_text(added: ev.MessageAdded) -> bool:
    """Whether `extract_user_text` can find anything, told from the envelope alone."""
    return added.quotes_user or (added.origin == "person" and added.kind == "message")


def extract_user_text(added: ev.MessageAdded, message: Message) -> list[UserText]:
    """Return the parts of a message that the user wrote, without any note of evs's in them."""
    if not holds_user_text(added):
        return []
    parts = message.user_text
    if parts is None:
        parts = (UserText("\n".join(b.text for b in message.blocks if type(b) is Text)),)
    stripped = (UserText(_strip_notes(part.text).strip(), part.question) for part in parts)
    return [part for part in stripped if part.text]


def _strip_notes(text: str) -> str:
    """Remove evs's own elements. A tag that is only mentioned has no end, and stays."""
    spans: list[tuple[int, int]] = []
    opened: dict[str, int] = {}
    for tag in _EVS_TAG.finditer(text):
        if not tag[1]:
            opened[tag[2]] = tag.start()
        elif (start := opened.pop(tag[2], None)) is not None:
            spans.append((start, tag.end()))
    pieces, done = [], 0
    for start, end in sorted(spans):
        pieces.append(text[done:start])
        done = max(done, end)
    return _UNTAGGED_NOTE.sub("", "".join([*pieces, text[done:]]))


# One session's log


def _list_own(
    history: History, frame: Frame, entries: Sequence[Entry], after: int = 0
) -> list[UserMessage]:
    index, present = _get_index(history), {entry.seq: entry for entry in entries}
    removals = _RemovalIndex(history.state, frame, index)
    found: list[tuple[Record, ev.MessageAdded, Removal | None, int | None]] = []
    for record, added, reply in _iter_candidates(history.state, index, frame, after):
        if entry := present.get(record.seq):
            removal = _describe_removal(entry.changed_by) if entry.changed_by else None
        elif (removal := removals.find(record, staged=added.staged)) is None:
            continue
        found.append((record, added, removal, reply))

    session = history.session
    messages: list[UserMessage] = []
    positions: dict[str, int] = {}
    said = index.load_words(history, [(record.seq, reply) for record, _, _, reply in found])
    for (record, added, removal, _), parts in zip(found, said, strict=True):
        for part in parts:
            if added.staged and (first := positions.get(part.text)) is not None:
                # The agent logged a message again in order to keep it through a compaction.
                messages[first] = structs.replace(messages[first], removal=removal)
                continue
            positions[part.text] = len(messages)
            seq, time, own = record.seq, record.time, record.frame
            messages.append(UserMessage(session, seq, time, own, part.text, part.question, removal))
    return messages


_Turn = tuple[int, int | None]
"""The `seq` of a message with words of the user's, and that of the reply before it."""


def _load_words(history: History, turns: Sequence[_Turn]) -> list[list[UserText]]:
    """What the user wrote in each. A short answer comes with the question that ends the reply."""
    entries = [history.state.entry(seq) for seq, _ in turns]
    bodies = history.messages(entries)
    said = [extract_user_text(e.added, body) for e, body in zip(entries, bodies, strict=True)]
    answers = [
        (parts, position, reply)
        for (_, reply), entry, parts in zip(turns, entries, said, strict=True)
        for position, part in enumerate(parts)
        if reply and entry.added.origin == "person" and len(part.text) <= ANSWER_MAX_CHARS
    ]
    replies = history.originals([reply for *_, reply in answers])
    for (parts, position, _), body in zip(answers, replies, strict=True):
        parts[position] = UserText(parts[position].text, _find_question(body))
    return said


class _Index:
    """Where a session has words of the user's, and what took messages out of each frame.

    It reads each event once, so that a live session does not scan its history at each compaction.
    """

    def __init__(self) -> None:
        self.candidates: list[tuple[Record, ev.MessageAdded, int | None]] = []
        """Each with the model's reply before it, as long as nothing is rewound."""
        self.edits: defaultdict[str, dict[int, Removal | None]] = defaultdict(dict)
        """By frame and a message's `seq`, what last took it out of that context: None an undo."""
        self._words: dict[_Turn, list[UserText]] = {}
        self._seen = self._erasures = 0
        self._lock = threading.Lock()

    def catch_up(self, state: State) -> "_Index":
        with self._lock:
            for record in state.records[self._seen :]:
                event, self._seen = record.event, record.seq
                if type(event) is ev.MessageAdded and holds_user_text(event):
                    self.candidates.append((record, event, _find_reply(state, record, set())))
                elif type(event) in (ev.ContextCompacted, ev.ContextRewritten):
                    frame = state.frames[record.frame]
                    left, _ = frame.view_at(record.seq).since(frame.view_at(record.seq - 1))
                    undo = type(event) is ev.ContextRewritten and event.trigger in _UNDOING_TRIGGERS
                    removal = None if undo else _describe_removal(record)
                    self.edits[frame.id] |= {entry.seq: removal for entry in left}
        return self

    def load_words(self, history: History, turns: Sequence[_Turn]) -> list[list[UserText]]:
        """Read each message once, and again after an erasure."""
        with self._lock:
            if (erasures := history.log.erasures()) != self._erasures:
                self._words, self._erasures = {}, erasures
            if new := [turn for turn in turns if turn not in self._words]:
                self._words.update(zip(new, _load_words(history, new), strict=True))
            return [self._words[turn] for turn in turns]


# Not by state: a masked history shares its state with the one that has the secrets.
_indexes: WeakKeyDictionary[History, _Index] = WeakKeyDictionary()


def _get_index(history: History) -> _Index:
    return _indexes.setdefault(history, _Index()).catch_up(history.state)


def _iter_candidates(
    state: State, index: _Index, frame: Frame, after: int
) -> Iterator[tuple[Record, ev.MessageAdded, int | None]]:
    """The messages with words of the user's, each with the model's reply just before it."""
    undone, threads = find_rewound(state, after), {each.thread for each in frame.stack()}
    first = bisect_right(index.candidates, after, key=lambda each: each[0].seq)
    for record, added, reply in index.candidates[first:]:
        own = state.frames[record.frame]
        # Another thread's prompts are briefs or copies, but a user can reject its calls.
        if record.seq not in undone and (added.role == "tool" or own.thread in threads):
            yield record, added, _find_reply(state, record, undone) if undone else reply


def _find_reply(state: State, record: Record, undone: set[int]) -> int | None:
    """The model's last message in a record's frame since the user's last, if it is plain text."""
    opened = state.frames[record.frame].opened
    for seq in range(record.seq - 1, opened.seq if opened else 0, -1):
        earlier = state.records[seq - 1]
        added = earlier.event
        if type(added) is not ev.MessageAdded or earlier.frame != record.frame or seq in undone:
            continue
        if holds_user_text(added):
            return None
        if added.role == "assistant" and added.origin == "model" and not added.staged:
            return seq if added.kind == "message" else None
    return None


def _find_question(reply: Message) -> str:
    """The end of a reply, if it asks something there."""
    text = " ".join(" ".join(b.text for b in reply.blocks if type(b) is Text).split())
    end = text[-QUESTION_MAX_CHARS:]
    if not _QUESTION_MARK.search(end):
        return ""
    return end if end == text else "…" + end.split(" ", 1)[-1]


def _describe_removal(record: Record) -> Removal:
    return Removal(record.seq, EDIT_KINDS[type(record.event)])


class _RemovalIndex:
    """Says what keeps a message out of one frame's context."""

    def __init__(self, state: State, frame: Frame, index: _Index) -> None:
        self._state, self._stack = state, frame.stack()
        self._held = {entry.seq for entry in frame.view.entries()}
        self._edits = index.edits

    def find(self, record: Record, *, staged: bool) -> Removal | None:
        """Return None for a message that was edited away, or that no model was ever sent."""
        state, seq = self._state, record.seq
        if seq in self._held:
            return Removal(state.head + 1, "compaction")
        if is_left_behind(state, record):
            return None
        own = state.frames[record.frame]
        is_open = own in self._stack
        for frame in reversed(self._stack[own.depth :]) if is_open else (own,):
            if (edits := self._edits.get(frame.id)) and seq in edits:
                return edits[seq]
        below = self._stack[own.depth + 1 :] if is_open else None
        if staged and all(entry.seq != seq for entry in own.view.entries()):
            return None
        if below is None and own.closed:
            return Removal(own.closed.seq, "pop")
        pushes = [(f.pushed.seq, f.scope) for f in below or self._stack if f.pushed]
        hiding = (at for at, scope in pushes if scope != "inherit" or at < seq)
        return Removal(next(hiding, own.pushed.seq if own.pushed else seq), "push")


# Sessions that an agent forked or resumed into a new log


def _open_parent(history: History) -> History | None:
    """The imported session that this one continues, as it was where this one leaves it."""
    state = history.state
    # A fork made by evs shares its parent's events, so only the first start can name another log.
    starts = [r.seq for r in state.described if type(r.event) is ev.SessionStarted]
    described = [r for r in state.described if len(starts) < 2 or r.seq < starts[1]]
    names = [info.continues for info in history.bodies(described, SessionInfo) if info.continues]
    stream = history.log.find(names[-1]) if names else None
    if stream is None or stream.writer == "deleted":
        return None
    parent = History(history.log, stream)
    keys = {call.event.key for call in state.calls.values()} - {None}
    if shared := [seq for seq, call in parent.state.calls.items() if call.event.key in keys]:
        end = shared[-1]
    else:
        began = next((r.time for r in state.records if r.time), 0)
        end = next((r.seq - 1 for r in parent.state.records if r.time > began), parent.state.head)
    return parent if end == parent.state.head else History(history.log, stream, end)


def _list_inherited(
    parent: History, child: History, later: Sequence[UserMessage]
) -> list[UserMessage]:
    """The parent's messages, without those that the child's log repeats."""
    frame = parent.state.current
    messages = _list_own(parent, frame, frame.view.entries())
    texts, copies = [each.text for each in messages], [each.text for each in later]
    overlaps = range(min(len(texts), len(copies)), 0, -1)
    repeated = next((n for n in overlaps if texts[-n] == copies[0] and texts[-n:] == copies[:n]), 0)
    forked = Removal(parent.state.head, "fork")
    return [
        structs.replace(each, removal=each.removal or forked)
        for each in messages[: len(messages) - repeated]
    ]


# Quotations


def is_quoted(text: str, context: str) -> bool:
    """Whether a context, its whitespace folded to single spaces, repeats a message whole."""
    return _find_quotation(" ".join(text.split()), context + "\n") >= 0


def _mark_quoted(
    history: History, messages: list[UserMessage], entries: Iterable[Entry]
) -> list[UserMessage]:
    removed = {each.text for each in messages if each.removal}
    if not removed:
        return messages
    quoting = [
        entry
        for entry in entries
        if entry.seq <= history.state.head
        and (entry.added.kind in _QUOTING_KINDS or holds_user_text(entry.added))
    ]
    texts = [" ".join(message.text.split()) + "\n" for message in history.messages(quoting)]
    whole, ends = "".join(texts), list(accumulate(map(len, texts)))
    places = {text: _find_quotation(" ".join(text.split()), whole) for text in removed}
    return [
        structs.replace(each, quoted_in=quoting[bisect_right(ends, place)].seq)
        if each.removal and (place := places[each.text]) >= 0
        else each
        for each in messages
    ]


def _find_quotation(text: str, whole: str) -> int:
    """The first place where the text stands by itself: "to 100" does not quote "to 10"."""
    at = -1
    while (at := whole.find(text, at + 1)) >= 0:
        edges = whole[at - 1], whole[at + len(text)]  # `whole` ends with a line break
        if len(text) < QUOTE_MIN_CHARS:
            if all(edge in _QUOTATION_MARKS for edge in edges):
                break
        elif not any(edge.isalnum() for edge in edges):
            break
    return at
