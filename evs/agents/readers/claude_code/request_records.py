"""The request records of newer versions, against which the replay is corrected and checked.

A request is logged as the hashes of its messages. Those that Claude Code merged or reworded on
the way out are logged whole, as blobs; the others must hash to what the ordinary records give.
"""

import json
from collections import deque
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from msgspec import structs

from evs.agents.context_diff.diff import draft_rewrite
from evs.agents.readers.claude_code.origins import Blocks, blocks_of, text_of
from evs.agents.readers.files import JsonRecord
from evs.agents.readers.frame_writer import FrameWriter
from evs.eventstore.bodies import Epoch
from evs.eventstore.messages import Message
from evs.eventstore.records import draft_epoch, draft_mask
from evs.projections.view import EMPTY, Entry, View
from evs.providers.parser import parse_messages, parse_tools

_CLEARED = "[Old tool result content cleared]"
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode


def message_hash(message: dict[str, Any]) -> str:
    blocks = [
        {name: value for name, value in block.items() if name != "cache_control"}
        for block in blocks_of(message["content"])
    ]
    text = _canonical({**message, "content": blocks})
    return sha256(text.encode("utf-8", "backslashreplace")).hexdigest()


def parse_blocks(role: str, blocks: Blocks, **fields: Any) -> Message:
    """The one message that these blocks make."""
    (message,) = parse_messages({"role": role, "content": blocks, **fields}, "anthropic")
    return message


@dataclass(slots=True)
class _RequestPrefix:
    """A request's messages up to one of them. Requests share their beginnings."""

    digest: str
    earlier: "_RequestPrefix | None"
    length: int
    view: View | None = None
    """The context up to and including this message, once a call has been checked."""
    matched: bool = False


class RequestRecords:
    def __init__(self, writer: FrameWriter) -> None:
        self.writer = writer
        self.blocks: dict[int, Blocks] = {}
        """Each message's blocks as the log has them, by `seq`."""
        self.queued: set[int] = set()
        """The user's prompts that were sent in mid-turn."""
        self.successors: dict[int, int] = {}
        """For a prompt that went out with other white space, the message that has it as sent."""
        self.epoch: str | None = None
        self._start = _RequestPrefix("", None, 0, EMPTY, matched=True)
        self._requests: dict[str, tuple[_RequestPrefix, str, dict[str, Any]]] = {}
        self._blobs: dict[str, dict[str, Any]] = {}
        self._shapes: dict[str, Epoch] = {}

    @property
    def is_unused(self) -> bool:
        return not self._requests

    def get_current(self, seq: int) -> int:
        while seq in self.successors:
            seq = self.successors[seq]
        return seq

    def shape(self, record: JsonRecord) -> None:
        shape = record["shape"]
        system = tuple(str(block["text"]) for block in blocks_of(shape.get("system") or []))
        self._shapes[record["shapeHash"]] = Epoch(
            system, tuple(parse_tools(shape.get("tools") or []))
        )

    def blob(self, record: JsonRecord) -> None:
        message = record["message"]
        parse_messages(message, "anthropic")  # a malformed blob must not cost every later call
        self._blobs[record["hash"]] = message

    def request(self, record: JsonRecord) -> None:
        keep = record.get("keep") or 0
        last = self._requests.get(record.get("base", ""), (self._start,))[0]
        while last.earlier and last.length > keep:
            last = last.earlier
        if last.length < keep:
            return  # it builds on a request that is not in this file, so it cannot be checked
        for digest in record["tail"]:
            last = _RequestPrefix(str(digest), last, last.length + 1)
        params = {k: v for k, v in (record.get("params") or {}).items() if k != "betas"}
        self._requests[record["id"]] = last, str(record.get("shapeHash")), params

    def settle(self, name: str) -> tuple[bool, bool, dict[str, Any]] | None:
        """Make the context what a request held.

        Says whether all its hashes matched, whether its system text is known, and its parameters.
        """
        if name not in self._requests:
            return None
        last, shape, params = self._requests[name]
        if shape != self.epoch and shape in self._shapes:
            self.writer.change(draft_epoch(self._shapes[shape]))
            self.epoch = shape
        self._arrange(last)
        return last.matched, shape in self._shapes, params

    def _arrange(self, last: _RequestPrefix) -> None:
        view = prefix = self.writer.view()
        unchecked: list[_RequestPrefix] = []
        while last.view is None or (prefix := prefix.first(last.view.length)) is not last.view:
            unchecked.append(last)
            assert last.earlier is not None, "every context begins with the empty one"
            last = last.earlier
        unchecked.reverse()

        entries = view.entries(prefix.length)
        pool = _Pool(self, entries)
        ends, matched = [], last.matched
        for sent in unchecked:
            blob = self._blobs.get(sent.digest)
            digest = pool.take_blob(blob) if blob else pool.take_run(sent.digest)
            sent.matched = matched = matched and digest == sent.digest
            ends.append(prefix.length + len(pool.items))
        items = pool.items if matched else pool.items + pool.left_over()
        if pool.cleared:
            self.writer.change(draft_mask(dict.fromkeys(pool.cleared, _CLEARED), trigger="auto"))
        old = [entry.seq for entry in entries]
        if rewrite := draft_rewrite(old, items, "request", start=prefix.length):
            self.writer.change(rewrite)
        view = self.writer.view()
        for sent, end in zip(reversed(unchecked), reversed(ends), strict=True):
            sent.view = view = view.first(end)


def _identity(role: str, block: dict[str, Any]) -> tuple[str, object]:
    kind = block.get("type")
    if kind == "text":
        return role, block["text"].strip()
    return role, (kind, str(block.get("tool_use_id") or block.get("id") or _canonical(block)))


def _side(entry: Entry) -> str:
    return "user" if entry.added.role == "tool" else entry.added.role


class _Pool:
    """The entries that no checked request holds yet, handed out to the messages that do."""

    def __init__(self, requests: RequestRecords, entries: list[Entry]) -> None:
        self.writer, self.blocks, self.entries = requests.writer, requests.blocks, entries
        self._successors = requests.successors
        self.items: list[int] = []
        self.cleared: list[int] = []
        self._used: set[int] = set()
        self._next = 0
        self._prompts = [n for n, entry in enumerate(entries) if entry.seq in requests.queued]
        self._index: dict[tuple[str, object], deque[int]] = {}
        for place, entry in enumerate(entries):
            identity = _identity(_side(entry), self.blocks[entry.seq][0])
            self._index.setdefault(identity, deque()).append(place)

    def left_over(self) -> list[int]:
        """What is surely a part of the conversation, though no message was found to hold it."""
        unused = (e for place, e in enumerate(self.entries) if place not in self._used)
        return [entry.seq for entry in unused if entry.added.origin != "harness"]

    def take_run(self, digest: str) -> str:
        """The next entries of one role as a message, less its reminders if that fits the hash."""
        run: list[int] = []
        for place in range(self._next, len(self.entries)):
            entry = self.entries[place]
            if place in self._used or entry.added.role == "system":
                continue
            if run and _side(entry) != _side(self.entries[run[0]]):
                break
            run.append(place)
        if not run:
            return ""
        found = self._hash(run)
        if found != digest:
            bare = [place for place in run if self.entries[place].added.origin != "harness"]
            if bare and bare != run and self._hash(bare) == digest:
                run, found = bare, digest
        for place in run:
            self._take(place)
        return found

    def _hash(self, run: list[int]) -> str:
        content = [block for place in run for block in self.blocks[self.entries[place].seq]]
        return message_hash({"role": _side(self.entries[run[0]]), "content": content})

    def take_blob(self, blob: dict[str, Any]) -> str:
        role, blocks = blob["role"], blocks_of(blob["content"])
        fields = {name: value for name, value in blob.items() if name not in ("role", "content")}
        at = 0
        while at < len(blocks):
            at += self._take_blocks(role, blocks, at, fields)
        return message_hash(blob)

    def _take_blocks(self, role: str, blocks: Blocks, at: int, fields: dict[str, Any]) -> int:
        """Find or make the entry for the blocks from `at` on. Returns how many it holds."""
        block = blocks[at]
        places = self._index.get(_identity(role, block))
        while places and places[0] in self._used:
            places.popleft()
        if not places:
            self._add_new(role, block, fields)
            return 1
        place = places.popleft()
        entry = self.entries[place]
        logged = self.blocks[entry.seq]
        sent = blocks[at : at + len(logged)]
        if block.get("content") == _CLEARED and sent != logged:
            self.cleared.append(entry.seq)
            self.blocks[entry.seq] = logged = sent
        added = entry.added
        same = [_identity(role, b) for b in sent] == [_identity(role, b) for b in logged]
        if sent == logged:
            self._take(place)
            return len(logged)
        self._used.add(place)
        self._next = max(self._next, place + 1)
        # A line break is added where messages are merged. The user's part stays what it was.
        sent = sent if same else [block]
        user_text = self.writer.get_message(entry.seq).user_text if same else None
        message = structs.replace(parse_blocks(role, sent, **fields), user_text=user_text)
        self._stage(message, sent, origin=added.origin, kind=added.kind, tool=added.tool)
        if same and added.origin in ("person", "summary"):
            self._successors[entry.seq] = self.items[-1]
        return len(sent)

    def _add_new(self, role: str, block: dict[str, Any], fields: dict[str, Any]) -> None:
        if role == "assistant" or block.get("type") == "tool_result":
            self._add(role, block, fields)
            return
        text = block.get("text", "")
        # A queued prompt is sent inside a reminder. Its lines keep their own event.
        for place in self._prompts:
            words = text_of(self.blocks[self.entries[place].seq])
            if place not in self._used and words and f"\n{words}\n" in text:
                before, _, text = text.partition(f"\n{words}\n")
                self._add_reminder(role, blocks_of(before)[0], fields)
                self._take(place)
                block = blocks_of(text)[0]
        self._add_reminder(role, block, fields)

    def _add_reminder(self, role: str, block: dict[str, Any], fields: dict[str, Any]) -> None:
        self._add(role, block, fields, origin="harness", kind="reminder")

    def _add(
        self, role: str, block: dict[str, Any], fields: dict[str, Any], **details: Any
    ) -> None:
        self._stage(parse_blocks(role, [block], **fields), [block], **details)

    def _stage(self, message: Message, blocks: Blocks, **details: Any) -> None:
        seq = self.writer.add_message(message, staged=True, **details)
        self.blocks[seq] = blocks
        self.items.append(seq)

    def _take(self, place: int) -> None:
        self._used.add(place)
        self._next = max(self._next, place + 1)
        self.items.append(self.entries[place].seq)
