"""The process behind the plugin. It answers each JSON line on stdin with one on stdout.

A question has an `op`, which is a method of `Sidecar`, and `sessions`: OpenCode's records of the
session and its ancestors, the root first. Whatever the process knows, it can read again from the
store, so it may be killed at any moment.

An answer with `needs` names sessions whose messages evs must see first. The question is then asked
again, with each in `given` as an export, or as null if OpenCode no longer has it.
"""

import gc
import os
import signal
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from evs._project import notice_projects
from evs._text import restart_in_utf8
from evs.agents.opencode import compaction, intake, tools
from evs.agents.opencode.chat import (
    OpenCodeChat,
    PendingRequest,
    adopt,
    id_of,
    list_children,
    reopen,
)
from evs.agents.opencode.erased import ErasedMessages
from evs.agents.opencode.intake import follow_changes, follow_undo
from evs.agents.opencode.outgoing import outgoing
from evs.agents.readers.fields import mapping
from evs.agents.readers.files import JsonRecord
from evs.agents.readers.opencode.messages import time_of, tool_metadata
from evs.agents.readers.opencode.sessions import UNTITLED
from evs.errors import EvsError
from evs.eventstore import codec
from evs.eventstore.bodies import Epoch, SessionInfo
from evs.eventstore.events import ROOT, SessionDescribed, SessionStarted
from evs.eventstore.limits import PLUGIN_INPUT_MAX_BYTES
from evs.eventstore.log import Log
from evs.eventstore.messages import Message, ToolCall
from evs.eventstore.records import Draft, draft_epoch, draft_message
from evs.eventstore.source_text import limit_lines
from evs.runtime.frames.steps import Steps
from evs.runtime.handle import Handle, SessionPool
from evs.runtime.policies import Policies
from evs.runtime.tools.dispatch import run_read_tool
from evs.runtime.tools.registry import FramePush

LOCK_WAIT_S = 3.0
CHATS_KEPT = 64


class _SessionsNeeded(Exception):
    def __init__(self, names: list[str]) -> None:
        self.names = names


class Sidecar:
    def __init__(
        self, log: Log, *, frames: bool = True, boot: bool = False, policies: Policies | None = None
    ) -> None:
        self._pool = SessionPool(log)
        self._tools, self._boot, self._policies = tools.select_tools(frames), boot, policies
        self._chats: dict[str, OpenCodeChat] = {}
        self._erased: dict[str, ErasedMessages] = {}
        self._given: dict[str, JsonRecord | None] | None = None

    def answer(self, question: JsonRecord) -> JsonRecord:
        fields = dict(question)
        operation: Callable[..., JsonRecord | None] = getattr(self, fields.pop("op"))
        sessions, self._given = fields.pop("sessions"), fields.pop("given", None)
        stream = self._pool.log.find(sessions[0]["id"])
        if stream and stream.writer == "deleted":
            return {}
        chat = self._chat(sessions)
        try:
            self._recover_erased(sessions, fields)
            answer = operation(chat, **fields)
        except _SessionsNeeded as needed:
            return {"needs": needed.names}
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
        self._record_messages(chat, intake.drop_unfinished(messages))
        chat.compared.clear()

    def request(self, chat: OpenCodeChat, messages: list[JsonRecord]) -> JsonRecord:
        """What to send in place of OpenCode's messages."""
        reopen(chat)
        follow_undo(chat, messages)
        self._record_messages(chat, messages)
        chat.handle.step(Steps.show_pins)
        follow_changes(chat, messages)
        chat.writer.write(partial(compaction.restore_after_pops, chat))
        chat.sent = PendingRequest(chat.history.state.head, set(map(id_of, messages)))
        return {"messages": outgoing(chat, chat.frame.view.entries(), messages)}

    def sent(self, chat: OpenCodeChat, system: list[str], window: int | None = None) -> None:
        """Note what else went into the request."""
        frame, epoch = chat.frame, chat.redact(Epoch(tuple(system), self._tools))
        if frame.epoch is None or chat.history.body(frame.epoch, Epoch) != epoch:
            chat.writer.append([draft_epoch(epoch, frame.id)])
        if chat.sent:
            chat.sent.saw, chat.sent.window = chat.history.state.head, window or None

    def compacting(self, chat: OpenCodeChat) -> JsonRecord:
        reopen(chat)
        return {"context": compaction.extend_summary_prompt(chat)}

    def summarise(self, chat: OpenCodeChat, messages: list[JsonRecord]) -> JsonRecord:
        """What the summariser gets in place of OpenCode's older messages."""
        self._record_messages(chat, messages)
        chat.chose_for_summary = True
        return {"messages": outgoing(chat, compaction.select_for_summary(chat, messages), messages)}

    def push(self, chat: OpenCodeChat, child: str, call: str, args: JsonRecord) -> None:
        """Push a `frame_run` call's frame. Its session exists already, so nothing is refused."""
        tool = FramePush.salvage(args, title="Subtask")
        goal, scope = tool.goal, tool.scope
        chat.handle.step(lambda s: s.push(goal, scope, call, True, child, call_logged=False))

    def read(self, chat: OpenCodeChat, tool: str, args: JsonRecord) -> JsonRecord:
        return {"text": run_read_tool(chat.handle, ToolCall("", tool, args)).text}

    def _fetch(self, names: Iterable[str]) -> dict[str, JsonRecord]:
        """Return those of these sessions that OpenCode has, or have the plugin ask again."""
        if self._given is None:  # a plugin that an earlier release installed
            return {}
        if missing := sorted({*names} - self._given.keys()):
            raise _SessionsNeeded(missing)
        return {name: export for name, export in self._given.items() if export}

    def _recover_erased(self, sessions: list[JsonRecord], fields: JsonRecord) -> None:
        root = sessions[0]["id"]
        if root not in self._erased:
            self._erased[root] = ErasedMessages(self._chat(sessions[:1]))
        erased = self._erased[root]
        erased.catch_up()
        for export in self._fetch(erased.unread).values():
            erased.learn(export["messages"], export["info"])
        erased.unread.clear()
        erased.learn(fields.get("messages", ()), [sessions, fields.get("system")])

    def _record_messages(self, chat: OpenCodeChat, messages: list[JsonRecord]) -> None:
        new = [message for message in messages if id_of(message) not in chat.recorded]
        # A child that this process has not followed ran, or went on, while evs was down.
        missed = {child for each in new for child, _ in list_children(each)} - self._chats.keys()
        exports = self._fetch(missed)

        def record_children(message: JsonRecord) -> None:
            for child, part in list_children(message):
                if child in missed and child in exports:
                    self._record_child(chat, part, exports[child])

        intake.record_messages(chat, messages, record_children)

    def _record_child(self, parent: OpenCodeChat, part: JsonRecord, export: JsonRecord) -> None:
        """Record what a child session did up to the end of the tool call that ran it."""
        name, state = export["info"]["id"], mapping(part["state"])
        if name not in parent.history.state.frames:
            if part["tool"] == tools.RUN:
                self.push(parent, name, part["callID"], mapping(state.get("input")))
            else:
                adopt(parent, export["info"])
        chat = OpenCodeChat(parent.handle.at(name))
        end = None if tool_metadata(part).get("background") else time_of(state, "end")
        messages = [each for each in export["messages"] if not end or time_of(each["info"]) <= end]
        messages = intake.drop_unfinished(messages)
        if any(id_of(message) not in chat.recorded for message in messages):
            reopen(chat)
            self._record_messages(chat, messages)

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
            del self._chats[oldest := next(iter(self._chats))]
            self._erased.pop(oldest, None)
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
            notice_projects([folder])
        handle = self._pool.open(name, policies=self._policies, owner="plugin")
        handle.check_writable()
        return handle


def _boot(log: Log, folder: str) -> list[Draft]:
    from evs.runtime.handoff.boot import build_project_boot_text

    text = build_project_boot_text(log, Path(folder))
    return [draft_message(Message.of("user", text), ROOT, origin="harness")] if text else []


def _describe(chat: OpenCodeChat, session: JsonRecord) -> None:
    title = chat.redact(session.get("title"))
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
    for line in limit_lines(sys.stdin.buffer, PLUGIN_INPUT_MAX_BYTES):
        try:
            question = codec.loads(line)
        except ValueError:
            sys.exit("Its input is not JSON. Only OpenCode's plugin should start this process.")
        try:
            answer = sidecar.answer(question)
        except EvsError as error:
            answer = {"error": str(error)}
        answers.write(codec.encode(answer) + b"\n")
        answers.flush()


if __name__ == "__main__":
    restart_in_utf8()
    try:
        serve(sys.argv[1:])
    except EvsError as error:
        sys.exit(str(error))
