"""Make the frozen store of this release: `python -m tests.durability.freeze`.

It uses every event type. Once a release is out, its frozen store and the replay beside it never
change, and every later release must give the same replay.
"""

import gzip
import json
import tempfile
from importlib.metadata import version
from pathlib import Path

import msgspec

from evs.eventstore import bodies, imports
from evs.eventstore import events as ev
from evs.eventstore.log import Log
from evs.eventstore.messages import Document, Image, Message, Opaque, Text, Thinking, ToolCall
from evs.eventstore.records import Draft, draft_epoch, draft_mask, draft_message, draft_truncation
from evs.projections.context import context_at
from evs.projections.history import History
from evs.runtime.maintenance.erasure import erase
from tests.support.session_builder import SessionBuilder
from tests.support.stores import said

FROZEN = Path(__file__).with_name("frozen")


def fill(log):
    story = SessionBuilder(log, "made-up", "/project")
    _talk(story)
    _use_frames(story)
    _reduce(story)
    log.start("fork", [said("Another way.")], parent=story.stream, at=8)
    project = log.start("project:frozen", [], writer="project")
    note = Draft(ev.NoteRecorded(session="made-up"), bodies.Note("plan", "Ship on Monday."))
    log.append(project, [note, Draft(ev.WorkspaceCaptured("0" * 40, at=3))], key="once")
    imports.save_chunks(
        log,
        imports.prepare_chunks("made-up", imports.StoredFiles(), "a", {"a": b'{"k":"hunter2"}\n'}),
    )
    erase(log, ["hunter2"], confirmed=True)


def _talk(story):
    story.add(ev.SessionDescribed(), bodies.SessionInfo(title="Every event type", branch="main"))
    story.add(ev.RecordKept("unknown", 3), bodies.SourceRecord("a", '{"type":"new"}', "new"))
    story.add(ev.GapFound("change"), bodies.Remark("The server cleared a result."))
    tool = bodies.ToolSpec("Bash", "Runs a command.", {"type": "object"})
    story.put(draft_epoch(bodies.Epoch(("Be careful.",), (tool,), {"date": "2026-01-01"})))
    story.add(ev.SystemSourceChanged("changed"), bodies.SourceValue("date", "2026-01-02"))
    blocks = (Text("hunter2 \0 \ud83d é"), Image("image/png", "AAAA"), Document(text="A page."))
    story.put(draft_message(Message("user", blocks)))
    call = story.add(ev.ModelCalled("a-model", window=1000), bodies.CallInfo({"max_tokens": 9}))
    story.add(ev.UsageReported(call, input=40, cache_read=5, output=7, cost=0.25))
    blocks = (Thinking("Hm.", "c2ln"), Opaque("sealed", {"x": 1}), ToolCall("c0", "Bash", "{}"))
    story.put(draft_message(Message("assistant", blocks, "anthropic", {"id": "m"})))
    story.put(draft_message(Message.result("c0", "No such file.", is_error=True)))
    pin = story.add(ev.Pinned(), bodies.Remark("Never push."))
    story.say("Never push.", origin="harness", kind="pin", ref=pin)
    story.add(ev.Unpinned(pin))


def _use_frames(story):
    story.add(ev.FramePlanned("root"), bodies.Goal("Later", "It is done"), "f1")
    story.push("f2", scope="inherit")
    story.say("Looking.", "f2", "assistant")
    story.add(
        ev.FramePopped("blocked"), bodies.Outcome("Stuck.", "None", ("a.py",), ("Wait",)), "f2"
    )
    story.add(ev.FrameResumed(), bodies.Remark("Go on."), "f2")
    story.say("Found it.", origin="summary", ref=story.pop("f2", "Found it."))
    story.add(ev.FrameInvalidated(), bodies.Remark("Not needed."), "f1")


def _reduce(story):
    long, old = (story.use_tool(name, "A line of output.\n" * 300) for name in ("c1", "c2"))
    story.put(draft_truncation(long, Message.result("c1", "A line…"), spilled=True))
    story.put(draft_mask({old: "[masked]"}, trigger="idle"))
    story.add(ev.SummaryWritten(old), bodies.Remark("Ran make twice."))
    story.add(ev.HookRan("pre_compaction"), bodies.HookReport("state", state="clean"))
    compacted = story.compact("Ran make twice.", old - 1, old)
    story.add(ev.ContextRewritten(1, (story.say("Edited.", staged=True),)))
    story.add(ev.Rewound(compacted))


def replay(log):
    """Each stream's events and files, and the context after each of its events, as plain JSON."""
    found = {}
    for stream in log.all_streams():
        history, steps = History(log, stream), []
        for record in history.state.records:
            items = context_at(history, record.seq).items
            steps.append(
                {
                    "type": record.event.TYPE,
                    "frame": record.frame,
                    "time": record.time,
                    "event": record.event,
                    "body": history.any_body(record),
                    "context": [(item.seq, item.kind, item.origin, item.text) for item in items],
                }
            )
        found[stream.session] = {
            "steps": steps,
            "frames": {frame.id: frame.status for frame in history.state.root.walk()},
            "files": imports.load_files(log, stream.session).files,
        }
    return json.loads(json.dumps(msgspec.to_builtins(found)))


def freeze(name):
    with tempfile.TemporaryDirectory() as folder:
        with Log(Path(folder, "evs.db")) as log:
            fill(log)
            expected = json.dumps(replay(log), indent=1).encode()
        for suffix, data in (("db", Path(folder, "evs.db").read_bytes()), ("json", expected)):
            (FROZEN / f"{name}.{suffix}.gz").write_bytes(gzip.compress(data, mtime=0))


if __name__ == "__main__":
    freeze(version("evs"))
