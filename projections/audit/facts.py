"""The facts that messages hold: the user's statements, and the state of the work."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from evs._project import make_relative
from evs._text import take_prefix
from evs.eventstore.events import ContextCompacted, MessageAdded
from evs.eventstore.messages import Message, Text
from evs.projections.activity import fold_todos
from evs.projections.audit import cues
from evs.projections.audit.grammar import ParsedText, parse_text
from evs.projections.audit.pastes import LONG_MESSAGE_CHARS, Provenance, trace_sentences
from evs.projections.audit.report import FactKind
from evs.projections.audit.sentences import classify, split_sentences
from evs.projections.history import History
from evs.projections.tool_steps import ToolStep, list_tool_steps
from evs.projections.user_messages import extract_user_text, holds_user_text

_BATCH_MESSAGES = 500
_FACT_MAX_CHARS = 240
_ECHO_MIN_CHARS = 40
_ECHO_REPLIES = 20
_ERROR_SCAN_CHARS = 4_000
_ASKS_WEIGHT = 0.6
_SCRATCH_FOLDERS = ("/tmp/", "/private/tmp/", "/var/folders/")

_DESCRIBING_CUES = frozenset(
    {"never", "always", "do not", "rule", "whenever", "each time", "every time", "at least"}
)
_ERROR_LINE = re.compile(
    r"^[ \t]*(?:E {2,})?((?:[\w.]*(?:Error|Exception)|error(?:\[\w+\])?|ERROR|fatal|panic): .+"
    r"|(?:--- FAIL:|FAILED) \S.+|\S+[:(]\d+[:,\d)]* (?:error\b|undefined: ).+)",
    re.MULTILINE,
)
_NO_CAUSE = re.compile(r"exit(?:ed with)? (?:code|status) \d+\W*$|unrecognized (?:argument|option)")
_REFUSAL = re.compile(r"The user |<tool_use_error>|\[Request interrupted|Command aborted")
_DECISION = re.compile(
    r"\b(?:(?:I|we)(?:'ve| have)? (?:decided|chose|opted|settled on)|decision:|root cause(?: is|:)"
    r"|(?:I'll|we'll|let's) (?:go|stick) with|going with"
    r"|(?:I'll|we'll) use .{3,60} (?:instead|because)"
    r"|the (?:right|best|cleanest|simplest) (?:fix|approach|solution) is)",
    re.IGNORECASE,
)
_IDENTIFIER = re.compile(
    r"https?://(?!localhost|127\.0\.0\.1)[^\s<>\"'`)\]*]+[\w/]"
    r"|\b(?:PR|[Ii]ssue) ?#\d+|\b[A-Z]{2,8}-\d{2,6}\b(?<!-256)"
    r"|(?:(?<=ommit )|(?<=ommit `))(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{7,40}(?![\w-])"
)
_ROUTINE = re.compile(
    r"(?:ls|cd|pwd|cat|echo|grep|rg|find|head|tail|wc|sed|nl|which|sleep|tree|awk|jq|printf|mkdir|for"
    r"|ps|pgrep|p?kill|lsof|stat|file|du|diff|sort|date|(?:python3?|node) -[ce]"
    r"|rm|mv|cp|touch|chmod|git (?:checkout|switch|fetch|pull|stash|restore|worktree|mv|rm|remote)"
    r"|git (?:-C \S+ )?(?:status|diff|log|show|add|commit|branch|rev-parse|ls-\w+|cat-file))\b"
)
_CHANGE_OF_FOLDER = re.compile(r"^cd \S+ *(?:&&|;) *")
_OUTPUT_FILTER = re.compile(r"(?: 2>(?:&1|/dev/null))?(?: \| *(?:head|tail|grep)\b.*)?$")


@dataclass(eq=False)
class SourceFact:
    """A fact before any verdict."""

    kind: FactKind
    text: str
    seq: int
    weight: float = 1.0
    put_off: bool = False
    pasted: bool = False
    revisited_at: int | None = None

    @cached_property
    def said(self) -> ParsedText:
        return parse_text(self.text)


class SessionFacts:
    """Reads each message at most once, and only the kinds of message that can hold a fact."""

    def __init__(self, history: History) -> None:
        self._history = history
        self.steps = list_tool_steps(history)
        self.by_seq: dict[int, list[SourceFact]] = {}
        self.statements: dict[int, list[SourceFact]] = {}
        """The user's sentences, by message."""
        self.with_code: set[int] = set()
        """The user's messages that also hold a block of code, which makes no statement."""
        self.questions: dict[int, list[str]] = {}
        """By message, what a tool had asked the user."""
        self.outputs: set[int] = set()
        """The messages that hold what a command printed."""
        self._answered: dict[str, list[int]] = {}
        """For each thread, the replies with which the model ended a turn."""
        self._folder = (history.info().folder or "").rstrip("/\\")
        self._by_result = {step.result.seq: step for step in self.steps if step.result}
        self._replies: deque[str] = deque(maxlen=_ECHO_REPLIES)
        self._rules: set[str] = set()
        self._read_all()
        self._end_hold_offs()

    def path(self, given: str) -> str:
        """A path from the project's folder, if it is inside that."""
        return make_relative(given, self._folder)

    def is_open(self, source: SourceFact, at: int) -> bool:
        """Whether a request was still waiting for the end of the model's turn at event `at`."""
        if source.kind != "request" or source.weight < _ASKS_WEIGHT:
            return False
        state = self._history.state
        ends = self._answered.get(state.frames[state.record(source.seq).frame].thread, [])
        return source.put_off or bisect_right(ends, source.seq) == bisect_right(ends, at)

    def todos(self, thread: str, upto: int) -> list[SourceFact]:
        """The items of a thread's to-do list that were unfinished at event `upto`."""
        planning = self._planning.get(thread, [])
        end = bisect_left(planning, upto, key=lambda step: step.seq)
        whole_lists = (at for at in reversed(range(end)) if planning[at].did.todos is not None)
        steps = planning[next(whole_lists, 0) : end]
        return [
            SourceFact("todo", todo.text, steps[-1].seq)
            for todo in fold_todos(step.did for step in steps)
            if todo.status in ("pending", "in_progress")
        ]

    @cached_property
    def _planning(self) -> dict[str, list[ToolStep]]:
        by_thread = defaultdict(list)
        for step in self.steps:
            if step.did.todos is not None or step.did.todo_change:
                by_thread[self._history.state.frames[step.frame].thread].append(step)
        return by_thread

    def _read_all(self) -> None:
        state = self._history.state
        added = [(r, r.event) for r in state.records if type(r.event) is MessageAdded]
        last_reply: dict[str, int] = {}
        for start in range(0, len(added), _BATCH_MESSAGES):
            batch = added[start : start + _BATCH_MESSAGES]
            wanted = [r.seq for r, event in batch if _may_hold_facts(event)]
            messages = dict(zip(wanted, self._history.originals(wanted), strict=True))
            for record, event in batch:
                thread = state.frames[record.frame].thread
                if event.origin == "model" and event.kind == "message":
                    self._answered.setdefault(thread, []).append(record.seq)
                    last_reply[thread] = record.seq
                elif event.kind == "tool_call" and last_reply.pop(thread, 0):
                    self._answered[thread].pop()  # it was a remark on the way, not an answer
                elif event.origin == "person":
                    last_reply.pop(thread, None)
                self._read(record.seq, event, messages.get(record.seq))

    def _read(self, seq: int, added: MessageAdded, message: Message | None) -> None:
        if step := self._by_result.get(seq):
            if step.did.command and not step.did.reads:
                self.outputs.add(seq)
            if found := [] if added.error else list(self._work(step)):
                self.by_seq.setdefault(step.seq, []).extend(found)
        if message is None:
            return
        found = []
        if parts := extract_user_text(added, message):
            typed = "\n".join(part.text for part in parts)
            said = [each for part in parts for each in _extract_statements(part.text, seq)]
            self.statements[seq] = said
            self.questions[seq] = [part.question for part in parts if part.question]
            self._mark_echoes(said)
            if "```" in typed:
                self.with_code.add(seq)
            found += [*said, *_extract_identifiers(typed, seq, weight=2)]
        elif added.error:
            found += extract_errors(message.text, seq, failed=True)
        elif added.origin == "model":
            prose = "\n".join(block.text for block in message.blocks if type(block) is Text)
            if prose:
                self._replies.append(prose)
            found += [*_extract_decisions(prose, seq), *_extract_identifiers(prose, seq)]
        if found:
            self.by_seq[seq] = found

    def _mark_echoes(self, said: list[SourceFact]) -> None:
        """A sentence that the model wrote first is quoted back to it, unless it stands alone."""
        rules = {each: _strip_layout(each.text) for each in said if each.kind == "rule"}
        new = {r: t for r, t in rules.items() if len(t) >= _ECHO_MIN_CHARS and t not in self._rules}
        replies = _strip_layout(" ".join(self._replies)) if new and len(said) > 1 else ""
        for rule, text in new.items():
            if text in replies:
                rule.kind, rule.weight, rule.pasted = "request", 0.5, True
            else:
                self._rules.add(text)

    def _end_hold_offs(self) -> None:
        """Edits after the user's next message end a "change nothing yet" that is still in view."""
        spoken = list(self.statements)
        edits = [step.seq for step in self.steps if step.did.edits]
        reductions = self._history.state.reductions
        cuts = [r.record.seq for r in reductions if type(r.record.event) is ContextCompacted]
        for seq, following in pairwise(spoken):
            edit = bisect_right(edits, following)
            if edit < len(edits) and bisect_right(cuts, seq) == bisect_right(cuts, edits[edit]):
                for each in self.statements[seq]:
                    if each.kind == "rule" and cues.HOLD_OFF.search(each.said.folded):
                        each.kind, each.weight = "request", 0.5

    def _work(self, step: ToolStep) -> Iterator[SourceFact]:
        for path in step.did.edits:
            if not (inside := self.path(path)).startswith(_SCRATCH_FOLDERS):
                yield SourceFact("file", inside, step.seq)
        if step.did.command and len(step.did.command) < _FACT_MAX_CHARS:
            command = _OUTPUT_FILTER.sub("", _CHANGE_OF_FOLDER.sub("", step.did.command), count=1)
            if command and "\n" not in command and not _ROUTINE.match(command):
                yield SourceFact("command", command, step.seq)


def _may_hold_facts(added: MessageAdded) -> bool:
    by_model = added.origin == "model" and added.kind != "thinking"
    return by_model or added.error or holds_user_text(added)


def _strip_layout(text: str) -> str:
    """Text as it is copied from a terminal, which wraps lines and renders Markdown."""
    return " ".join(text.replace("*", "").replace("`", "").split())


def _extract_statements(typed: str, seq: int) -> Iterator[SourceFact]:
    share = 1.0 if len(typed) < LONG_MESSAGE_CHARS else 0.6
    for (text, heading), provenance in trace_sentences(typed):
        source = SourceFact("request", text, seq, pasted=provenance is Provenance.PASTED)
        if source.said.terms:
            kind, weight = classify(source.said)
            if source.pasted:
                kind, weight = "request", 0.5
            elif cues.RULE_HEADING.search(heading.lower()):
                kind, weight = "rule", max(weight, 2.0)
            elif provenance is Provenance.DOCUMENT and not _gives_order(source.said):
                kind, weight = "request", min(weight, 1.0)
            source.kind, source.weight = kind, weight * share
            if len(terms := source.said.terms) < 3 and not any(t.is_known for t in terms.values()):
                source.weight *= 0.5  # more likely small talk than a task
            source.put_off = cues.PUT_OFF.search(source.said.folded) is not None
            yield source


def _gives_order(said: ParsedText) -> bool:
    """English has to be worded as an order. In other languages a strong cue has to do."""
    strong = cues.STRONG_RULE.findall(said.folded)
    return bool(cues.ORDER.search(said.folded)) or not _DESCRIBING_CUES.issuperset(strong)


def extract_errors(output: str, seq: int, *, failed: bool) -> list[SourceFact]:
    """The line that says what went wrong. A tool's complaint about its own use is no such line."""
    if _REFUSAL.match(output):
        return []
    if len(output) > 2 * _ERROR_SCAN_CHARS and failed:
        output = f"{take_prefix(output, _ERROR_SCAN_CHARS)}\n{output[-_ERROR_SCAN_CHARS:]}"
    found = [line for line in _ERROR_LINE.findall(output) if not _NO_CAUSE.search(line)]
    lines = dict.fromkeys(take_prefix(line.strip(), _FACT_MAX_CHARS) for line in found)
    return [SourceFact("error", line, seq) for line in list(lines)[: 1 if failed else 3]]


def _extract_decisions(prose: str, seq: int) -> Iterator[SourceFact]:
    for line in prose.splitlines() if _DECISION.search(prose) else ():
        for text, _ in split_sentences(line, code=False) if _DECISION.search(line) else ():
            if _DECISION.search(text) and len(text.split()) > 6 and not text.endswith("?"):
                yield SourceFact("decision", text, seq)


def _extract_identifiers(text: str, seq: int, weight: float = 1) -> list[SourceFact]:
    return [SourceFact("identifier", name, seq, weight) for name in _IDENTIFIER.findall(text)[:10]]
