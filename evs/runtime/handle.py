"""A place on a session's call stack, what a session's handles share, and the pool of them."""

import logging
import os
import secrets
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any, Literal
from weakref import WeakSet, WeakValueDictionary

from msgspec import Struct, structs

from evs._project import notice_projects, to_local_path
from evs.errors import IllegalStep, NotFound, StaleVersion
from evs.eventstore import events as ev
from evs.eventstore.bodies import CallInfo, Outcome, SessionInfo
from evs.eventstore.events import ROOT, Ending, Pinned, PinScope, SessionStarted
from evs.eventstore.log import Log
from evs.eventstore.messages import Origin
from evs.eventstore.records import Draft, Record, Stream
from evs.eventstore.records import WriterKind as Owner
from evs.projections.context import Context
from evs.projections.frame_index import FrameIndex
from evs.projections.history import History
from evs.projections.reach import Reach, find_reach, reach_all
from evs.projections.render import render
from evs.projections.state import Frame
from evs.providers.formats import Format
from evs.runtime.arguments import check_int, check_text
from evs.runtime.frames.outline import OUTLINE_TOKENS
from evs.runtime.frames.steps import Steps, check_poppable, find_top_frame
from evs.runtime.pins import Pin, ProjectPins, ProjectStream, find_active_pins, find_pin, load_pins
from evs.runtime.policies import Policies
from evs.runtime.policies.conversation import ForkedRequest, Render, describe_error
from evs.runtime.policies.runner import PolicyRunner
from evs.runtime.waiting import this_thread
from evs.runtime.writer import Batch, Writer

AGENT = "evs"
SESSIONS_KEPT = 8
"""How many sessions stay folded in memory when nobody holds a handle on them."""


class Change(Struct, frozen=True):
    """What a listener is told, once the step is stored."""

    kind: Literal["push", "pop", "compaction"]
    session: str
    frame: str
    seq: int


class BuiltRequest(Struct, frozen=True):
    """A request that was built. It is recorded as a call when its reply is appended."""

    format: Format
    params: dict[str, Any]
    cache: Any
    saw: int
    info: CallInfo


_CHANGES: dict[type[ev.Event], Literal["push", "pop", "compaction"]] = {
    ev.FramePushed: "push",
    ev.FrameResumed: "push",
    ev.FramePopped: "pop",
    ev.ContextCompacted: "compaction",
}


class OpenSession:
    """A session's state, folded as far as it is needed. A store keeps one for each in use."""

    def __init__(self, log: Log, stream: Stream) -> None:
        self.writer = Writer(log, stream, lazy=True)
        self.index = FrameIndex(self.writer.history.state)
        self._project: ProjectStream | None = None
        self.unanswered: dict[str, list[BuiltRequest]] = {}
        """For each frame, the different requests built since its last reply, the latest last."""
        self.last_sent: dict[str, BuiltRequest] = {}
        """For each thread."""
        self.runners: dict[Policies, PolicyRunner] = {}
        self._lineage = {stream.session}
        while stream.parent is not None:
            stream = log.stream(stream.parent)
            self._lineage.add(stream.session)

    @property
    def project(self) -> ProjectStream:
        if self._project is None:
            with self.writer.reading() as history:
                folder = history.locate_folder() or str(Path.cwd())
                self._project = self._project or ProjectStream(history.log, folder)
        return self._project

    def project_pins(self) -> ProjectPins:
        """Call this outside the session's lock: a project's writer may be waiting for it."""
        return self.project.pins(self._lineage)


@dataclass(frozen=True, slots=True)
class Handle:
    """It starts at frame `anchor`, and follows the pushes and pops on that frame's thread."""

    shared: OpenSession
    runner: PolicyRunner
    anchor: str = ev.ROOT
    owner: Owner = "runtime"
    """The kind of stream that it may write to."""
    outline_tokens: int = OUTLINE_TOKENS
    listeners: list[Callable[[Change], object]] = field(default_factory=list)
    secluded: bool = False
    """The session may hold other users' conversations, so the model is told only of its own."""

    def find_reach(self, history: History, frame: Frame) -> Reach:
        return find_reach(history.state, frame) if self.secluded else reach_all

    def at(self, frame: str) -> "Handle":
        return replace(self, anchor=frame)

    @property
    def writable(self) -> bool:
        return self.shared.writer.stream.writer == self.owner

    def check_writable(self) -> None:
        self.shared.writer.check_owner(self.owner)

    @contextmanager
    def reading(self) -> Iterator[tuple[History, Frame]]:
        """The history and the current frame. A closed frame can still be read."""
        with self.shared.writer.reading() as history:
            frame = history.state.frames[self.anchor]
            yield history, find_top_frame(history, frame.id) if frame.status == "active" else frame

    def current(self, history: History, expected_version: int | None = None) -> Frame:
        """Return the frame to write to. Events in other frames do not make a version stale."""
        frame = find_top_frame(history, self.anchor)
        if expected_version is not None:
            seen = check_int("expected_version", expected_version)
            if not frame.last_seq <= seen <= history.state.head:
                raise StaleVersion(history.session, frame.id, seen, frame.last_seq)
        return frame

    def step(
        self,
        take: Callable[[Steps], object],
        expected_version: int | None = None,
        key: str | None = None,
    ) -> list[Record]:
        """Take one atomic step in the current frame, and tell the listeners."""
        self.check_writable()
        index, project = self.shared.index, self.shared.project_pins()
        taken = False

        def decide(batch: Batch) -> None:
            nonlocal taken
            frame = self.current(batch.history, expected_version)
            take(Steps(batch, index, frame, project, self.outline_tokens, self.find_reach))
            taken = True

        records = self.shared.writer.write(decide, key=key)
        if taken:
            self.announce(records)
        return records

    @contextmanager
    def announcing_compactions(self, frame: str) -> Iterator[None]:
        reductions = self.shared.writer.history.state.reductions
        before = len(reductions)
        try:
            yield
        finally:
            made = [r.record for r in reductions[before:] if r.kind == "compaction"]
            self.announce([record for record in made if record.frame == frame])

    def announce(self, records: list[Record]) -> None:
        session = self.shared.writer.stream.session
        for listener in self.listeners:
            for record in records:
                if kind := _CHANGES.get(type(record.event)):
                    try:
                        with this_thread.waiter.aside():
                            listener(Change(kind, session, record.frame, record.seq))
                    except Exception:
                        # The step is stored, so raising would make the caller repeat it.
                        logging.getLogger("evs").exception("A listener failed after a %s.", kind)

    def pop(
        self,
        outcome: Outcome,
        status: Ending,
        expected_version: int | None = None,
        key: str | None = None,
        preface: str = "",
    ) -> list[Record]:
        """Pop the current frame. Without a summary the policies write one, after `preface`."""
        writer = self.shared.writer
        if outcome.summary.strip() or (key and writer.log.batch(writer.stream, key) is not None):
            return self.step(lambda steps: steps.pop(outcome, status), expected_version, key)
        self.check_writable()
        with writer.reading() as history:
            frame = self.current(history, expected_version)
            check_poppable(self.shared.index, frame)
            view, version = frame.view, frame.last_seq
        summary = self.runner.summarise_frame(frame.id, render=self.make_renderer(frame))

        def take(steps: Steps) -> None:
            # The summariser's own calls move the version on, so the context is what is compared.
            if steps.frame is not frame or (
                expected_version is not None and frame.view is not view
            ):
                raise StaleVersion(history.session, frame.id, version, steps.frame.last_seq)
            text = f"{preface}\n{summary.text}".strip()
            steps.pop(structs.replace(outcome, summary=text), status, summary.summariser)

        return self.step(take, key=key)

    def exit_frame(self, error: BaseException | None) -> None:
        """End a `with` block: pop its frame, and first those that were left open inside it.

        Parallel children are closed only after an error. Otherwise they refuse the pop.
        """
        with self.shared.writer.reading() as history:
            own = history.state.frames[self.anchor]
            frames = [own] if own.status == "active" else []
            for frame in frames:
                running = self.shared.index.get(frame).running.values()
                frames += [
                    child for child in running if error is not None or child.thread == own.thread
                ]
        cause = "" if error is None else describe_error(error)
        for frame in reversed(frames):
            if frame.status == "active":
                status: Ending = "completed" if error is None else "failed"
                self.at(frame.id).pop(Outcome(), status, preface=cause)

    def pin(self, text: str, scope: PinScope, origin: Origin) -> Pin:
        """Pin to the session's own stream if evs may write to it, or else to the project's."""
        if scope == "frame":
            self.check_writable()
        elif scope == "project" or not self.writable:
            self._check_open()
            session = None if scope == "project" else self.shared.writer.stream.session
            made = self.shared.project.pin(text, origin, session)
            self._follow_project()
            return made
        pins: list[Pin] = []

        def take(steps: Steps) -> None:
            pins.append(steps.pins.add(steps.frame, Pinned(scope, origin), text))
            steps.show_pins()

        self.step(take)
        return pins[0]

    def unpin(self, name: Pin | str) -> Pin:
        found = find_pin(self.pins(), name)
        if found.in_project:
            self._check_open()
            self.shared.project.unpin(found)
            self._follow_project()
            return found

        def take(steps: Steps) -> None:
            steps.pins.remove(steps.frame, found.seq)
            steps.show_pins()

        self.step(take)
        return found

    def pins(self) -> list[Pin]:
        project = self.shared.project_pins()
        with self.reading() as (history, frame):
            own = load_pins(history, find_active_pins(history, frame))
        return [*project.pins, *(pin for pin in own if not pin.in_project)]

    def _check_open(self) -> None:
        """A closed frame must refuse the step before the project's stream is changed."""
        if self.writable:
            with self.reading() as (history, _):
                self.current(history)

    def _follow_project(self) -> None:
        if self.writable:
            self.step(Steps.show_pins)

    def make_renderer(self, frame: Frame) -> Render | None:
        """Return a renderer like the thread's last request, so a summariser shares its cache."""
        sent, writer = self.shared.last_sent.get(frame.thread), self.shared.writer
        if sent is None:
            return None

        def render_like_last(context: Context) -> ForkedRequest:
            params = {k: v for k, v in sent.params.items() if k not in ("stream", "stream_options")}
            with writer.reading() as history:
                request = render(
                    context, sent.format, history=history, params=params, cache=sent.cache
                )
            return sent.format, request.body

        return render_like_last


class SessionPool:
    """Makes handles. All handles on one session share its folded state, in any thread."""

    def __init__(self, log: Log) -> None:
        self.log = log
        self._mutex = threading.Lock()
        self._open: WeakValueDictionary[int, OpenSession] = WeakValueDictionary()
        self._recent: deque[OpenSession] = deque(maxlen=SESSIONS_KEPT)
        self._runners: WeakSet[PolicyRunner] = WeakSet()
        self._defaults = Policies()

    def drain(self) -> None:
        """Wait for the policies' background work, and free the folded sessions."""
        with self._mutex:
            runners = list(self._runners)
        for runner in runners:
            runner.wait()
        self._recent.clear()

    def open(
        self,
        id: str | None = None,
        *,
        frame: str = ROOT,
        policies: Policies | str | os.PathLike[str] | None = None,
        folder: str | os.PathLike[str] | None = None,
        owner: Owner = "runtime",
    ) -> Handle:
        """Return a handle on the session with this id, and start the session if it is new."""
        name = f"evs-{secrets.token_hex(6)}" if id is None else check_text("id", id, required=True)
        if isinstance(policies, str | os.PathLike):
            policies = Policies.load(policies)
        stream = self.log.find(name)
        if is_new := stream is None:
            if frame != ROOT:
                raise NotFound(f"There is no session {name}, and so no frame {frame!r}.")
            path = Path(to_local_path(folder or "."))
            info = SessionInfo(folder=str(path.expanduser().resolve()))
            with self.log.locked(name):
                first = [Draft(SessionStarted(AGENT), info)]
                stream = self.log.find(name) or self.log.start(name, first, writer=owner)
            if not self.log.database.is_in_memory:
                notice_projects([info.folder])
        if stream.writer in ("deleted", "project"):
            what = "was deleted" if stream.writer == "deleted" else "is the name of a project"
            raise NotFound(f"Session {name} {what}. Choose another id.")
        shared, runner = self._load(stream, policies or self._defaults)
        if frame != ROOT:
            with shared.writer.reading() as history:
                frame = history.frame(frame).id
        handle = Handle(shared, runner, frame, owner)
        if is_new and handle.writable and shared.project_pins().pins:
            handle.step(Steps.show_pins)
        return handle

    def _load(self, stream: Stream, policies: Policies) -> tuple[OpenSession, PolicyRunner]:
        with self._mutex:
            shared = self._open.get(stream.id)
            if shared is None:
                shared = self._open[stream.id] = OpenSession(self.log, stream)
            if shared not in self._recent:
                self._recent.append(shared)
            runner = shared.runners.setdefault(policies, PolicyRunner(policies, shared.writer))
            self._runners.add(runner)
        return shared, runner

    def fork(self, handle: Handle, at: int, name: str | None) -> Handle:
        parent = handle.shared.writer.stream
        info = SessionInfo(folder=handle.shared.project.folder, continues=parent.session)
        first = [Draft(SessionStarted(AGENT, forked_at=at), info)]
        stream, numbers = None, count(1)
        while stream is None:
            new = f"{parent.session[:400]}-fork{next(numbers)}" if name is None else name
            with self.log.locked(check_text("id", new, required=True)):
                if self.log.find(new) is None:
                    stream = self.log.start(new, first, parent=parent, at=at)
                elif name is not None:
                    raise IllegalStep(f"There is a session {name} already. Choose another id.")
        shared, runner = self._load(stream, handle.runner.policies)
        with shared.writer.reading() as history:
            own = history.state.frames.get(handle.anchor)
        anchor = own.id if own and own.status == "active" else ROOT
        return Handle(shared, runner, anchor, outline_tokens=handle.outline_tokens)
