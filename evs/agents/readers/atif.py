"""Trajectories in Harbor's Agent Trajectory Interchange Format.

A file is a session. The runs that it refers to, in other files or embedded, are its frames. A
continuation is a session of its own, and also shows what the compaction before it kept.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from evs.agents.readers import any_agent, fields
from evs.agents.readers.base import Files, Reader, Sample, Source
from evs.agents.readers.fields import count, mapping, optional_text, sequence, string
from evs.agents.readers.files import JsonRecord, parse_document
from evs.agents.readers.frame_writer import FrameWriter
from evs.agents.readers.transcript import Transcript
from evs.errors import EvsError, UnreadableLog
from evs.eventstore import events as ev
from evs.eventstore.bodies import Epoch, Goal, SessionInfo, ToolSpec
from evs.eventstore.messages import (
    Block,
    Message,
    Opaque,
    Origin,
    Part,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
)
from evs.eventstore.records import Draft, draft_epoch
from evs.eventstore.source_text import read_file, to_utf8

_SIGNATURE = re.compile(rb'"schema_version"\s*:\s*"ATIF|"step_id"\s*:')
_REFERENCE = re.compile(rb'"(trajectory_path|continued_trajectory_ref)"\s*:\s*"([^"\\]{1,255})"')


class Atif(Reader):
    name = "atif"
    version = 2
    has_shared_ids = True

    def detect(self, sample: Sample) -> bool:
        return fields.opens_with(sample, {"schema_version", "steps"}, _SIGNATURE) and all(
            record["schema_version"].startswith("ATIF") for record in sample.records[:1]
        )

    def sources(self, path: Path) -> Iterator[Source]:
        # Harbor names a helper's file after the main one: trajectory.<helper>.json.
        stem = path.name.rsplit(".", 2)[0]
        for name in (f"{stem}.json", "trajectory.json"):
            if name != path.name and (parent := path.with_name(name)).is_file():
                try:
                    source = _source(parent)
                except (OSError, EvsError):
                    continue  # reported if it is imported itself
                if path in source.parts.values():
                    yield source
                    return
        yield _source(path)

    def read(self, files: Files) -> Transcript:
        trajectory = _load(files, files.main)
        transcript = Transcript(_identity(trajectory), unit="step")
        for step in trajectory["steps"][:1]:
            transcript.at(step.get("timestamp") if isinstance(step, dict) else None)
        agent = mapping(trajectory.get("agent"))
        version = " ".join(
            filter(None, (optional_text(agent.get("name")), optional_text(agent.get("version"))))
        )
        transcript.start(self.name, version or None, SessionInfo())
        _Run(
            files, files.main, trajectory, FrameWriter(transcript, by_id=True), {files.main}
        ).read()
        return transcript


def _candidates(referrer: str, reference: str) -> list[str]:
    """The names that a reference may mean. Files that are collected often gain a common prefix."""
    here, there = PurePosixPath(referrer), PurePosixPath(reference)
    if there.is_absolute() or ".." in there.parts or ":" in reference:
        there = PurePosixPath(there.name)
    prefix = here.name.rpartition("trajectory")[0]
    return [str(here.parent / there), str(here.parent / f"{prefix}{there}")]


def _source(main: Path) -> Source:
    parts: dict[str, Path | Callable[[], bytes]] = {main.name: main}
    waiting, marks = [main.name], []
    for referrer in waiting:
        for field, reference in _REFERENCE.findall(to_utf8(read_file(main.parent / referrer))):
            names = _candidates(referrer, reference.decode("utf-8", "replace"))
            name = next((n for n in names if len(n) < 256 and (main.parent / n).is_file()), None)
            if name is None or name in parts or ".json" not in name:
                continue
            path = main.parent / name
            if field == b"trajectory_path":
                parts[name] = path
                waiting.append(name)
            else:
                # Not given as a path, which would tell the importer that it is no session.
                parts[name] = partial(Path.read_bytes, path)
                marks.append(path.stat().st_mtime_ns)
    return Source(main.name, parts, str(main), str(marks))


def _load(files: Files, name: str) -> JsonRecord:
    trajectory = parse_document(files.text(name))
    if not isinstance(trajectory, dict) or not isinstance(trajectory.get("steps"), list):
        raise UnreadableLog("it is no ATIF trajectory, which has a list `steps`.")
    return trajectory


def _identity(trajectory: JsonRecord) -> str:
    """Runs share their ids, so the steps up to the first reply are part of the name."""
    opening = []
    for step in trajectory["steps"]:
        if isinstance(step, dict):
            opening.append([step.get(key) for key in ("timestamp", "message", "tool_calls")])
            if step.get("source") == "agent" and not step.get("is_copied_context"):
                break
    given = optional_text(trajectory.get("trajectory_id")) or optional_text(
        trajectory.get("session_id")
    )
    return f"{fields.name(given or 'atif')}-{fields.hash_values(opening)[:8]}"


class _Run:
    """One trajectory, read into one frame."""

    def __init__(
        self, files: Files, file: str, trajectory: JsonRecord, writer: FrameWriter, taken: set[str]
    ) -> None:
        self.files, self.file, self.trajectory, self.writer = files, file, trajectory, writer
        self.transcript = writer.transcript
        self.taken = taken
        """The files and frame names that the session has used."""
        self.steps: list[Any] = trajectory["steps"]
        self.identity = _identity(trajectory)
        self.agent = mapping(trajectory.get("agent"))
        self.embedded = {
            optional_text(run.get("trajectory_id")) or str(number): run
            for number, run in enumerate(
                map(mapping, sequence(trajectory.get("subagent_trajectories")))
            )
        }
        self.purpose: ev.Purpose = "turn"
        self.last_reply = ""
        self.absorbed = 0
        """The number of a step that was read as the summary of the compaction before it."""

    def read(self) -> None:
        opening = self._epoch()
        copied = count_copied_steps(self.steps)
        if copied > opening:
            self._add_copied_steps("copied", self.trajectory, self.file, opening, staged=False)
        for number, step in enumerate(self.steps, 1):
            if number > max(opening, copied) and number != self.absorbed:
                with self.transcript.reading(self.file, number, step):
                    self.transcript.at(step.get("timestamp"))
                    self._step(number, step)
        for name in sorted(self.embedded):
            self._child({"trajectory_id": name}, None, self.purpose)

    def _epoch(self) -> int:
        """Add the tools and the opening system steps. Returns how many steps those are."""
        system, tools = [], []
        for step in self.steps:
            match step:
                case {"source": "system", "message": str(text)} if not (
                    step.get("observation") or boundary_of(step)
                ):
                    system.append(text)
                case _:
                    break
        with self.transcript.reading(self.file, 0, self.agent):
            tools = [tool_of(tool) for tool in sequence(self.agent.get("tool_definitions"))]
        if system or tools:
            self.writer.change(draft_epoch(Epoch(tuple(system), tuple(tools))), key="epoch")
        return len(system)

    def _add_copied_steps(
        self, key: str, trajectory: JsonRecord, file: str, skip: int = 0, *, staged: bool
    ) -> tuple[list[int], int | None]:
        """Add a run's copied steps. Returns their seqs, and that of the summary among them.

        In a continuation the first prompt is the task, and the last is what the agent was told of
        the work so far.
        """
        messages = []
        for number, step in enumerate(
            trajectory["steps"][: count_copied_steps(trajectory["steps"])], 1
        ):
            with self.transcript.reading(file, number, step):
                messages += messages_of(step) if number > skip else []
        prompts = [index for index, (_, origin) in enumerate(messages) if origin == "person"]
        continued = staged or mapping(self.agent.get("extra")).get("continuation_index")
        later = prompts[1:] if continued else []
        seqs = []
        for index, (message, origin) in enumerate(messages):
            if index in later:
                origin = "summary" if index == later[-1] else "harness"
            seqs.append(
                self.writer.add_message(message, origin, key=f"{key}.{index}", staged=staged)
            )
        return seqs, seqs[later[-1]] if later else None

    def _step(self, number: int, step: JsonRecord) -> None:
        if step["source"] not in ("system", "user", "agent"):
            self.transcript.keep_unknown(self.file, number, step, f"source {step['source']}")
            return
        if boundary_of(step) == "replace":
            self._compact(number, step)
            return
        messages = messages_of(step)
        if step["source"] == "agent" and step.get("llm_call_count") != 0:
            self._call(number, step)
        names = {call.id: call.name for message, _ in messages for call in message.tool_calls}
        for index, (message, origin) in enumerate(messages):
            result = message.tool_result
            tool = names.get(result.call_id) if result else None
            self.writer.add_message(message, origin, key=f"{number}.{index}", tool=tool)
            if origin == "model":
                self.last_reply = "\n".join(b.text for b in message.blocks if type(b) is Text)
                self._children(step, self.purpose)
        if not messages or messages[0][1] != "model":
            self._children(step, self.purpose)

    def _call(self, number: int, step: JsonRecord) -> None:
        model = optional_text(step.get("model_name")) or optional_text(self.agent.get("model_name"))
        key = f"atif:{fields.hash_values(self.identity, number)}"
        calls = count(step.get("llm_call_count"))
        note = f"The step sums up {calls} calls." if calls > 1 else ""
        usage = usage_of(mapping(step.get("metrics")), summed=calls > 1)
        self.writer.add_call(
            ev.ModelCalled(model, self.purpose, key=key), usage, note, key=str(number)
        )

    def _compact(self, number: int, step: JsonRecord) -> None:
        key, following = f"{number}:compact", self.steps[number : number + 1]
        content = tuple(part for r in results_of(step) for part in content_of(r.get("content")))
        self._children(step, "summary")
        match following:
            case [{"source": "user", "message": said}] if not content:
                content, self.absorbed = content_of(said), number + 1
        items: list[int] = []
        summary = None
        if content:
            summary = self.writer.add_message(
                Message("user", content), "summary", key=key, staged=True
            )
            items = [summary]
        elif not following and (
            found := self._file(self.trajectory.get("continued_trajectory_ref"))
        ):
            items, summary = self._add_copied_steps(key, found[1], found[0], staged=True)
        self.writer.change(
            Draft(ev.ContextCompacted(tuple(items), "auto", summary, opaque=not items)), key=key
        )

    def _file(self, reference: object) -> tuple[str, JsonRecord] | None:
        for name in _candidates(self.file, reference) if isinstance(reference, str) else ():
            if name in self.files.data and name not in self.taken:
                self.taken.add(name)
                try:
                    return name, _load(self.files, name)
                except UnreadableLog as error:
                    self.transcript.problems.append(f"{name}: {error}")
        return None

    def _children(self, step: JsonRecord, purpose: ev.Purpose) -> None:
        for result in results_of(step):
            for reference in sequence(result.get("subagent_trajectory_ref")):
                self._child(reference, optional_text(result.get("source_call_id")), purpose)

    def _child(self, reference: JsonRecord, call: str | None, purpose: ev.Purpose) -> None:
        given = reference.get("trajectory_id") or reference.get("session_id")
        embedded = self.embedded.pop(str(given), None)
        path = reference.get("trajectory_path")
        file, trajectory = (self.file, embedded) if embedded else self._file(path) or ("", None)
        name = fields.name(given or path)
        if name in self.taken:
            name = f"{name}-{len(self.taken)}"
        self.taken.add(name)
        title = optional_text(mapping(reference.get("extra")).get("summary"))
        title = title or optional_text(mapping((trajectory or {}).get("agent")).get("name")) or name
        now = self.transcript.time
        writer = self.writer.push(name, Goal(title), call)
        summary = ""
        if trajectory:
            run = _Run(self.files, file, trajectory, writer, self.taken)
            run.purpose = purpose
            run.read()
            summary = run.last_reply
        writer.pop(summary)
        self.transcript.time = now


def boundary_of(step: Any) -> str | None:
    match step:
        case {"extra": {"context_management": {"boundary": str(boundary)}}}:
            return boundary
    return None


def count_copied_steps(steps: list[Any]) -> int:
    """How many opening steps are context from another run.

    Some exporters also mark their own steps as copied, once a compaction has replaced them.
    """
    for index, step in enumerate(steps):
        if boundary_of(step) == "replace":
            return 0
        if not isinstance(step, dict) or not step.get("is_copied_context"):
            return index
    return len(steps)


def content_of(value: object) -> tuple[Part, ...]:
    if not isinstance(value, list):
        return (Text(string(value)),) if value else ()
    return tuple(map(_part, value))


def _part(part: JsonRecord) -> Part:
    if part["type"] == "text":
        return Text(string(part.get("text")))
    if part["type"] == "image":
        source = mapping(part.get("source"))
        return fields.attachment(string(source.get("path")), string(source.get("media_type")))
    return Opaque(string(part["type"]), part)


def results_of(step: JsonRecord) -> list[JsonRecord]:
    return [mapping(result) for result in sequence(mapping(step.get("observation")).get("results"))]


def messages_of(step: JsonRecord) -> list[tuple[Message, Origin]]:
    """What a step adds to the context: its message, its tool results, then other observations."""
    content = content_of(step.get("message"))
    calls = [
        ToolCall(string(call["tool_call_id"]), string(call["function_name"]), call.get("arguments"))
        for call in sequence(step.get("tool_calls"))
    ]
    said: tuple[Message, Origin]
    if step["source"] == "agent":
        thought = string(step.get("reasoning_content"))
        thinking: list[Block] = [Thinking(thought)] if thought else []
        said = Message("assistant", (*thinking, *content, *calls)), "model"
    elif step["source"] == "user":
        prompt, author = any_agent.attribute(Message("user", content))
        said = prompt, author or "person"
    else:
        said = Message("system", content), "harness"
    found: list[tuple[Message, Origin]] = [said] if said[0].blocks else []
    waiting = dict.fromkeys(call.id for call in calls)
    answers: dict[str, tuple[Part, ...]] = {}
    others: list[tuple[Message, Origin]] = []
    for result in results_of(step):
        call = optional_text(result.get("source_call_id")) or (
            calls[0].id if len(calls) == 1 else ""
        )
        if call in waiting:
            answers[call] = answers.get(call, ()) + content_of(result.get("content"))
        elif observed := content_of(result.get("content")):
            origin: Origin = "tool" if step["source"] == "agent" else "harness"
            others.append((Message("user", observed), origin))
    found += [(Message("tool", (ToolResult(c, parts),)), "tool") for c, parts in answers.items()]
    return found + others


def usage_of(metrics: JsonRecord, *, summed: bool) -> ev.UsageReported | None:
    if metrics.get("prompt_tokens") is None and metrics.get("completion_tokens") is None:
        return None
    extra = mapping(metrics.get("extra"))
    read = count(metrics.get("cached_tokens"))
    uncached = max(0, count(metrics.get("prompt_tokens")) - read)
    written = min(uncached, count(extra.get("cache_creation_input_tokens")))
    output, cost = count(metrics.get("completion_tokens")), fields.cost(metrics.get("cost_usd"))
    reasoning = count(extra.get("reasoning_tokens"))
    return ev.UsageReported(
        0, uncached - written, read, written, output, reasoning, cost=cost, summed=summed
    )


def tool_of(definition: JsonRecord) -> ToolSpec:
    function = mapping(definition.get("function")) or definition
    schema = mapping(function.get("parameters") or function.get("input_schema")) or None
    return ToolSpec(string(function["name"]), string(function.get("description")), schema)
