"""A session's files, read into one transcript."""

from msgspec import structs

from evs.agents.readers.base import Files
from evs.agents.readers.claude_code.calls import SideCalls, holds_side_calls
from evs.agents.readers.claude_code.conversation import ClaudeThread, SharedState
from evs.agents.readers.claude_code.frames import Subagents
from evs.agents.readers.claude_code.origins import text_of
from evs.agents.readers.fields import optional_text
from evs.agents.readers.files import JsonRecord, stem
from evs.agents.readers.frame_writer import FrameWriter
from evs.agents.readers.transcript import Transcript
from evs.eventstore.bodies import SessionInfo
from evs.eventstore.events import ROOT, SessionDescribed

AGENT = "claude-code"

_TITLES = {"ai-title": "aiTitle", "custom-title": "customTitle"}
BOOKKEEPING = frozenset({
    "agent-color", "agent-name", "agent-setting", "api-request-route", "atis-latch",
    "attribution-snapshot", "call-started", "cost-state", "file-history-snapshot", "last-prompt",
    "mode", "permission-mode", "pr-link", "tag", "tools-used", "worktree-state",
})  # fmt: skip


class ClaudeSession:
    def __init__(self, files: Files) -> None:
        self.files = files
        self.transcript = Transcript()
        self.transcript.start(AGENT)
        self._ids: dict[str, None] = {}
        self._orphan: str | None = None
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
            if record["leafUuid"] in self.root.positions:
                title = SessionInfo(title=record["summary"])
                self.transcript.add("title", SessionDescribed(), title)
        self.subagents.read_remaining(self.root.writer)
        self.shared.side_calls.write_remaining({f: t.positions for f, t in self._threads.items()})
        self._name()
        return self.transcript

    def _start_subagent(self, writer: FrameWriter, file: str | None, brief: str) -> None:
        thread = self._threads[writer.frame] = ClaudeThread(self.shared, writer)
        if brief:
            thread.brief(brief)
        if file:
            self.read_file(file, thread)

    def read_file(self, name: str, conversation: ClaudeThread) -> None:
        def read(record: JsonRecord) -> str | None:
            if self._read(record, conversation):
                return None
            kind = str(record.get("type", "untyped"))
            return f"{kind}/{record[kind]['type']}" if kind == "attachment" else kind

        records = self.transcript.records(name, self.files.text(name))
        self.transcript.read_records(name, records, read)

    def _read(self, record: JsonRecord, conversation: ClaudeThread) -> bool:
        kind = record.get("type")
        in_tree = "uuid" in record and kind is not None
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
            data = record.get("data") or {}
            if data.get("type") == "agent_progress" and (
                agent := optional_text(data.get("agentId"))
            ):
                call = optional_text(record.get("parentToolUseID"))
                self.subagents.link(agent, call, conversation.writer)
        elif kind == "attachment":
            self._logs_attachments = True
        return conversation.read(record)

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
        if ids[0] != own:
            earlier = SessionInfo(continues=ids[ids.index(own) - 1])
            transcript.add("continues", SessionDescribed(), earlier)
            for seq, named in self.shared.calls:
                if named != own:
                    draft = transcript.drafts[seq - 1]
                    draft.event = structs.replace(draft.event, copied=True)
