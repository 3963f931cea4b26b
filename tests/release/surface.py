"""Observe what scripts can rely on: flags, JSON fields, routes, tables and tool schemas.

`surface.json`, `tools.json` and `store.json` hold what these functions returned under 0.1.0.
Each expects a current folder of its own, and `EVS_STORE` to name a copy of `0.1.0.db.gz`.
"""

import asyncio
import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import click
import httpx

import evs
from evs.agents.opencode.tools import describe_tools
from evs.cli.main import cli

CLAUDE = "11111111-1111-4111-8111-111111111111"
ROUTES = (
    "sessions",
    "session?session={s}",
    "chart?session={s}&thread=root",
    "call?session={s}&call=5&thread=root",
    "items?session={s}&part=context&call=2&thread=root&offset=0",
    "items?session={s}&part=left&call=5",
    "tree?session=shop&frame=root",
    "log?session={s}&frame=root&offset=0",
    "log?session={s}&around=5",
    "event?session={s}&seq=3",
    "audit?session={s}",
    "reduction?session={s}&seq={compaction}",
    "side?session={s}&seq={compaction}&part=before&offset=0",
    "search?q=push&session={s}",
    "why?session={s}&q=push",
    "pulse?session={s}",
)


def field_paths(value, prefix=""):
    """Return the path of every field in a JSON value, such as `items[].seq`. A space is `+`."""
    if isinstance(value, list):
        return {path for item in value for path in field_paths(item, f"{prefix}[]")}
    if not isinstance(value, dict):
        return set()
    paths = {f"{prefix}.{key}".lstrip(".").replace(" ", "+"): item for key, item in value.items()}
    return set(paths).union(*(field_paths(item, path) for path, item in paths.items()))


def flags(command=cli, name="evs"):
    """Return each command's options, and each choice that an option or argument offers."""
    found = {name: set()}
    for parameter in command.params:
        spellings = parameter.opts + parameter.secondary_opts
        options = [word for word in spellings if word.startswith("-")]
        choices = getattr(parameter.type, "choices", ())
        label = f"{options[0]}=" if options else ""
        found[name] |= {*options, *(f"{label}{choice}" for choice in choices)}
    if isinstance(command, click.Group):
        context = click.Context(command)
        for word in command.list_commands(context):
            found |= flags(command.get_command(context, word), f"{name} {word}")
    return found


def json_fields(run):
    """Run every command that has `--json`, and return the fields of each answer."""
    found = {}

    def ask(line, *values, **options):
        answer = run.json(*line.format(*values, s=CLAUDE).split(), **options)
        found[f"evs {line}"] = field_paths(answer)
        return answer

    for line in (
        *("sessions", "status shop", "tree shop", "search push {s}", "why push {s}", "log shop"),
        *("replay {s} --call 5", "replay {s} --call 5 --diff", "replay {s} --timeline"),
        *("replay shop", "audit {s}", "remind {s}", "show {s} 3", "source {s} logs"),
        *("import logs", "stats --no-import", "export out", "sql --list", "boot shop"),
        *("simulate {s} --policy recorded --policy mask", "doctor", "verify", "rebuild"),
        *("copy copy.db", "fork shop --at 5", "compact shop-fork --budget 2500 --dry-run"),
        "compact shop-fork --budget 2500",
    ):
        ask(line)
    ask("lint - --format anthropic", input='{"messages": [{"role": "user"}]}', status=1)

    Path("work").mkdir()
    os.chdir("work")
    ask("append API_KEY={} -s new", "q8Zr" + "4tLm9Xw2Vb7Kd1Ns")
    ask("plan Later -s new")
    ask("pin Briefly -s new")
    ask("unpin {} -s new", ask("pin -s new")[0]["id"])
    Path("a.txt").write_text("one\n")
    first = ask("snapshot capture -m first")["id"]
    ask("push Edit --snapshot -s new")
    Path("a.txt").write_text("two\n")
    ask("pop Edited --status failed --snapshot -s new")
    ask("snapshot list")
    ask("snapshot diff {} --patch", first)
    ask("snapshot preview {}", first)
    ask("snapshot undo -s new --yes")
    Path("a.txt").write_text("three\n")
    ask("snapshot restore {} --yes", first)
    for line in (
        *("snapshot clean --keep 1", "handoff save new", "handoff load", "secrets"),
        *("erase checkout --yes", "delete api --yes"),
    ):
        ask(line)
    return found


def route_fields(run):
    """Start the viewer, and return the top-level fields of each route's answer."""
    events = run.json("log", CLAUDE, "--type", "compacted")
    command = [sys.executable, "-m", "evs", "serve", "--port", "0", "--no-open"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as viewer:
        try:
            origin, token = viewer.stdout.readline().strip().split("/?token=")
            headers = {"Authorization": f"Bearer {token}"}
            found = {}
            with httpx.Client(headers=headers, trust_env=False, timeout=120) as client:
                for route in ROUTES:
                    query = route.format(s=CLAUDE, compaction=events[0]["seq"])
                    answer = client.get(f"{origin}/api/{query}").raise_for_status()
                    found[f"/api/{route}"] = set(answer.json())
            return found
        finally:
            viewer.terminate()


def columns(run):
    """Export the store, and return the columns of each table and view, with the tables' types."""
    evs.export("out")
    tables = {path.name for path in Path("out").iterdir() if path.is_dir()}
    found = {}
    query = "SELECT table_name, column_name, data_type FROM information_schema.columns"
    for table, column, kind in evs.connect("out").sql(query).fetchall():
        label = f"{column}:{kind.replace(' ', '')}" if table in tables else column
        found.setdefault(table, set()).add(label)
    return found


def mcp_schemas():
    """Start the MCP server, and return each tool's input schema."""
    from mcp import Client, StdioServerParameters

    async def ask():
        arguments = ["-m", "evs", "mcp"]
        server = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
        async with Client(server) as client:
            return {tool.name: tool.input_schema for tool in (await client.list_tools()).tools}

    return asyncio.run(ask())


def opencode_schemas():
    return {name: tool["schema"] for name, tool in describe_tools(True).items()}


def library_tools():
    """Return a hash of the frame tools in each format. Any change would break prompt caches."""
    texts = {f: json.dumps(evs.tool_definitions(f)) for f in ("anthropic", "openai", "responses")}
    return {name: hashlib.sha256(text.encode()).hexdigest() for name, text in texts.items()}


def stored_sessions(run):
    """Return each session's pins, frames and contexts, and a hash of each kept source file."""

    def lines(context):
        return [f"{i.seq} {i.kind} {i.role} {i.origin}: {i.text}" for i in context.items]

    def frames(node):
        return [node.id, node.status, node.summary, [frames(child) for child in node.children]]

    found = {}
    with evs.open() as store:
        for name in store.sessions():
            session = store.session(name)
            found[name] = {
                "pins": [[pin.id, pin.scope, pin.text] for pin in session.pins()],
                "frames": frames(session.tree()),
                "context": lines(session.context()),
                "context at each event": [
                    " ".join(str(item.seq) for item in session.context(at=seq).items)
                    for seq in range(1, session.head + 1)
                ],
            }
        found["shop"]["first request"] = store.session("shop").replay(1)
    run("source", CLAUDE, "logs")
    files = Path("logs").rglob("*.jsonl")
    found[CLAUDE]["files"] = {f.name: hashlib.sha256(f.read_bytes()).hexdigest() for f in files}
    return found
