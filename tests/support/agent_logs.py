"""Small made-up logs of OpenCode, Gemini CLI, OpenHands, ATIF and stack, and a way to read them."""

import json
import sqlite3
from contextlib import closing

from evs.agents.importer.batch import import_paths
from evs.projections.context import context_at, context_of_call
from evs.projections.history import History

T0 = 1_780_000_000_000


def imported(log, *paths, status=None):
    """The one session that these paths hold, which must import without a problem."""
    [result] = [r for r in import_paths(log, paths) if r.status != "skipped"]
    assert (result.error, result.problems) == (None, [])
    assert status in (None, result.status)
    return History(log, log.find(result.session))


def seen(history, call=None, frame=None):
    """The origins and texts of a call's messages, or of the context now."""
    frame = frame and history.frame(frame)
    if call is None:
        context = context_at(history, frame=frame)
    else:
        context = context_of_call(history, history.call(call, frame))
    return [(item.origin, item.text) for item in context.items if item.message]


def texts(history, call=None, frame=None):
    return [text for _, text in seen(history, call, frame)]


def save(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
    return path


def save_lines(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


# OpenCode. A message's number gives its id and its time in seconds.


def text(words, **more):
    return {"type": "text", "text": words, **more}


def tool(call, output, name="bash", at=0, pruned=None, input=None, **metadata):
    time = {"start": T0 + at * 1000, "end": T0 + at * 1000 + 900}
    if pruned:
        time["compacted"] = T0 + int(pruned * 1000)
    state = {"status": "completed", "input": input or {}, "output": output, "time": time}
    return {"type": "tool", "tool": name, "callID": call, "state": state | {"metadata": metadata}}


def prompt(number, *parts):
    info = {"id": f"msg_{number}", "role": "user", "time": {"created": T0 + int(number * 1000)}}
    return {"info": info, "parts": [text(p) if isinstance(p, str) else p for p in parts]}


def reply(number, *parts, done=True, **more):
    message = prompt(number, *parts)
    message["info"] |= {"role": "assistant", "modelID": "small", **more}
    if done:
        tokens = {"input": 100, "output": 7, "reasoning": 3, "cache": {"read": 20, "write": 5}}
        message["parts"].append({"type": "step-finish", "tokens": tokens})
        message["info"]["time"]["completed"] = T0 + int(number * 1000) + 950
        message["info"]["finish"] = "stop"
    return message


def export(session, *messages, parent=None):
    info = {"id": session, "directory": "/garden", "title": "Weed the beds", "version": "1.19.5"}
    info |= {"time": {"created": T0, "updated": T0}} | ({"parentID": parent} if parent else {})
    return {"info": info, "messages": list(messages)}


def save_database(path, *exports):
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript("""
            PRAGMA journal_mode = WAL;
            CREATE TABLE session(
                id, parent_id, directory, title, version, time_created, time_updated
            );
            CREATE TABLE message(id, session_id, time_created, time_updated, data);
            CREATE TABLE part(id, message_id, session_id, time_created, time_updated, data);
            CREATE TABLE account(access_token);
            INSERT INTO account VALUES ('made-up-token');
        """)
        for one in exports:
            about = one["info"]
            row = [about.get(key) for key in ("id", "parentID", "directory", "title", "version")]
            db.execute("INSERT INTO session VALUES (?, ?, ?, ?, ?, ?, ?)", (*row, T0, T0))
            for message in one["messages"]:
                info = dict(message["info"])
                ids, time = (info.pop("id"), about["id"]), info["time"]["created"]
                row = (*ids, time, time, json.dumps(info))
                db.execute("INSERT INTO message VALUES (?, ?, ?, ?, ?)", row)
                for number, part in enumerate(message["parts"]):
                    row = (f"prt_{ids[0]}_{number}", *ids, time, time, json.dumps(part))
                    db.execute("INSERT INTO part VALUES (?, ?, ?, ?, ?, ?)", row)
    return path


# Gemini CLI


def header(session="5eed0001-aaaa", **more):
    return {"sessionId": session, "projectHash": "0", "startTime": "2026-06-01T09:00:00Z", **more}


def user(id, content):
    return {"id": id, "timestamp": "2026-06-01T09:00:01Z", "type": "user", "content": content}


def response(call, output):
    return {"functionResponse": {"id": call, "name": "shell", "response": {"output": output}}}


def gemini(id, content, *calls, **more):
    record = user(id, content) | {"type": "gemini", "model": "flash"}
    record["tokens"] = {"input": 100, "cached": 60, "output": 5, "thoughts": 2}
    if calls:
        record["toolCalls"] = [
            {"id": call, "name": "shell", "args": {}, "result": [response(call, output)], **more}
            for call, output in calls
        ]
    return record


# OpenHands


def event(id, kind, source="agent", **more):
    return {"id": id, "kind": kind, "source": source, "timestamp": "2026-06-01T09:00:00", **more}


def said(id, role, words, **more):
    message = {"role": role, "content": [text(words)]}
    source = "user" if role == "user" else "agent"
    return event(id, "MessageEvent", source, llm_message=message, llm_response_id=f"r{id}", **more)


def action(id, response, name="dig", arguments="{}"):
    call = {"id": f"c{id}", "name": name, "arguments": arguments}
    more = {"tool_call": call, "tool_call_id": f"c{id}", "llm_response_id": response}
    return event(id, "ActionEvent", thought=[], **more)


def observation(id, words, **more):
    observed = {"content": [text(words)], **more}
    return event(f"o{id}", "ObservationEvent", tool_call_id=f"c{id}", observation=observed)


def state(id="c0ffee", **more):
    return {
        "id": id,
        "agent": {"llm": {"model": "m"}},
        "workspace": {"working_dir": "/garden"},
    } | more


def save_conversation(folder, events, **settings):
    save(folder / "base_state.json", state(**settings))
    for number, one in enumerate(events):
        save(folder / "events" / f"event-{number:05}-{one['id']}.json", one)
    return folder


# ATIF


def step(source, message, observed=None, **more):
    found = {"source": source, "message": message, **more}
    if source == "agent" and not more.get("is_copied_context"):
        found["metrics"] = {"prompt_tokens": 50, "cached_tokens": 20, "completion_tokens": 4}
    return found | ({"observation": {"results": observed}} if observed else {})


def trajectory(*steps, **more):
    numbered = [{"step_id": number, **one} for number, one in enumerate(steps, 1)]
    agent = {"name": "gardener", "version": "1"}
    return {
        "schema_version": "ATIF-v1.7",
        "session_id": "run",
        "agent": agent,
        "steps": numbered,
    } | more


# stack


def frame(number, status, parent=None, **more):
    found = {"status": status, "title": f"Bed {number}", "createdAt": T0 + number, **more}
    return found | ({"parentSessionID": parent} if parent else {})


def stack(active=None, **frames):
    return {"version": 1, "frames": frames, "rootFrameIDs": [], "activeFrameID": active}
