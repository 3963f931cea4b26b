"""How often `evs replay` shows what an agent really sent.

`python -m tests.evals.wire [--diff] [FOLDER...]` prints the share for each agent. A folder holds an
agent's `log/` and the `requests.jsonl` that the scripted model received.

Every request of a main thread or a subagent counts, also one that the log no longer holds. Titles,
summarisers and side requests have no call number to replay, and a failed request that was sent
again unchanged counts once. The vendors' system prompts and tools are redacted in the recordings,
so the comparison begins after them.
"""

import argparse
import json
import shutil
import sqlite3
import sys
from collections import Counter, defaultdict
from contextlib import closing
from difflib import SequenceMatcher, unified_diff
from itertools import islice, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from click.testing import CliRunner

from evs.cli.main import cli
from tests.support.requirements import RECORDINGS, SHARED

SHARE_MIN = 0.9
DIFF_MAX_LINES = 60
FORMAT_OF_ENDPOINT = {"messages": "anthropic", "completions": "openai", "responses": "responses"}


class Block(NamedTuple):
    role: str
    kind: str
    text: str
    """What a reader sees, in the notation of `evs replay`."""
    identity: str = ""
    """A call's id, or a picture's data."""


class Replay(NamedTuple):
    name: str
    prompt_tokens: int | None
    exact: bool
    lines: list[str]
    blocks: list[Block] | None
    """Its request in the wire's format, if evs writes that format."""


class Result(NamedTuple):
    agent: str
    counts: Counter
    """`calls` sent, of which `matched` in text and order, and of those `as_request` block for
    block through `--format`; `wrongly_exact` replays equal no request, yet are marked exact."""
    differences: list[str]


def find_recordings():
    folders = (RECORDINGS, SHARED / "scenarios")
    return [path.parent for folder in folders for path in sorted(folder.glob("*/requests.jsonl"))]


def compare(folder):
    """Import a recording's log, and pair each request with a call that replays to it."""
    requests = _load_requests(folder)
    fmt = FORMAT_OF_ENDPOINT.get(requests[0]["path"].partition("?")[0].rpartition("/")[2])
    with TemporaryDirectory() as scratch:
        evs = _Evs(Path(scratch, "evs.db"))
        evs("import", _copy_log(folder / "log", Path(scratch, "log")))
        sessions = evs("sessions", "--json")
        replays = [r for session in sessions for r in _replay_calls(evs, session["id"], fmt)]
    counts, differences, unused, sent = Counter(calls=len(requests)), [], list(replays), []
    for request in requests:
        blocks = list(_split_request(request["body"]))
        lines = _to_lines((block.role, block.text) for block in blocks)
        sent.append(lines)
        # The scripted model reports this size, which ties a replayed call to its request.
        tokens = request["reply"].get("tokens", 1000 + request["n"])
        candidates = [r for r in unused if r.prompt_tokens in (tokens, None)]
        name = f"{folder.name}, request {request['n']}"
        if found := next((r for r in candidates if r.lines == lines), None):
            unused.remove(found)
            counts.update(matched=1, as_request=found.blocks == blocks)
            if found.blocks not in (blocks, None):
                shown = [list(map(repr, side)) for side in (blocks, found.blocks)]
                differences.append(_diff(name, f"{found.name} --format {fmt}", *shown))
        elif candidates:
            nearest = max(candidates, key=lambda r: SequenceMatcher(None, r.lines, lines).ratio())
            differences.append(_diff(name, nearest.name, lines, nearest.lines))
        else:
            differences.append(f"{name}: no call in the log")
    for replay in unused:
        if replay.exact and replay.lines not in sent:
            counts["wrongly_exact"] += 1
            differences.append(f"{folder.name}, {replay.name}: marked exact, but was never sent")
    counts["renderable"] = len(requests) if fmt else 0
    return Result(sessions[0]["agent"], counts, differences)


def total_by_agent(results):
    totals = defaultdict(Counter)
    for result in results:
        totals[result.agent].update(result.counts)
    return totals


def passes(counts):
    return counts["matched"] >= SHARE_MIN * counts["calls"] > 0 and not counts["wrongly_exact"]


class _Evs:
    def __init__(self, store):
        self.environ = {"EVS_STORE": str(store)}

    def __call__(self, *arguments):
        """Run a command, and return its JSON output if it has any."""
        words = list(map(str, arguments))
        result = CliRunner().invoke(cli, words, env=self.environ, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if result.stdout.startswith(("{", "[")) else None


def _load_requests(folder):
    with (folder / "requests.jsonl").open(encoding="utf-8") as file:
        turns = [r for r in map(json.loads, file) if r["lane"].startswith(("main", "sub"))]
    return [
        request
        for request, following in pairwise([*turns, {}])
        if not ("error" in request["reply"] and request["body"] == following.get("body"))
    ]


def _copy_log(source, target):
    """Return the path to import. A recording holds a database as its SQL dump."""
    shutil.copytree(source, target, copy_function=shutil.copyfile)
    target.chmod(0o700)
    for dump in target.glob("*.sql"):
        with closing(sqlite3.connect(dump.with_suffix(".db"))) as db:
            db.executescript(dump.read_text("utf-8"))
        return dump.with_suffix(".db")
    return target


def _replay_calls(evs, session, fmt):
    frames = [evs("tree", session, "--json")]
    for frame in frames:
        frames += frame["children"]
        replay = ("replay", session, "--frame", frame["id"])
        for call in evs(*replay, "--timeline", "--json")["calls"]:
            shown = evs(*replay, "--call", call["call"], "--json")
            items = [item for item in shown["items"] if item["kind"] not in ("system", "tools")]
            body = fmt and evs(*replay, "--call", call["call"], "--format", fmt)
            yield Replay(
                f"{session} --frame {frame['id']} --call {call['call']}",
                shown["reported_tokens"],
                shown["exact"],
                _to_lines((item["role"], item["text"]) for item in items),
                body and list(_split_request(body, has_system=len(items) < len(shown["items"]))),
            )


def _to_lines(texts):
    """Who said what, in order. Where one message of a role ends and the next begins is left out."""
    return [f"{role}: {line}" for role, text in texts if text for line in text.split("\n")]


def _split_request(body, has_system=True):
    """The blocks of a request's messages, in any of the four wire formats."""
    messages = body.get("messages") or body.get("input") or body["contents"]
    in_field = body.keys() & {"system", "instructions", "systemInstruction"}
    if has_system and not in_field and messages[0].get("role") in ("system", "developer"):
        messages = messages[1:]
    for message in messages:
        role = message.get("role", "assistant")
        role = {"developer": "system", "model": "assistant"}.get(role, role)
        yield from (block for block in _split(message, role) if block.text or block.identity)


def _split(value, role):
    match value:
        case None:
            return
        case str(text):
            yield Block(role, "text", text)
        case list(values):
            for each in values:
                yield from _split(each, role)
        case (
            {"tool_call_id": call, "content": content}
            | {"tool_use_id": call, "content": content}
            | {"call_id": call, "output": content}
            | {"functionResponse": {"id": call, "response": {"output": content}}}
            | {"functionResponse": {"id": call, "response": {"error": content}}}
        ):
            yield Block("tool", "result", "", call)
            yield from _split(content, "tool")
        case (
            {"type": "tool_use", "id": call, "name": name, "input": given}
            | {"call_id": call, "name": name, "arguments": given}
            | {"call_id": call, "name": name, "input": given}
            | {"id": call, "function": {"name": name, "arguments": given}}
            | {"functionCall": {"id": call, "name": name, "args": given}}
        ):
            if not isinstance(given, str):
                given = json.dumps(given, ensure_ascii=False, separators=(",", ":"))
            yield Block(role, "call", f"{name} {given}", call)
        case {"type": "reasoning", "summary": parts}:
            yield Block(role, "reasoning", "\n\n".join(part["text"] for part in parts))
        case {"thinking": text} | {"thought": True, "text": text}:
            yield Block(role, "reasoning", text)
        case {"text": text}:
            yield Block(role, "text", text)
        case {"image_url": {"url": url}} | {"image_url": url}:
            media_type, _, data = url.removeprefix("data:").partition(";base64,")
            yield Block(role, "picture", f"[image: {media_type}]", data)
        case {"source": {"media_type": media_type, "data": data}} | {
            "inlineData": {"mimeType": media_type, "data": data}
        }:
            yield Block(role, "picture", f"[image: {media_type}]", data)
        case {"role": _}:
            yield Block(role, "reasoning", value.get("reasoning_content") or "")
            yield from _split([value.get(key) for key in ("content", "parts", "tool_calls")], role)
        case _:
            yield Block(role, "other", f"[{value.get('type')}]")


def _diff(request, call, sent, replayed):
    lines = unified_diff(sent, replayed, request, f"evs replay {call}", n=1, lineterm="")
    return "\n".join(line[:200] for line in islice(lines, DIFF_MAX_LINES))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folders", nargs="*", type=Path, metavar="FOLDER")
    parser.add_argument("--diff", action="store_true", help="show how each miss differs")
    options = parser.parse_args()
    results = [compare(folder) for folder in options.folders or find_recordings()]
    if not results:
        parser.error("../shared holds no recordings. Name a folder that has one.")
    if options.diff:
        print(*(text for result in results for text in result.differences), "", sep="\n\n")
    totals = total_by_agent(results)
    print(f"{'agent':<14}{'text and order':>18}{'as a request':>15}{'wrongly exact':>16}")
    for agent, counts in sorted(totals.items()):
        share = f"{counts['matched']}/{counts['calls']} {counts['matched'] / counts['calls']:4.0%}"
        rendered = f"{counts['as_request']}/{counts['renderable']}" if counts["renderable"] else "-"
        print(f"{agent:<14}{share:>18}{rendered:>15}{counts['wrongly_exact']:>16}")
    return 0 if all(map(passes, totals.values())) else 1


if __name__ == "__main__":
    sys.exit(main())
