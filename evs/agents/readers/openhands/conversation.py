"""An OpenHands conversation as events, following the SDK's own view of it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta, timezone
from itertools import groupby
from pathlib import PurePosixPath
from typing import Any

from msgspec import structs

from evs.agents.readers import fields
from evs.agents.readers.base import Files
from evs.agents.readers.fields import count, mapping, optional_text, sequence, string, title_from
from evs.agents.readers.files import JsonRecord, parse_document
from evs.agents.readers.frame_writer import FrameWriter
from evs.agents.readers.openhands import messages
from evs.agents.readers.transcript import DAY_US, ZONE_STEP_US, Transcript, parse_time
from evs.errors import UnreadableLog
from evs.eventstore import events as ev
from evs.eventstore.bodies import Goal, Remark
from evs.eventstore.events import UsageReported
from evs.eventstore.messages import Message
from evs.eventstore.records import Draft, draft_epoch, draft_truncation

STATE_FILE = "base_state.json"
_EVENT_FILE = re.compile(r"event-(\d{1,12})-.*\.json(\.gz|\.zst)?")
_NEW_ROOT = "__root__"
_BOOKKEEPING = (
    "ConversationErrorEvent",
    "ConversationStateUpdateEvent",
    "HookExecutionEvent",
    "InterruptEvent",
    "LLMCompletionLogEvent",
    "PauseEvent",
    "SecurityAnalysisEvent",
    "StreamingDeltaEvent",
    "TokenEvent",
)
_SHARED_COST_NOTE = "Its cost is a share, by tokens, of the total that the log has for its model."
_REMOTE_GAP = "Another agent did the work over ACP, and only that agent's log has its context."
_SUMMARY_NOTE = "The condenser was sent the events to forget as text, with a prompt of its own."


@dataclass(frozen=True)
class CallMetrics:
    model: str | None
    window: int | None
    tokens: UsageReported
    note: str = ""
    time: int | None = None


@dataclass
class ConversationFiles:
    """One conversation."""

    state: JsonRecord = field(default_factory=dict)
    events: list[tuple[str, JsonRecord]] = field(default_factory=list)
    """Each event with its file's name."""
    usages: dict[str, list[CallMetrics]] = field(default_factory=dict)
    """By response id, which may repeat. Events carry no usage: it is all in the state file."""
    zone: timezone | None = None
    """That of the events' times, which name none. If it is not known, this machine's is taken."""

    def time_of(self, event: JsonRecord) -> str | None:
        with suppress(TypeError, ValueError, OverflowError, OSError):
            moment = datetime.fromisoformat(event.get("timestamp", ""))
            return moment.replace(tzinfo=moment.tzinfo or self.zone).astimezone().isoformat()
        return None

    def setting(self, *path: str) -> str | None:
        value: Any = self.state
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return optional_text(value)

    @property
    def is_remote(self) -> bool:
        """Whether another agent does the work, over ACP, and holds the context."""
        return self.setting("agent", "kind") == "ACPAgent"

    @property
    def running(self) -> bool:
        """If so, the state file may be a step behind the events, or ahead of them."""
        return self.setting("execution_status") == "running"


def event_number(file_name: str) -> int | None:
    found = _EVENT_FILE.fullmatch(file_name)
    return int(found[1]) if found else None


def load(files: Files, transcript: Transcript) -> dict[str, ConversationFiles]:
    """Each conversation by its folder, which is empty for the main one."""
    found: dict[str, ConversationFiles] = defaultdict(ConversationFiles)
    paths = sorted(map(PurePosixPath, files.data), key=lambda p: (event_number(p.name) or 0, p))
    for path in paths:
        name = str(path)
        folder = path.parent.parent if path.parent.name == "events" else path.parent
        saved = found["/".join(folder.parts)]
        try:
            record = parse_document(files.text(name))
        except UnreadableLog as error:
            # The newest event may be half written, and is left for the next import.
            if path is not paths[-1] or not saved.running:
                transcript.keep_broken(name, 1, files.text(name), str(error))
            continue
        with transcript.reading(name, 1, record):
            if path.name.startswith(STATE_FILE):
                saved.state = mapping(record)
                saved.usages = _usages(saved.state)
            elif isinstance(record["id"], str) and isinstance(record["kind"], str):
                saved.events.append((name, record))
            else:
                raise TypeError("expected text as the id and the kind")
    for saved in found.values():
        _match_remote_turns(saved)
    offset = next((each for saved in found.values() for each in _iter_offsets(saved)), None)
    for saved in found.values():
        saved.zone = None if offset is None else timezone(timedelta(microseconds=offset))
    return dict(found)


def _iter_offsets(saved: ConversationFiles) -> Iterator[int]:
    """A cost is stamped in UTC as the response arrives, and the response's event just after it."""
    for _, event in saved.events:
        calls = saved.usages.get(optional_text(event.get("llm_response_id")) or "", ())
        local = parse_time(event.get("timestamp"))
        if len(calls) == 1 and calls[0].time and local:
            offset = round((local - calls[0].time) / ZONE_STEP_US) * ZONE_STEP_US
            if abs(offset) < DAY_US:
                yield offset


def _match_remote_turns(saved: ConversationFiles) -> None:
    """Give each turn of an ACP agent its usage, which is filed under the agent's session id."""
    turns = [event for _, event in saved.events if event["kind"] == "ActionEvent"]
    named = {optional_text(event.get("llm_response_id")) for _, event in saved.events}
    usages = [usage for listed in saved.usages.values() for usage in listed]
    # A turn may report nothing, and then it is not known whose the others' usages are.
    if saved.is_remote and len(turns) == len(usages) and named.isdisjoint(saved.usages):
        pairs = zip(turns, usages, strict=True)
        saved.usages = {str(turn.get("llm_response_id")): [usage] for turn, usage in pairs}


def _usages(state: JsonRecord) -> dict[str, list[CallMetrics]]:
    stats = mapping(state.get("stats"))
    found = defaultdict(list)
    by_model = mapping(stats.get("usage_to_metrics") or stats.get("service_to_metrics"))
    for name, metrics in sorted(by_model.items()):
        usages = sequence(metrics.get("token_usages"))
        costs = [fields.cost(entry.get("cost")) for entry in sequence(metrics.get("costs"))]
        calls = _add_costs(list(map(_usage, usages)), costs)
        if len(costs) == len(calls):
            times = (parse_time(entry.get("timestamp")) for entry in metrics.get("costs") or ())
            calls = [replace(call, time=time) for call, time in zip(calls, times, strict=True)]
        for index, (usage, call) in enumerate(zip(usages, calls, strict=True)):
            found[optional_text(usage.get("response_id")) or f"{name}:{index}"].append(call)
    return dict(found)


def _add_costs(calls: list[CallMetrics], costs: list[float | None]) -> list[CallMetrics]:
    """A cost names no response, and a free call has none. The total holds even then."""
    sizes, note = [call.tokens.prompt + call.tokens.output for call in calls], ""
    if len(costs) != len(calls):
        if not any(costs) or not any(sizes):
            return calls
        if len(costs) == sum(map(bool, sizes)):
            remaining = iter(costs)
            costs = [next(remaining) if size else 0.0 for size in sizes]
        else:
            per_token, note = sum(filter(None, costs)) / sum(sizes), _SHARED_COST_NOTE
            costs = [size * per_token for size in sizes]
    return [
        replace(call, tokens=structs.replace(call.tokens, cost=cost), note=note)
        for call, cost in zip(calls, costs, strict=True)
    ]


def _usage(usage: JsonRecord) -> CallMetrics:
    prompt, read, written, output, reasoning = (
        count(usage.get(f"{kind}_tokens"))
        for kind in ("prompt", "cache_read", "cache_write", "completion", "reasoning")
    )
    # The prompt includes the cache for most providers, but not for all.
    fresh = prompt if read > prompt else prompt - read
    fresh -= written if read + written <= prompt else 0
    tokens = UsageReported(0, fresh, read, written, output, reasoning)
    return CallMetrics(
        optional_text(usage.get("model")), count(usage.get("context_window")) or None, tokens
    )


@dataclass(frozen=True, slots=True)
class _ViewEvent:
    """An event in the SDK's view, where a condensation's offset counts them."""

    event: str
    seqs: tuple[int, ...] = ()
    """None for the system prompt. The actions of one response share one."""
    calls: str | None = None
    answers: str | None = None
    loop: str | None = None
    """The action with thinking that opens its unbroken run of actions and results."""


@dataclass(frozen=True, slots=True)
class _Checkpoint:
    """The view just after an event: the first `length` entries of a list that only grows."""

    entries: list[_ViewEvent]
    length: int
    seq: int


class OpenHandsThread:
    def __init__(
        self,
        writer: FrameWriter,
        folder: str,
        saved: ConversationFiles,
        others: dict[str, ConversationFiles],
        usages: dict[str, list[CallMetrics]],
    ) -> None:
        self.writer, self.transcript = writer, writer.transcript
        self.folder, self.saved = folder, saved
        self.others, self.usages = others, usages
        """The subagents and the usages that no conversation has claimed yet."""
        self.view: list[_ViewEvent] = []
        self.marks = {_NEW_ROOT: _Checkpoint([], 0, 0)}
        self.unanswered: set[str] = set()
        self.tasks: dict[str, list[FrameWriter]] = {}
        """The subagents that each tool call started."""
        self.loop: str | None = None
        self.requested = False
        self.tip = _NEW_ROOT

    def read(self) -> None:
        if self.saved.is_remote:
            self.writer.note(ev.GapFound("history"), Remark(_REMOTE_GAP), key="remote")
        for file, batch in self._batches():
            with self.transcript.reading(file, 1, batch[0] if len(batch) == 1 else batch):
                if batch[0]["kind"] not in _BOOKKEEPING:
                    self._go_to(optional_text(batch[0].get("parent_id")) or self.tip)
                self.transcript.at(self.saved.time_of(batch[0]))
                self._event(file, batch)
            mark = _Checkpoint(self.view, len(self.view), self.writer.mark)
            if batch[0]["kind"] in _BOOKKEEPING:
                mark = self.marks.get(optional_text(batch[0].get("parent_id")) or self.tip, mark)
            self.marks.update((event["id"], mark) for event in batch)
            self.tip = batch[-1]["id"]
        if not self.saved.running:
            empty = _NEW_ROOT if self.saved.state.get("head_is_empty") else self.tip
            self._go_to(self.saved.setting("leaf_event_id") or empty)
        for folder in self._waiting():
            self._subagent(folder, None, None)

    def add_other_calls(self) -> None:
        """Add the calls that only the state file knows of, such as the one for a title."""
        if not self.saved.running:
            self.transcript.time = 0
            for response, usages in self.usages.items():
                for number in range(len(usages)):
                    key = f"{response}#{number}" if number else response
                    self._call(key, response, "other", "No event holds this call's request.")

    def _batches(self) -> Iterator[tuple[str, list[JsonRecord]]]:
        def response(pair: tuple[str, JsonRecord]) -> object:
            file, event = pair
            return (event["kind"] == "ActionEvent" and event.get("llm_response_id")) or file

        for _, run in groupby(self.saved.events, response):
            pairs = list(run)
            yield pairs[0][0], [event for _, event in pairs]

    def _go_to(self, event: str) -> None:
        """Move to another branch of the tree, if that is where `event` is."""
        mark = self.marks.get(event)
        if mark and mark.seq != self.writer.mark:
            self.writer.rewind(mark.seq, key=f"back:{event}")
            self.view = mark.entries[: mark.length]
            self.loop = self.view[-1].loop if self.view else None
            answered = {entry.answers for entry in self.view}
            self.unanswered = {e.calls for e in self.view if e.calls and e.calls not in answered}

    def _event(self, file: str, batch: list[JsonRecord]) -> None:
        event = batch[0]
        key, kind = event["id"], event["kind"]
        if kind != "ActionEvent" and kind not in messages.RESULT_KINDS:
            self.loop = None
        if kind == "SystemPromptEvent":
            self.writer.change(draft_epoch(messages.epoch(event)), key=key)
            self.view.append(_ViewEvent(key))
        elif kind == "MessageEvent":
            self._said(key, event)
        elif kind == "ActionEvent":
            self._actions(key, batch)
        elif kind in messages.RESULT_KINDS:
            self._result(key, event)
        elif kind == "Condensation":
            self._condense(key, event)
        elif kind == "CondensationRequest":
            self.requested = True
        elif kind not in _BOOKKEEPING:
            self.transcript.keep_unknown(file, 1, event, kind)

    def _said(self, key: str, event: JsonRecord) -> None:
        said = messages.said(event)
        if said[0][1] == "model":
            self._turn(key, event)
        seqs = tuple(
            self.writer.add_message(*pair, key=f"{key}.{n}") for n, pair in enumerate(said)
        )
        self.view.append(_ViewEvent(key, seqs))

    def _actions(self, key: str, batch: list[JsonRecord]) -> None:
        reply = messages.actions(batch)
        self._turn(key, batch[0])
        seq = self.writer.add_message(reply, key=key)
        for event, call in zip(batch, reply.tool_calls, strict=True):
            self.loop = event["id"] if event.get("thinking_blocks") else self.loop
            self.view.append(_ViewEvent(event["id"], (seq,), calls=call.id, loop=self.loop))
            self.unanswered.add(call.id)
            if self.others:
                self._delegate(call.id, call.arguments())

    def _result(self, key: str, event: JsonRecord) -> None:
        whole, shown = messages.result(event)
        result = whole.tool_result
        assert result is not None
        for child in self.tasks.pop(result.call_id, ()):
            child.pop(shown.text, failed=result.is_error)
        # The SDK sends neither a second result for a call nor one whose call has left the view.
        sent = result.call_id in self.unanswered
        seq = self.writer.add_message(
            whole, key=key, tool=optional_text(event.get("tool_name")), staged=not sent
        )
        if sent:
            self.unanswered.remove(result.call_id)
            self.view.append(_ViewEvent(key, (seq,), answers=result.call_id, loop=self.loop))
            if shown != whole:
                self.writer.change(draft_truncation(seq, shown), key=f"{key}:cut")

    def _turn(self, key: str, event: JsonRecord) -> None:
        if self.unanswered:
            self.view = _without(
                self.view, {e.event for e in self.view if e.calls in self.unanswered}
            )
            self.unanswered = set()
            rewritten = ev.ContextRewritten(0, _seqs(self.view), "unanswered")
            self.writer.change(Draft(rewritten), key=f"{key}:repair")
        self._call(key, optional_text(event.get("llm_response_id")), "turn")

    def _call(self, key: str, response: str | None, purpose: ev.Purpose, note: str = "") -> None:
        waiting = self.usages.get(response or "")
        usage = waiting.pop(0) if waiting else None
        model = usage.model if usage else self.saved.setting("agent", "llm", "model")
        # A fork copies events with their ids, whereas some providers repeat a response id.
        same = fields.hash_values(key, response)
        window = usage.window if usage else None
        called = ev.ModelCalled(
            model, purpose, window=window, response=response, key=f"openhands:{same}"
        )
        note = f"{note} {usage.note}".strip() if usage else note
        # An ACP agent reports one usage for all the calls of a turn.
        tokens = structs.replace(usage.tokens, summed=self.saved.is_remote) if usage else None
        self.writer.add_call(called, tokens, note, key=key)

    def _condense(self, key: str, event: JsonRecord) -> None:
        forgotten = set(map(string, sequence(event.get("forgotten_event_ids"))))
        text, offset = event.get("summary"), event.get("summary_offset")
        view = [entry for entry in self.view if entry.event not in forgotten]
        summary = None
        if text is not None:
            message, place = Message.of("user", string(text)), count(offset)
            self._call(key, optional_text(event.get("llm_response_id")), "summary", _SUMMARY_NOTE)
            seq = self.writer.add_message(message, "summary", key=f"{key}:summary", staged=True)
            if offset is not None:
                summary = seq
                view.insert(place, _ViewEvent(f"{key}-summary", (seq,)))
        whole = {entry.event for entry in _without(self.view, forgotten)} | {f"{key}-summary"}
        self.view = [entry for entry in view if entry.event in whole]
        trigger, self.requested = "request" if self.requested else "auto", False
        self.writer.change(Draft(ev.ContextCompacted(_seqs(self.view), trigger, summary)), key=key)

    def _waiting(self) -> list[str]:
        """This conversation's unclaimed subagents that have been given a task, oldest first."""
        prefix = f"{self.folder}/subagents".lstrip("/")
        own = [f for f, s in self.others.items() if f.rpartition("/")[0] == prefix and _brief(s)]
        return sorted(own, key=lambda f: (str(self.others[f].events[0][1].get("timestamp")), f))

    def _delegate(self, call: str, arguments: JsonRecord) -> None:
        """No id links a call to the subagents that it starts, but their first prompts do."""
        tasks = arguments.get("tasks")
        asked = dict(tasks) if isinstance(tasks, dict) else {}
        if "prompt" in arguments:
            asked[optional_text(arguments.get("description")) or ""] = arguments["prompt"]
        now = self.transcript.time
        for title, prompt in sorted(asked.items()):
            folder = next((f for f in self._waiting() if _brief(self.others[f]) == prompt), None)
            if folder:
                self.tasks.setdefault(call, []).append(self._subagent(folder, title, call))
        self.transcript.time = now

    def _subagent(self, folder: str, title: str | None, call: str | None) -> FrameWriter:
        saved = self.others.pop(folder)
        brief = _brief(saved)
        self.transcript.at(saved.time_of(saved.events[0][1]))
        goal = Goal(title or title_from(brief), brief=brief)
        writer = self.writer.push(fields.name(folder.rpartition("/")[2]), goal, call)
        OpenHandsThread(writer, folder, saved, self.others, self.usages).read()
        return writer


def _brief(saved: ConversationFiles) -> str:
    for _, event in saved.events:
        match event:
            case {"llm_message": {"role": "user", "content": [{"text": str(text)}, *_]}}:
                return text
    return ""


def _without(view: list[_ViewEvent], events: set[str]) -> list[_ViewEvent]:
    """A view less these events.

    A response's actions and their results only leave together, and so does a loop.
    """
    results = {entry.answers for entry in view if entry.answers and entry.event in events}
    gone = {e.seqs for e in view if e.calls and (e.event in events or e.calls in results)}
    calls = {entry.calls for entry in view if entry.calls and entry.seqs in gone}
    left = {e.event for e in view if e.event in events or e.seqs in gone or e.answers in calls}
    loops = {entry.loop for entry in view if entry.loop and entry.event in left}
    kept = [entry for entry in view if entry.event not in left]
    cut = {entry.event for entry in kept if entry.loop in loops}
    return _without(kept, cut) if cut else kept


def _seqs(view: list[_ViewEvent]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(seq for entry in view for seq in entry.seqs))
