"""A session's files, read into one transcript."""

from msgspec import structs

from evs.agents.readers import fields
from evs.agents.readers.base import Files
from evs.agents.readers.claude_code import stream
from evs.agents.readers.claude_code.calls import SideCalls, holds_side_calls
from evs.agents.readers.claude_code.conversation import ClaudeThread, SharedState
from evs.agents.readers.claude_code.frames import Subagents
from evs.agents.readers.claude_code.origins import text_of
from evs.agents.readers.fields import optional_text, title_from
from evs.agents.readers.files import JsonRecord, stem
from evs.agents.readers.frame_writer import FrameWriter
from evs.agents.readers.transcript import Transcript
from evs.eventstore.bodies import Goal, Remark, SessionInfo
from evs.eventstore.events import ROOT, GapFound, SessionDescribed

AGENT = "claude-code"

_TITLES = {"ai-title": "aiTitle", "custom-title": "customTitle"}
BOOKKEEPING = frozenset({
    "agent-color", "agent-name", "agent-setting", "api-request-route", "atis-latch",
    "attribution-snapshot", "bridge-session", "call-started", "cost-state", "data-flow-records",
    "declined-call", "ended-by-model", "file-history-delta", "file-history-snapshot",
    "history-suppression", "memory-mode", "mode", "permission-mode", "pr-link",
    "speculation-accept", "tag", "tools-used", "worktree-state",
})  # fmt: skip
# The SDK's forks give these an id, but no place in the tree.
_ASIDES = frozenset({*BOOKKEEPING, *_TITLES, "content-replacement", "last-prompt", "relocated"})
_RUN_LACKS = "A stream holds neither the prompt nor the session's earlier runs."


class ClaudeSession:
    def __init__(self, files: Files) -> None:
        self.files = files
        self.transcript = Transcript()
        self.transcript.start(AGENT)
        self._ids: dict[str, None] = {}
        self._orphan: str | None = None
        self._run: str | None = None
        """For a stream, what tells it from the session's other runs."""
        self._begun = self._logs_attachments = False
        self._summaries: list[JsonRecord] = []
        self._sidechains: dict[str, ClaudeThread] = {}

        beside = sorted(name for name in files.data if name != files.main)
        spills = {n.rpartition("/")[2]: n for n in beside if "/tool-results/" in n}
        logs = [n for n in beside if ".jsonl" in n and "/tool-results/" not in n and files.data[n]]
        side_calls = SideCalls(self.transcript, files, list(filter(holds_side_calls, logs)))
        agents = [n for n in logs if stem(n).startswith("agent-") and not holds_side_calls(n)]
        self.subagents = Subagents(self.transcript, files, agents, self._start_subagent)
        self.shared = SharedState(self.subagents, side_calls, files, spills)
        self.root = ClaudeThread(self.shared, FrameWriter(self.transcript))
        self._threads = {ROOT: self.root}

    def read(self) -> Transcript:
        self.read_file(self.files.main, self.root)
        for record in self._summaries:
            # Most of these are titles of other sessions.
            if record["leafUuid"] in self.root.tree.positions:
                title = SessionInfo(title=record["summary"])
                self.transcript.add("title", SessionDescribed(), title)
        self.subagents.read_remaining(self.root.writer)
        self.shared.side_calls.write_remaining(
            {f: t.tree.positions for f, t in self._threads.items()}
        )
        self._name()
        return self.transcript

    def _start_subagent(self, writer: FrameWriter, file: str | None, brief: str) -> None:
        thread = self._threads[writer.frame] = ClaudeThread(self.shared, writer)
        if brief:
            thread.brief(brief)
        if file:
            self.read_file(file, thread)

    def read_file(self, name: str, conversation: ClaudeThread) -> None:
        converter = stream.StreamConverter()

        def read(logged: JsonRecord) -> str | None:
            if not self._begun and not self._run and stream.is_streamed(logged):
                self._run = fields.name(logged["uuid"])[:8]
                conversation.writer.note(GapFound("history"), Remark(_RUN_LACKS))
            record = converter.convert(logged) if self._run else logged
            return None if record is None or self._read(record, conversation) else _label(record)

        records = self.transcript.records(name, self.files.text(name))
        self.transcript.read_records(name, records, read)

    def _read(self, record: JsonRecord, conversation: ClaudeThread) -> bool:
        kind = record.get("type")
        in_tree = "uuid" in record and kind is not None and kind not in _ASIDES
        if conversation is self.root:
            if (named := record.get("sessionId")) and isinstance(named, str):
                self._ids[named] = None
            if in_tree and not self._begun:
                self._begin(record)
            if in_tree and record.get("isSidechain") and not self._orphan:
                conversation = self._sidechain(record)
        conversation.writer.next_record(None if kind == "progress" else record.get("timestamp"))
        if not in_tree:
            return self._read_aside(record, conversation)
        if kind == "progress":
            self._read_progress(record, conversation)
        elif kind == "attachment":
            self._logs_attachments = True
        return conversation.read(record)

    def _read_progress(self, record: JsonRecord, conversation: ClaudeThread) -> None:
        """Progress repeats a subagent's calls and results, which serve if its file is missing."""
        data = record.get("data") or {}
        kind, agent = data.get("type"), optional_text(data.get("agentId"))
        if not agent or kind not in ("agent_progress", "skill_progress"):
            return
        has_file = agent in self.subagents.with_files
        if kind == "agent_progress" or not has_file:
            prompt = optional_text(data.get("prompt")) or ""
            goal = Goal(title_from(prompt) or "Subagent", "", prompt)
            call = optional_text(record.get("parentToolUseID"))
            self.subagents.link(agent, call, conversation.writer, goal)
        writer, message = self.subagents.started.get(agent), fields.mapping(data.get("message"))
        if writer and not has_file and message.get("type") in ("user", "assistant"):
            writer.next_record(message.get("timestamp"))
            envelope = {name: record.get(name) for name in ("uuid", "sessionId")}
            self._threads[writer.frame].read(envelope | message | {"parentUuid": stream.PREVIOUS})

    def _begin(self, record: JsonRecord) -> None:
        self._begun = True
        self.transcript.at(record.get("timestamp"))
        if record.get("isSidechain"):
            self._orphan = optional_text(record.get("agentId"))
            self.root.writer.is_subagent = self._orphan is not None
        origin = record.get("forkedFrom")
        info = SessionInfo(
            optional_text(record.get("cwd")),
            branch=optional_text(record.get("gitBranch")),
            continues=optional_text(origin.get("sessionId")) if isinstance(origin, dict) else None,
        )
        self.transcript.start(AGENT, optional_text(record.get("version")), info)

    def _sidechain(self, record: JsonRecord) -> ClaudeThread:
        uuid = record["uuid"]
        found = self._sidechains.get(uuid) or self._sidechains.get(record.get("parentUuid") or "")
        if found is None:
            prompt = text_of(record["message"]["content"]) if record["type"] == "user" else ""
            agent = optional_text(record.get("agentId")) or uuid[:13]
            found = self._threads[self.subagents.inline(agent, prompt, self.root.writer).frame]
        self._sidechains[uuid] = found
        return found

    def _read_aside(self, record: JsonRecord, conversation: ClaudeThread) -> bool:
        """Read a record that is not in the tree."""
        match kind := record.get("type"):
            case "api-request":
                conversation.requests.request(record)
            case "api-request-blob":
                conversation.requests.blob(record)
            case "api-request-shape":
                conversation.requests.shape(record)
            case "queue-operation":
                if not self._logs_attachments:
                    self.root.queue.changed(record)
            case "summary":
                if optional_text(record.get("summary")) and optional_text(record.get("leafUuid")):
                    self._summaries.append(record)
            case "ai-title" | "custom-title":
                conversation.writer.describe(
                    SessionInfo(title=optional_text(record[_TITLES[kind]]))
                )
            case "relocated":
                conversation.writer.describe(SessionInfo(optional_text(record["relocatedCwd"])))
            case "content-replacement":
                return conversation.replace_results(record["replacements"])
            case "last-prompt":
                if record.get("explicit") and record.get("rewound"):
                    conversation.rewind(optional_text(record.get("leafUuid")))
            case "user" | "assistant":
                raise KeyError("uuid")
            case _:
                return kind in BOOKKEEPING
        return True

    def _name(self) -> None:
        """A continued session's file opens with records of the sessions before it."""
        ids, transcript = list(self._ids), self.transcript
        if not ids:
            return
        own = stem(self.files.main) if stem(self.files.main) in self._ids else ids[-1]
        # A subagent's records carry its parent's session id.
        transcript.session = f"agent-{self._orphan}-{own[:8]}" if self._orphan else own
        if self._run:  # it must not displace the session's own log, which says more
            transcript.session += f"-run-{self._run}"
        elif ids[0] == own and self.shared.ledger.parent not in (None, own):
            transcript.add(
                "continues", SessionDescribed(), SessionInfo(continues=self.shared.ledger.parent)
            )
        if ids[0] != own:
            earlier = SessionInfo(continues=ids[ids.index(own) - 1])
            transcript.add("continues", SessionDescribed(), earlier)
            for seq, named in self.shared.ledger.calls:
                if named != own:
                    draft = transcript.drafts[seq - 1]
                    draft.event = structs.replace(draft.event, copied=True)


def _label(record: JsonRecord) -> str:
    kind = str(record.get("type", "untyped"))
    if kind == "attachment":
        return f"{kind}/{record[kind]['type']}"
    return f"{kind}/{record.get('subtype')}" if kind == "system" else kind
