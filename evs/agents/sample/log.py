"""Writing the made-up sample as Claude Code's records, with cache usage and filler code."""

import json
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random
from typing import Any

from evs._files import write_output
from evs.eventstore.tokens import estimate_tokens

FOLDER = "/home/demo/billing"
MODEL = "claude-sonnet-4-5"
SYSTEM_TOKENS = 16_400
"""The system prompt and the tools, which this version of Claude Code does not log."""
CACHE_LIFETIME = timedelta(minutes=5)
SPILL_FROM_CHARS = 30_000

ToolUse = tuple[str, dict[str, Any], str]
"""A tool's name, its input and its output."""

_VERBS = ("apply", "collect", "compute", "format", "merge", "settle", "split", "validate")
_NOUNS = ("balance", "charge", "credit", "fee", "line", "payment", "period", "rate", "total")
_FUNCTION = """\
def {verb}_{area}_{noun}(account, items, currency="EUR"):
    \"\"\"{Verb} the {noun} of each open item, leaving out any {other} that is on hold.\"\"\"
    {noun} = 0.0
    for item in items:
        if item.{other} is None or item.currency != currency:
            continue
        {noun} += round(item.price * item.quantity, 2)
    return account.with_{other}({noun}, due_in_days={days})

"""


def source_code(path: str, functions: int = 0) -> str:
    """A module as the Read tool shows it, or with `functions` a short one as it is written."""
    choose, area = Random(path), Path(path).stem.removeprefix("test_")
    text = f'"""{path}: generated filler for a made-up session."""\n\n\n'
    for _ in range(functions or choose.randint(92, 116)):
        verb, (noun, other) = choose.choice(_VERBS), choose.sample(_NOUNS, 2)
        words = {"verb": verb, "Verb": verb.title(), "area": area, "noun": noun, "other": other}
        text += _FUNCTION.format(**words, days=choose.choice((7, 14, 30))) + "\n"
    if functions:
        return text
    return "\n".join(f"{n:6}\t{line}" for n, line in enumerate(text.splitlines(), 1))


def pytest_output(area: str, count: int, failing: str = "") -> str:
    choose, file = Random(area), f"tests/test_{area}.py"
    names = (f"{choose.choice(_VERBS)}_{choose.choice(_NOUNS)}[{n}]" for n in range(count))
    lines = [f"{file}::test_{name} PASSED" for name in names]
    if not failing:
        return "\n".join([*lines, f"{count} passed in {count / 22:.2f}s"])
    failure = f"FAILED {file}::{failing} - AssertionError: assert 10999 == 11000"
    return "\n".join(["Exit code 1", *lines, failure, f"1 failed, {count} passed"])


class SampleLog:
    def __init__(self, session: str, agent: str | None = None, folder: str = FOLDER) -> None:
        self.session, self.agent, self.folder = session, agent, folder
        self.now = datetime(2026, 3, 9, 10, 30, tzinfo=UTC)
        self._random = Random(agent or session)
        self._lines: list[str] = []
        self._beside: dict[str, str] = {}
        self._parent: str | None = None
        self._tokens, self._cached, self._cached_at = SYSTEM_TOKENS, 0, self.now
        self._results: list[tuple[str, int]] = []
        self._thought = ""
        self._asked: tuple[str, str] = ("", "")

    def write(self, folder: Path) -> Path:
        main = folder / f"{self.session}.jsonl"
        beside = {folder / self.session / name: text for name, text in self._beside.items()}
        for path, text in {main: "".join(self._lines), **beside}.items():
            if not (path.is_file() and path.read_bytes() == text.encode()):
                write_output(path, [text.encode()], is_own=lambda _: False)
        return main

    def title(self, text: str) -> None:
        record = {"type": "custom-title", "customTitle": text, "sessionId": self.session}
        self._lines.append(json.dumps(record) + "\n")

    def prompt(self, text: str, after_s: float = 0, **fields: Any) -> None:
        self.now += timedelta(seconds=after_s)
        self._tokens += estimate_tokens(text)
        self._record("user", message={"role": "user", "content": text}, **fields)

    def think(self, thought: str) -> None:
        self._thought = thought

    def reply(self, text: str, *uses: ToolUse) -> None:
        calls = self._respond(text, [(name, given) for name, given, _ in uses])
        for (call, line), (name, _, output) in zip(calls, uses, strict=True):
            self._parent = line
            self._result(call, self._spill(call, output) if name == "Bash" else output)

    def subagent(self, description: str, prompt: str) -> "SampleLog":
        given = {"description": description, "prompt": prompt, "subagent_type": "Explore"}
        (self._asked,) = self._respond("", [("Task", given)])
        child = SampleLog(self.session, "a" + self._id()[:6])
        child.now = self.now
        child.prompt(prompt, after_s=1)
        return child

    def hand_back(self, child: "SampleLog", answer: str) -> None:
        child.reply(answer)
        self._beside[f"subagents/agent-{child.agent}.jsonl"] = "".join(child._lines)
        self.now = child.now
        facts = {"status": "completed", "agentId": child.agent, "content": answer}
        self._result(self._asked[0], answer, toolUseResult=facts)

    def microcompact(self, results: int) -> None:
        cleared = [result for result in self._results if result[1] > 1000][:results]
        saved = sum(tokens for _, tokens in cleared)
        ids = [call for call, _ in cleared]
        facts = {"trigger": "auto", "tokensSaved": saved, "compactedToolIds": ids}
        self._record("system", subtype="microcompact_boundary", microcompactMetadata=facts)
        self._tokens -= saved
        self._cached = SYSTEM_TOKENS

    def compact(self, summary: str) -> None:
        writer = SampleLog(self.session, "acompact-" + self._id()[:6])
        writer.now, writer._parent, writer._tokens = self.now, self._parent, self._tokens
        writer._cached, writer._cached_at = self._cached, self._cached_at
        writer.prompt("Summarise the conversation so far.")
        writer.reply(summary)
        self._beside[f"subagents/agent-{writer.agent}.jsonl"] = "".join(writer._lines)
        self.now = writer.now
        tip, self._parent = self._parent, None
        facts = {"trigger": "auto", "preTokens": self._tokens}
        self._record(
            "system", subtype="compact_boundary", logicalParentUuid=tip, compactMetadata=facts
        )
        self._tokens = self._cached = SYSTEM_TOKENS
        self._results = []
        self.prompt(f"Summary of the conversation so far:\n\n{summary}", isCompactSummary=True)

    def _respond(self, text: str, uses: list[tuple[str, Any]]) -> list[tuple[str, str]]:
        """Log a response. Returns each tool call's id, and the uuid of its line."""
        blocks: list[dict[str, Any]] = []
        if self._thought:
            blocks.append({"type": "thinking", "thinking": self._thought, "signature": "made-up"})
        if text:
            blocks.append({"type": "text", "text": text})
        for name, given in uses:
            call = "toolu_" + self._id()[:22]
            blocks.append({"type": "tool_use", "id": call, "name": name, "input": given})
        output = estimate_tokens(json.dumps(blocks))
        read = self._cached if self.now - self._cached_at < CACHE_LIFETIME else 0
        message = {
            "id": "msg_" + self._id()[:24],
            "role": "assistant",
            "model": MODEL,
            "stop_reason": "tool_use" if uses else "end_turn",
            "usage": {
                "input_tokens": 4,
                "cache_creation_input_tokens": self._tokens - read,
                "cache_read_input_tokens": read,
                "output_tokens": output,
            },
        }
        self._cached, self._cached_at, self._thought = self._tokens, self.now, ""
        self._tokens += output
        self.now += timedelta(seconds=self._random.uniform(4, 14) + output / 50)
        lines = [self._record("assistant", message=message | {"content": [b]}) for b in blocks]
        return [(b["id"], line) for b, line in zip(blocks, lines, strict=True) if "id" in b]

    def _spill(self, call: str, output: str) -> str:
        if len(output) <= SPILL_FROM_CHARS:
            return output
        name = f"tool-results/{call}.txt"
        self._beside[name] = output
        return (
            f"<persisted-output>\nFull output saved to: {self.session}/{name}\n\n"
            f"{output[:2000]}\n...\n</persisted-output>"
        )

    def _result(self, call: str, output: str, **fields: Any) -> None:
        failed = output.startswith("Exit code")
        block = {"type": "tool_result", "tool_use_id": call, "content": output, "is_error": failed}
        self.now += timedelta(seconds=self._random.uniform(0.2, 6))
        self._record("user", message={"role": "user", "content": [block]}, **fields)
        self._results.append((call, estimate_tokens(output)))
        self._tokens += estimate_tokens(output) + 12

    def _id(self) -> str:
        return f"{self._random.getrandbits(128):032x}"

    def _record(self, kind: str, **fields: Any) -> str:
        name = str(uuid.UUID(self._id(), version=4))
        record = {
            "type": kind,
            "uuid": name,
            "parentUuid": self._parent,
            "sessionId": self.session,
            "isSidechain": self.agent is not None,
            **({"agentId": self.agent} if self.agent else {}),
            "timestamp": self.now.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "version": "2.1.39",
            "cwd": self.folder,
            "gitBranch": "main",
            **fields,
        }
        self._lines.append(json.dumps(record) + "\n")
        self._parent = name
        return name
