import json
import sqlite3
from base64 import b64encode
from contextlib import closing

from evs.agents.importer.batch import import_paths
from evs.projections.catalog import list_sessions
from tests.support import agent_logs as v1
from tests.support.agent_logs import T0, imported, save, seen, texts

MODEL = {"id": "small", "providerID": "local"}
TOKENS = {"input": 100, "output": 7, "reasoning": 3, "cache": {"read": 20, "write": 0}}


def record(number, kind, **fields):
    time = {"created": T0 + int(number * 1000), "completed": T0 + int(number * 1000) + 900}
    return {"id": f"msg_{number}", "type": kind, "time": time, **fields}


def reply(number, *content):
    parts = [{"type": "text", "text": p} if isinstance(p, str) else p for p in content]
    return record(number, "assistant", model=MODEL, content=parts, tokens=TOKENS)


def tool(name, output, **state):
    given = {"status": "completed", "input": {}, "content": [{"type": "text", "text": output}]}
    return {"type": "tool", "id": f"call_{name}", "name": name, "state": given | state}


def export(session, *messages, parent=None):
    info = {"id": session, "parentID": parent, "location": {"directory": "/garden"}}
    return {"info": info | {"time": {"created": T0}}, "messages": list(messages)}


def save_database(path, *exports):
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript("""
            CREATE TABLE session_v2(
                id, parent_id, directory, title, version, time_created, time_updated
            );
            CREATE TABLE session_message(
                id, session_id, type, seq, time_created, time_updated, data
            );
        """)
        for one in exports:
            session = one["info"]["id"]
            row = session, one["info"]["parentID"], "/garden", None, "2.2.5", T0, T0
            db.execute("INSERT INTO session_v2 VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            for seq, message in enumerate(one["messages"]):
                data, time = dict(message), message["time"]["created"]
                row = data.pop("id"), session, data.pop("type"), seq, time, time, json.dumps(data)
                db.execute("INSERT INTO session_message VALUES (?, ?, ?, ?, ?, ?, ?)", row)
    return path


def read(log, tmp_path, *messages):
    return imported(log, save(tmp_path / "a.json", export("ses_a", *messages)))


def test_a_database_gives_calls_and_subagents(log, tmp_path):
    answer = '<subagent sessionID="ses_b" state="completed">\nNine.\n</subagent>'
    task = tool("subagent", answer, metadata={"sessionID": "ses_b"})
    parent = export("ses_a", record(1, "user", text="Weed."), reply(2, task), record(3, "idle"))
    child = export("ses_b", record(2.1, "user", text="Count."), reply(2.2, "Nine."), parent="ses_a")
    history = imported(log, save_database(tmp_path / "opencode.db", parent, child))
    assert (history.call(1).usage.prompt, history.call(1).usage.output) == (120, 10)
    assert history.summary(history.frame("ses_b")) == "Nine."
    assert seen(history, 1, "ses_b") == [("model", "Count.")]


def test_of_a_migrated_session_the_copy_that_went_on_counts(log, tmp_path):
    path = tmp_path / "opencode.db"
    v1.save_database(path, v1.export("ses_a", v1.prompt(1, "Weed."), v1.reply(2, "Done.")))
    copied = record(1, "user", text="Weed."), reply(2, "Done.")
    save_database(
        path, export("ses_a", *copied, record(3, "user", text="Water."), reply(4, "Wet."))
    )
    assert texts(imported(log, path)) == ["Weed.", "Done.", "Water.", "Wet."]
    assert [session.calls for session in list_sessions(log)] == [2]


def test_files_notices_and_errors_are_worded_as_sent_and_are_not_the_users(log, tmp_path):
    notes = {"mime": "text/plain", "name": "beds", "data": b64encode(b"One.").decode()}
    failed = tool("dig", "", status="error", content=[], error={"message": "Rock."})
    history = read(
        log,
        tmp_path,
        *(record(1, "user", text="Weed.", files=[notes]), reply(2, failed)),
        record(3, "shell", command="ls", output={"output": "beds"}),
    )
    assert history.info().folder == "/garden"
    assert seen(history) == [
        ("person", "Weed."),
        ("harness", "\n\nAttached file: beds\n\nOne."),
        ("model", "dig {}"),
        ("tool", '{"error":{"message":"Rock."},"content":[]}'),
        ("harness", "The following shell command was executed by the user:\n\n"
                    "Command:\nls\n\nOutput:\nbeds"),
    ]  # fmt: skip


def test_a_compaction_sends_its_summary_with_the_kept_messages_as_text(log, tmp_path):
    done = {"status": "completed", "reason": "auto", "tokens": TOKENS, "model": MODEL}
    history = read(
        log,
        tmp_path,
        *(record(1, "user", text="Weed."), record(2, "user", text="Dig.")),
        reply(3, tool("dig", "x" * 2000)),
        record(4, "compaction", summary="We weeded.", metadata={"keepID": "msg_2"}, **done),
        reply(5, "Done."),
        record(6, "compaction", summary="", native={"messages": []}, **done),
    )
    [(origin, text)] = seen(history, 2)
    assert (origin, "Weed." in text) == ("summary", False)
    assert (
        "<summary>\nWe weeded.\n</summary>\n\n<recent-context>\n[User]: Dig.\n\n"
        f"[Assistant tool call]: dig({{}})\n[Tool result]: {'x' * 1250}\n[truncated]\n"
    ) in text
    assert [r.record.event.opaque for r in history.state.reductions] == [False, True]
    assert [call.event.purpose for call in history.state.calls.values()] == ["turn", "summary"] * 2


def test_unknown_and_damaged_messages_are_reported(log, tmp_path):
    messages = record(1, "user", text="Weed."), record(2, "forecast"), record(3, "user")
    [result] = import_paths(log, [save(tmp_path / "a.json", export("ses_a", *messages))])
    assert (dict(result.unknown), len(result.problems)) == ({"role forecast": 1}, 1)
