"""What holds for the readers of OpenCode, Gemini CLI, OpenHands, ATIF and stack alike."""

import copy
import json

import pytest

from evs.agents.importer.discovery import detect_reader
from evs.agents.readers import registry
from evs.agents.readers.base import Files
from evs.agents.readers.transcript import SHAPE_ERRORS
from evs.errors import UnreadableLog
from evs.eventstore import codec
from evs.eventstore.records import Record
from evs.projections.state import State
from tests.agents.readers import test_atif, test_gemini, test_opencode, test_openhands, test_stack
from tests.support import agent_logs as m
from tests.support.requirements import corpus_files, facts_of

REAL_LOGS = corpus_files("opencode", "gemini", "openhands", "atif")
EVENTS = [*test_openhands.STORY, test_openhands.condensation("k", ["1"], "Dug.", 1)]
LOGS = {
    "opencode": {"a.json": test_opencode.PARENT, "b.json": test_opencode.CHILD},
    "gemini": {"a.json": m.header(messages=test_gemini.STORY)},
    "openhands": {"base_state.json": m.state()}
    | {f"events/event-{number:05}-x.json": event for number, event in enumerate(EVENTS)},
    "atif": {"a.json": m.trajectory(*test_atif.STORY, test_atif.delegating(session_id="kid"))},
    "stack": {"a.json": test_stack.STATE},
}


def backwards(value):
    if isinstance(value, dict):
        return {key: backwards(value[key]) for key in reversed(value)}
    return [backwards(item) for item in value] if isinstance(value, list) else value


def clean(value):
    return json.dumps(value).encode() + b"\n"


SAVED_AS = {
    "bom": lambda value: json.dumps(value, ensure_ascii=False).encode("utf-8-sig") + b"\n",
    "pretty-crlf": lambda value: (
        (json.dumps(value, indent=2) + "\n").replace("\n", "\r\n").encode()
    ),
    "utf-16": lambda value: json.dumps(value, ensure_ascii=False).encode() + b"\r\n",
    "keys-backwards": lambda value: clean(backwards(value)),
}


def events_of(name, logs, form=None):
    """Detect and read files, each given as the list of its JSON values."""
    data = {f: b"".join(map(SAVED_AS.get(form, clean), values)) for f, values in logs.items()}
    if form == "bom":
        data = {f: b.decode().replace("\n\ufeff", "\n").encode() for f, b in data.items()}
    if form == "utf-16":
        data = {f: b.decode().encode("utf-16") for f, b in data.items()}
    main = next(iter(data))
    reader = detect_reader(data[main])
    transcript = reader.read(Files(main, data))
    assert (reader.name, transcript.problems) == (name, [])
    return transcript.session, transcript.drafts


@pytest.mark.parametrize("path", REAL_LOGS)
def test_totals_equal_the_independent_counts(path, run):
    facts = facts_of(path)
    run("import", path)
    [session] = run.json("sessions")
    assert session["calls"] == facts["model_calls"]
    assert session["compactions"] == facts["compactions"]
    assert len(run.json("tree", session["id"])["children"]) == facts["subagents"]
    if facts["usage"]:
        assert session["peak_prompt_tokens"] == facts["peak_prompt_tokens"]
        assert facts["usage"] == {
            "uncached_input": session["input_tokens"],
            "cache_read": session["cache_read_tokens"],
            "cache_write": session["cache_write_tokens"],
            "output": session["output_tokens"],
        }


@pytest.mark.parametrize("path", REAL_LOGS)
def test_a_real_log_gives_the_same_events_however_it_is_saved(path):
    paths = sorted(path.glob("*")) or [path]
    logs = {
        file.name: [json.loads(line) for line in file.read_bytes().splitlines()]
        if file.suffix == ".jsonl"
        else [json.loads(file.read_bytes())]
        for file in paths
    }
    expected = events_of(facts_of(path)["format"], logs)
    for form in SAVED_AS:
        assert events_of(facts_of(path)["format"], logs, form) == expected, form


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("name", LOGS)
def test_a_log_gives_the_same_events_however_it_is_saved(name, form):
    logs = {file: [value] for file, value in LOGS[name].items()}
    assert events_of(name, logs, form) == events_of(name, logs)


def places(value):
    """Every container and key in a JSON value."""
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in list(keys):
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("name", LOGS)
def test_a_wrong_value_anywhere_gives_sound_events_or_a_refusal(name):
    logs, reader = copy.deepcopy(LOGS[name]), registry.find_reader(name)
    tried = refused = 0
    for holder, key in places(logs):
        right = holder[key]
        for holder[key] in (None, -7, 1e30, "\ud800", ["odd"], {"odd": 1}):
            tried += 1
            try:
                files = Files(next(iter(logs)), {f: clean(value) for f, value in logs.items()})
                drafts = reader.read(files).drafts
            except (UnreadableLog, *SHAPE_ERRORS):
                refused += 1
                continue
            State().apply(Record(n, 0, d.frame, d.event, None) for n, d in enumerate(drafts, 1))
            for stored in (part for d in drafts for part in (d.event, d.body) if part is not None):
                assert codec.decode(codec.encode(stored), type(stored)) == stored
        holder[key] = right
    assert refused < tried / 10, "one bad record should not lose the whole session"
