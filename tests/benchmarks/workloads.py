"""What the benchmarks are fed. No text repeats more than it does in life, since evs would gain."""

import json
import random
import re
import sysconfig
from functools import cache
from itertools import count, islice
from pathlib import Path

from evs.eventstore import events as ev
from evs.eventstore.bodies import SessionInfo
from evs.eventstore.messages import Message, ToolCall
from evs.eventstore.records import Draft, draft_message
from tests.support.requirements import CORPUS, require_corpus

MESSAGES = 20_000
TURNS_BETWEEN_COMPACTIONS = 250

_UUID = re.compile(rb"[0-9a-f]{4}(?=-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12})")
_ID = re.compile(rb'"(?:msg|toolu|req)_')
_LINE_END = re.compile(rb"(?<!\\)\\n\\n")
_YEAR = re.compile(rb'(?<="timestamp":")20\d\d')


@cache
def synthetic():
    """Messages cut from Python source: 60% of about 300 B, 30% of 3 KB and 10% of 20 KB."""
    chance = random.Random(0)
    sizes = chance.choices((300, 3_000, 20_000), (6, 3, 1), k=MESSAGES)
    folders = (Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib"))
    paths = sorted({path for folder in folders for path in folder.rglob("*.py")})
    chance.shuffle(paths)
    texts = (path.read_text(errors="ignore") for path in paths)
    messages, text = [], ""
    for number, usual in enumerate(sizes):
        size = round(usual * chance.uniform(0.5, 1.5))
        while len(text) < size:
            text += next(texts)
        messages.append({"role": ("user", "assistant")[number % 2], "content": text[:size]})
        text = text[size:]
    return messages


@cache
def real():
    """The Anthropic messages in the corpus, with their tool calls, results and thinking."""
    require_corpus()
    found = []
    for path in claude_logs():
        for record in map(json.loads, path.read_bytes().splitlines()):
            if record.get("type") in ("user", "assistant"):
                role, content = record["message"]["role"], record["message"]["content"]
                if isinstance(content, str) or len(content) == 1:
                    found.append({"role": role, "content": content})
    copies = (_marked(message, copy) for copy in count() for message in found)
    return list(islice(copies, MESSAGES))


def _marked(value, copy):
    """A copy of a message in which every long text differs from that of the other copies."""
    if isinstance(value, dict):
        return {key: _marked(inner, copy) for key, inner in value.items()}
    if isinstance(value, list):
        return [_marked(inner, copy) for inner in value]
    return f"{value}{' ' * copy}" if isinstance(value, str) and len(value) > 100 else value


def claude_logs():
    """The real Claude Code sessions that are over 100 KB."""
    require_corpus()
    logs = sorted((CORPUS / "claude-code").rglob("????????-*.jsonl"))
    return [path for path in logs if path.stat().st_size > 100_000]


def retold(log, copy):
    """A real log as another session would have it: with other ids, and other paragraphs."""
    log = _UUID.sub(b"%04x" % copy, log)
    log = _ID.sub(rb"\g<0>%x" % copy, log)
    return _LINE_END.sub(rb" %x\g<0>" % copy, log)


def longer(log, times):
    """A real log told again and again in one file, each time a year later."""
    log = log.rstrip() + b"\n"
    return b"".join(_YEAR.sub(b"%d" % (2030 + n), retold(log, n)) for n in range(times))


def tool_loop(number, events):
    """The events of a generated session, with a compaction now and then."""
    drafts = [Draft(ev.SessionStarted("bench"), SessionInfo("/srv/app"))]
    turns = count()
    while len(drafts) < events:
        turn = next(turns)
        if turn % TURNS_BETWEEN_COMPACTIONS == 0:
            summary = Message.of("user", "The work so far: tests pass.")
            drafts.append(draft_message(summary, origin="summary", staged=True))
            drafts.append(Draft(ev.ContextCompacted((len(drafts),), "auto", len(drafts))))
            drafts.append(draft_message(Message.of("user", "Go on. Never push to main.")))
        call = ToolCall(f"toolu_{number}_{turn}", "Read", {"file_path": f"src/m{turn % 90}.py"})
        drafts += [
            Draft(ev.ModelCalled("claude-sonnet-4-5", key=f"msg_{number}_{turn}")),
            Draft(ev.UsageReported(len(drafts) + 1, 3, 20_000 + turn % 250 * 200, 200, 80)),
            draft_message(Message("assistant", (call,))),
            draft_message(Message.result(call.id, f"x = {turn} + {number}\n" * 20), tool="Read"),
        ]
    return drafts[:events]
