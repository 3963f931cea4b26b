"""What the agent used from earlier messages, and must read again if a policy took it away.

A tool call uses the names that it spells out (identifiers, file names, hashes), and an edit also
uses the file as it was last read. Both are *terms* here, and a message holds the terms in it.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import lru_cache
from html import unescape

from evs._project import make_relative
from evs.eventstore.bodies import Epoch
from evs.eventstore.events import MessagesMasked
from evs.eventstore.messages import Message, ToolCall
from evs.projections.activity import parse_activity, searchable_text
from evs.projections.history import History
from evs.projections.view import EMPTY, Entry, View
from evs.runtime.simulation.script import CallAction, DropAction, MessageAction, ThreadScript
from evs.runtime.tools.recall import PAGE_CHARS

_WORD = re.compile(r"\w+(?:\.[a-z]{1,4}\b)?")
_NAME = re.compile(r"[^\W_][_.]\w|[a-z][A-Z]|[A-Za-z]\d|\d[A-Za-z]")
_NAME_MIN_CHARS = 6
_LINES_REMEMBERED = 2_000
_RESTORED_FILE = re.compile(r'<file path="([^"\n]*)"')
_FILE = "file "
"""Begins the term for a file's content. No name has a space in it."""


@dataclass(frozen=True)
class Reread:
    """A call that fetches something again, and what it returns."""

    tool: str
    arguments: dict[str, object]
    text: str
    terms: frozenset[str]

    def messages(self, call_id: str) -> tuple[Message, Message]:
        call = ToolCall(call_id, self.tool, self.arguments)
        return Message("assistant", (call,)), Message.result(call_id, self.text)


class TermUsage:
    """For each call of a thread, the terms that its reply took from earlier messages."""

    def __init__(self, history: History, thread: ThreadScript) -> None:
        self._folder = history.info().folder or ""
        said = [action for action in thread.actions if type(action) is MessageAction]
        self._spelled = {s: _extract_names(s.message) for s in said if s.entry.added.calls}
        epochs = {epoch.content: epoch for c in thread.calls if (epoch := c.call.epoch)}
        always = [text for e in history.bodies([*epochs.values()], Epoch) for text in e.system]
        always += [self._folder, *(s.message.text for s in thread.preamble)]
        self._vocabulary = frozenset().union(*self._spelled.values()) - _extract_words(
            "\n".join(always)
        )
        self.held: dict[MessageAction, frozenset[str]] = {}
        self.needs: dict[CallAction, dict[str, MessageAction]] = defaultdict(dict)
        """Each term with the latest message that held it."""
        self._follow(thread)

    def terms(self, text: str) -> frozenset[str]:
        return self._vocabulary & _extract_words(text)

    def file_term(self, path: str) -> str:
        return _FILE + make_relative(path, self._folder)

    def build_reread(self, term: str, source: MessageAction) -> Reread:
        """A file comes back as it was read. A name comes with the page of `recall` that has it."""
        text = searchable_text(source.message)
        if term.startswith(_FILE):
            return Reread("read", {"path": term.removeprefix(_FILE)}, text, self.held[source])
        start = max(0, text.find(term)) // PAGE_CHARS * PAGE_CHARS
        page = text[start : start + PAGE_CHARS]
        terms = self.held[source] if page == text else self.terms(page) | {term}
        return Reread("recall", {"seq": source.entry.seq}, page, terms)

    def _follow(self, thread: ThreadScript) -> None:
        latest: dict[str, MessageAction] = {}
        reads: dict[str | None, list[str]] = {}
        dropped: set[int] = set()
        called, unseen = None, list[MessageAction]()
        for action in thread.actions:
            if type(action) is DropAction:
                dropped |= action.seqs
            elif type(action) is CallAction and action.call.number:
                latest |= {term: said for said in unseen for term in self.held[said]}
                called, unseen = action, []
            elif type(action) is MessageAction:
                added, wanted = action.entry.added, set(self._spelled.get(action, ()))
                for call in action.message.tool_calls:
                    did = parse_activity(call)
                    reads[call.id] = [*map(self.file_term, did.reads)]
                    wanted.update(map(self.file_term, did.edits))
                for term in sorted(wanted & latest.keys(), key=_files_first):
                    if called and latest[term].entry.seq not in dropped:
                        self.needs[called][term] = latest[term]
                files = () if added.error else reads.pop(added.answers, ())
                self.held[action] = self.terms(searchable_text(action.message)).union(files)
                unseen.append(action)


class ContextTerms:
    """The terms that a replayed context holds, kept up to date from its changes."""

    def __init__(self, history: History, uses: TermUsage) -> None:
        self._history, self._uses = history, uses
        self._view = EMPTY
        self._counts: Counter[str] = Counter()
        self._terms: dict[tuple[int, int], frozenset[str]] = {}
        # Each summary repeats most lines of the one before it.
        self._find_in_line = lru_cache(_LINES_REMEMBERED)(uses.terms)

    def note(self, seq: int, terms: frozenset[str]) -> None:
        """Say what a message that was added to the replay holds."""
        self._terms[seq, 0] = terms

    def missing(self, called: CallAction, view: View) -> list[Reread]:
        """What must be fetched before the model could give this call's reply."""
        needs = self._uses.needs.get(called)
        if not needs:
            return []
        left, entered = view.since(self._view)
        self._view = view
        for entry in left:
            self._counts.subtract(self._get_terms(entry))
        for entry in entered:
            self._counts.update(self._get_terms(entry))
        readings, fetched = [], set[str]()
        for term, source in needs.items():
            if self._counts[term] <= 0 and term not in fetched:
                readings.append(self._uses.build_reread(term, source))
                fetched |= readings[-1].terms
        return readings

    def _get_terms(self, entry: Entry) -> frozenset[str]:
        change = entry.changed_by
        if change and type(change.event) is MessagesMasked:
            return frozenset()
        key = (entry.seq, change.seq if change else 0)
        if key not in self._terms:  # a policy wrote it, or cut it
            text = self._history.messages([entry])[0].text
            files = [t for t in self._terms.get((entry.seq, 0), ()) if t.startswith(_FILE)]
            if entry.added.kind == "restored":
                files += (self._uses.file_term(unescape(p)) for p in _RESTORED_FILE.findall(text))
            self._terms[key] = frozenset(files).union(*map(self._find_in_line, text.split("\n")))
        return self._terms[key]


def _extract_words(text: str) -> set[str]:
    return set(_WORD.findall(text))


def _extract_names(message: Message) -> set[str]:
    """The words in a message's calls that are no plain words, and so were seen somewhere."""
    calls = message.tool_calls
    values = Message("assistant", tuple(ToolCall(call.id, "", call.input) for call in calls))
    return {
        w
        for w in _extract_words(searchable_text(values))
        if len(w) >= _NAME_MIN_CHARS and _NAME.search(w)
    }


def _files_first(term: str) -> tuple[bool, str]:
    return not term.startswith(_FILE), term
