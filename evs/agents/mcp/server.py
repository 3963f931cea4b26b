"""Serve the registry's tools over MCP. The store is not imported until one is called."""

import asyncio
import io
import secrets
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

from mcp import types
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from evs.errors import EvsError, LimitExceeded
from evs.eventstore.limits import LINE_MAX_BYTES
from evs.eventstore.source_text import limit_lines
from evs.runtime.tools.registry import (
    MCP_INSTRUCTIONS,
    MCP_TOOLS,
    McpPin,
    McpPop,
    McpPush,
    McpUnpin,
    Tool,
)

_WRITING = (McpPin, McpUnpin, McpPush, McpPop)


class ProjectServer(MCPServer):
    """A server for the sessions of one project. `session` is the one that calls mean by default."""

    def __init__(
        self,
        store: str | None,
        folder: Path | None,
        *,
        all_projects: bool = False,
        session: str | None = None,
    ) -> None:
        version = metadata.version("evs")
        super().__init__("evs", instructions=MCP_INSTRUCTIONS, version=version, log_level="WARNING")
        self._store = store
        self._reach = folder, all_projects, session, f"mcp-{secrets.token_hex(6)}"

    async def run_stdio_async(self) -> None:
        limited = io.TextIOWrapper(limit_lines(sys.stdin.buffer, LINE_MAX_BYTES), "utf-8")
        original, sys.stdin = sys.stdin, limited
        try:
            await super().run_stdio_async()
        except ExceptionGroup as group:
            found: BaseException | None = group.subgroup(LimitExceeded)
            while isinstance(found, ExceptionGroup):
                found = found.exceptions[0]
            raise found or group from None
        finally:
            sys.stdin = original

    async def list_tools(self) -> list[types.Tool]:
        return [
            types.Tool(
                name=name,
                description=tool.DESCRIPTION,
                input_schema=tool.schema(constraints=True),
                annotations=None
                if tool in _WRITING
                else types.ToolAnnotations(read_only_hint=True),
            )
            for name, tool in MCP_TOOLS.items()
        ]

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[Any, Any] | None = None
    ) -> types.CallToolResult:
        if name not in MCP_TOOLS:
            raise ToolError(f"There is no tool {name!r}. The tools are: {', '.join(MCP_TOOLS)}.")
        # Clients add arguments of their own, so unknown ones are ignored.
        known = arguments.keys() & MCP_TOOLS[name].schema()["properties"].keys()
        try:
            call = MCP_TOOLS[name].parse({key: arguments[key] for key in known})
            text = _acknowledge(call, context) or await asyncio.to_thread(self._run, call)
        except (EvsError, OSError) as error:
            raise ToolError(str(error)) from None
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)])

    def _run(self, call: Tool) -> str:
        from evs.agents.mcp.tools import LOCK_WAIT_S, McpTools
        from evs.eventstore.log import Log

        with Log(self._store, lock_wait_s=LOCK_WAIT_S) as log:
            return str(getattr(McpTools(log, *self._reach), call.NAME)(call))


def _acknowledge(call: Tool, context: Context[Any, Any] | None) -> str | None:
    """Answer a push or pop of Claude Code's. Its reader makes the frames, so nothing is stored."""
    if context and "claudecode/toolUseId" in (context.request_context.meta or {}):
        if isinstance(call, McpPush):
            frame = f"f{secrets.token_hex(3)}"
            return f'<evs-pushed frame="{frame}">End it with frame_pop.</evs-pushed>'
        if isinstance(call, McpPop):
            closed = "The innermost open frame is closed."
            return f'<evs-popped status="{call.status}">{closed}</evs-popped>'
    return None
