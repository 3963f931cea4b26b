"""The process behind the plugin. It answers each JSON line on stdin with one on stdout.

A question has an `op`, which is a method of `Sidecar`, and `sessions`: OpenCode's records of the
session and its ancestors, the root first. Whatever the process knows, it can read again from the
store, so it may be killed at any moment.
"""

import gc
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from evs.agents.opencode import compaction, intake, tools
from evs.agents.opencode.chat import OpenCodeChat, PendingRequest, adopt, id_of, reopen
from evs.agents.opencode.intake import follow_changes, follow_undo
from evs.agents.opencode.outgoing import outgoing
from evs.agents.readers.files import JsonRecord
from evs.agents.readers.opencode.messages import time_of
from evs.agents.readers.opencode.sessions import UNTITLED
from evs.errors import EvsError
from evs.eventstore import codec
from evs.eventstore.bodies import Epoch, SessionInfo
from evs.eventstore.events import ROOT, SessionDescribed, SessionStarted
from evs.eventstore.log import Log
from evs.eventstore.messages import Message, ToolCall
from evs.eventstore.records import Draft, draft_epoch, draft_message
from evs.runtime.frames.steps import Steps
from evs.runtime.handle import Handle, SessionPool
from evs.runtime.policies import Policies
from evs.runtime.tools.dispatch import run_read_tool
from evs.runtime.tools.registry import FramePush

LOCK_WAIT_S = 3.0
CHATS_KEPT = 64


class Sidecar:
    def __init__(
        self, log: Log, *, frames: bool = True, boot: bool = False, policies: Policies | None = None
    ) -> None:
        self._pool = SessionPool(log)
        self._tools, self._boot, self._policies = tools.select_tools(frames), boot, policies
        self._chats: dict[str, OpenCodeChat] = {}

    def answer(self, question: JsonRecord) -> JsonRecord:
        fields = dict(question)
        operation: Callable[..., JsonRecord | None] = getattr(self, fields.pop("op"))
        sessions = fields.pop("sessions")
        stream = self._pool.log.find(sessions[0]["id"])
        if stream and stream.writer == "deleted":
            return {}
        chat = self._chat(sessions)
        try:
            answer = operation(chat, **fields)
        except BaseException:
            chat.compared.clear()
            raise
        if len(sessions) == 1 and operation == self.record:
            _describe(chat, sessions[0])
        return answer or {}

    def record(self, chat: OpenCodeChat, messages: list[JsonRecord], whole: bool) -> None:
        """Catch up outside a request. `whole` says that these are all of the messages."""
        if whole:
            follow_undo(chat, messages)
        intake.record_messages(chat, intake.drop_unfinished(messages))
        chat.compared.clear()

    def request(self, chat: OpenCodeChat, messages: list[JsonRecord]) -> JsonRecord:
        """What to send in place of OpenCode's messages."""
        reopen(chat)
        follow_undo(chat, messages)
        intake.record_messages(chat, messages)
        chat.handle.step(Steps.show_pins)
        follow_changes(chat, messages)
        chat.sent = PendingRequest(chat.history.state.head, set(map(id_of, messages)))
        return {"messages": outgoing(chat, chat.frame.view.entries(), messages)}

    def sent(self, chat: OpenCodeChat, system: list[str], window: int | None = None) -> None:
        """Note what else went into the request."""
        frame, epoch = chat.frame, Epoch(tuple(system), self._tools)
        if frame.epoch is None or chat.history.body(frame.epoch, Epoch) != epoch:
            chat.writer.append([draft_epoch(epoch, frame.id)])
        if chat.sent:
            chat.sent.saw, chat.sent.window = chat.history.state.head, window or None

    def compacting(self, chat: OpenCodeChat) -> JsonRecord:
        reopen(chat)
        return {"context": compaction.extend_summary_prompt(chat)}

    def summarise(self, chat: OpenCodeChat, messages: list[JsonRecord]) -> JsonRecord:
        """What the summariser gets in place of OpenCode's older messages."""
        intake.record_messages(chat, messages)
        return {"messages": outgoing(chat, compaction.select_for_summary(chat, messages), messages)}

    def push(self, chat: OpenCodeChat, child: str, call: str, args: JsonRecord) -> None:
        """Push a `frame_run` call's frame. Its session exists already, so nothing is refused."""
        tool = FramePush.salvage(args, title="Subtask")
        goal, scope = tool.goal, tool.scope
        chat.handle.step(lambda s: s.push(goal, scope, call, True, child, call_logged=False))

    def read(self, chat: OpenCodeChat, tool: str, args: JsonRecord) -> JsonRecord:
        return {"text": run_read_tool(chat.handle, ToolCall("", tool, args)).text}

    def _chat(self, sessions: list[JsonRecord]) -> OpenCodeChat:
        session = sessions[-1]
        chat = self._chats.pop(session["id"], None)
        if chat is None and len(sessions) == 1:
            chat = OpenCodeChat(self._open(session))
        elif chat is None:
            parent = self._chat(sessions[:-1])
            if session["id"] not in parent.history.state.frames:
                adopt(parent, session)
            chat = OpenCodeChat(parent.handle.at(session["id"]))
        chat.history.refresh()
        self._chats[session["id"]] = chat
        if len(self._chats) > CHATS_KEPT:
            del self._chats[next(iter(self._chats))]
        return chat

    def _open(self, session: JsonRecord) -> Handle:
        """The session's stream. If an import made it, the plugin's own supersedes it."""
        log, name = self._pool.log, session["id"]
        folder = os.path.realpath(session["directory"])
        stream = log.find(name)
        if stream is None or stream.writer == "import":
            started = SessionStarted("opencode", session.get("version"))
            first = [Draft(started, SessionInfo(folder), time=time_of(session) or None)]
            if self._boot and stream is None:
                first += _boot(log, folder)
            with log.locked(name):
                stream = log.find(name)
                if stream is None or stream.writer == "import":
                    log.start(name, first, writer="plugin")
        handle = self._pool.open(name, policies=self._policies, owner="plugin")
        handle.check_writable()
        return handle


def _boot(log: Log, folder: str) -> list[Draft]:
    from evs.runtime.handoff.boot import build_project_boot_text

    text = build_project_boot_text(log, Path(folder))
    return [draft_message(Message.of("user", text), ROOT, origin="harness")] if text else []


def _describe(chat: OpenCodeChat, session: JsonRecord) -> None:
    title = session.get("title")
    if title and not UNTITLED.match(title) and title != chat.history.info().title:
        chat.writer.append([Draft(SessionDescribed(), SessionInfo(title=title))])


def serve(arguments: list[str]) -> None:
    # Ctrl-C is OpenCode's to handle. This process ends when its input does.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # A hook that prints must not be taken for an answer.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    file = os.environ.get("EVS_POLICIES")
    sidecar = Sidecar(
        Log(lock_wait_s=LOCK_WAIT_S),
        frames="--no-fold" not in arguments,
        boot="--boot" in arguments,
        policies=Policies.load(file) if file else None,
    )
    gc.freeze()
    for line in sys.stdin.buffer:
        try:
            answer = sidecar.answer(codec.loads(line))
        except EvsError as error:
            answer = {"error": str(error)}
        answers.write(codec.encode(answer) + b"\n")
        answers.flush()


if __name__ == "__main__":
    try:
        serve(sys.argv[1:])
    except EvsError as error:
        sys.exit(str(error))
