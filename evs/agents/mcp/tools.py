"""What the MCP tools do. Every session that a call names is first checked against the project."""

import os
from dataclasses import dataclass
from pathlib import Path

from evs._project import find_project_root, holds_home, is_in_project, list_project_folders
from evs.agents.importer.batch import import_default_locations, import_paths
from evs.agents.lookup import find_stored_session
from evs.agents.readers.claude_code.reader import ClaudeCode
from evs.errors import IllegalStep, NotFound
from evs.eventstore.log import Log
from evs.eventstore.records import Stream
from evs.projections.catalog import SessionSummary, get_last_active, iter_summaries
from evs.projections.history import History
from evs.projections.search import search_sessions
from evs.projections.selection import list_project_sessions, locate_session, ran_under
from evs.projections.tree import build_tree
from evs.projections.why import trace_term
from evs.runtime.markup import nest_tags, quote_tag
from evs.runtime.pins import Pin, ProjectStream, find_pin
from evs.runtime.session import Session, Store
from evs.runtime.tools import recall, registry

LOCK_WAIT_S = 5
LISTED_MAX = 30
SUMMARY_MAX_CHARS = 300

Sessions = list[tuple[Stream, SessionSummary]]


@dataclass(frozen=True)
class McpTools:
    """Has a method for each tool of `MCP_TOOLS`, under the tool's name."""

    log: Log
    project: Path | None
    """A folder that the user named, or None for the project of the current folder."""
    all_projects: bool
    default: str | None
    """The session that the server was started for."""
    own: str
    """The session that takes this connection's frames, if there is no other to write to."""

    @property
    def folder(self) -> Path:
        return self.project or Path.cwd()

    # Reading

    def context_search(self, call: registry.McpSearch) -> str:
        if not call.all_sessions:
            return recall.search_history(self._history(call.session), call.query, call.page)
        hits = search_sessions(self.log, call.query, [stream for stream, _ in self._in_reach()])
        return recall.render_hits(hits, call.page, of_many_sessions=True)

    def recall(self, call: registry.McpRecall) -> str:
        return recall.recall(self._history(call.session), call.frame, call.seq, call.page)

    def context_why(self, call: registry.McpWhy) -> str:
        trace = trace_term(self._history(call.session), call.term)
        turns = [
            quote_tag(
                turn.change, turn.excerpt or "", at=turn.seq, cause=turn.label, seq=turn.holder
            )
            for turn in trace.history[-LISTED_MAX:]
        ]
        now = "It is in the context." if trace.in_context else f"It is absent: {trace.reason}."
        if trace.gaps:
            now = f"That is not fully known. By the log alone: {now}"
        gaps = [quote_tag("gap", gap.text, at=gap.seq) for gap in trace.gaps]
        return "\n".join([now, *gaps, *turns])

    def list_sessions(self, _call: registry.McpSessions) -> str:
        known = self._in_reach()
        lines = [
            quote_tag(
                "session", summary.title, id=summary.id, agent=summary.agent, calls=summary.calls
            )
            for _, summary in reversed(known[-LISTED_MAX:])
        ]
        return nest_tags("sessions", *lines, count=len(known))

    def frame_tree(self, call: registry.McpTree) -> str:
        page, session = call.page, call.session
        own = self.own if not (session or self.default) and self.log.find(self.own) else session
        nodes = build_tree(self._history(own))
        pages = recall.count_pages(len(nodes), LISTED_MAX, page)
        lines = [
            quote_tag(
                "frame",
                ": ".join(filter(None, [node.title, node.summary]))[:SUMMARY_MAX_CHARS],
                id=node.id,
                depth=node.depth,
                status=node.status,
            )
            for node in nodes[(page - 1) * LISTED_MAX :][:LISTED_MAX]
        ]
        return nest_tags("frames", *lines, page=page, of=pages)

    # Pins

    def context_pin(self, call: registry.McpPin) -> str:
        if call.scope == "project":
            pin = ProjectStream(self.log, str(self.folder)).pin(call.text, "model")
        else:
            pin = self._session(call.session).pin(call.text, call.scope, origin="model")
        return f"Pinned as {pin.id}."

    def context_unpin(self, call: registry.McpUnpin) -> str:
        pin = find_pin(self._pins(call.session), call.pin)
        if pin.origin == "person":
            raise IllegalStep(f"The user made {pin.id}. Only they can remove it: `evs unpin`.")
        if pin.scope == "project" and not call.session:
            ProjectStream(self.log, str(self.folder)).unpin(pin)
        else:
            self._session(call.session).unpin(pin)
        return f"Pin {pin.id} no longer holds."

    def context_pins(self, call: registry.McpPins) -> str:
        pins = self._pins(call.session)
        lines = [quote_tag("pin", p.text, id=p.id, by=p.origin, scope=p.scope) for p in pins]
        return "\n".join(lines) or "Nothing is pinned."

    def _pins(self, session: str) -> list[Pin]:
        if session or self.default or self._in_project():
            return self._session(session).pins()
        return list(ProjectStream(self.log, str(self.folder)).pins().pins)

    # Frames

    def frame_push(self, call: registry.McpPush) -> str:
        session = self._writable()
        frame = session.push(call.title, call.criteria).frame_id
        return f"Frame {frame} of session {session.id} is open. End it with frame_pop."

    def frame_pop(self, call: registry.McpPop) -> str:
        frame = self._writable().pop(
            call.summary,
            call.status,
            results=call.results,
            artifacts=call.artifacts,
            decisions=call.decisions,
        )
        return f"Frame {frame.id} is {frame.status}."

    def _writable(self) -> Session:
        stream = self.log.find(self.default) if self.default else None
        if self.default and (stream is None or stream.writer == "runtime"):
            name = self._stream(self.default).session if stream else self.default
        else:
            name = self.own
        return Store(self.log).session(name, folder=self.folder)

    # Which session

    def _history(self, name: str) -> History:
        return History(self.log, self._stream(name))

    def _session(self, name: str) -> Session:
        return Store(self.log).session(self._stream(name).session)

    def _stream(self, name: str) -> Stream:
        """Find a session within reach, never by a path, which could be any file."""
        if name := name or self.default or "":
            known = {stream.id for stream, _ in self._running(name) or self._in_reach()}
            if found := find_stored_session(self.log, name, lambda stream: stream.id in known):
                return found.stream
        elif near := [stream for stream, _ in self._in_project()]:
            return ([s for s in near if not s.session.startswith("mcp-")] or near)[-1]
        what = "no sessions" + (f" that start with {name!r}" if name else "")
        where = "The store" if self.all_projects and name else f"The project {self.folder}"
        raise NotFound(f"{where} has {what}. The tool list_sessions names them.")

    def _running(self, name: str) -> Sessions:
        """A session of Claude Code's, brought up to date without reading the project's others."""
        logs = ClaudeCode().locate(Path.home(), os.environ, self.folder)
        if not import_paths(self.log, [path for path in logs if path.stem == name]):
            return []
        stream = self.log.find(name)
        found = iter_summaries(self.log, [stream]) if stream and stream.writer != "deleted" else ()
        return [pair for pair in found if self.all_projects or self._holds(pair[1])]

    def _holds(self, summary: SessionSummary) -> bool:
        if self.project and not holds_home(self.project):
            return ran_under(summary, self.project)
        return is_in_project(locate_session(summary), find_project_root(self.folder))

    def _in_project(self) -> Sessions:
        """The project's sessions, the default one last."""
        if self.project:
            return [pair for pair in self._import(self.project) if self._holds(pair[1])]
        for folder in list_project_folders():
            import_default_locations(self.log, folder)
        return list_project_sessions(self.log, ".")

    def _in_reach(self) -> Sessions:
        """The sessions that this server may show."""
        return self._import(None) if self.all_projects else self._in_project()

    def _import(self, folder: Path | None) -> Sessions:
        import_default_locations(self.log, folder)
        known = iter_summaries(self.log, on_damage=lambda *_: None)
        return sorted(known, key=get_last_active)
