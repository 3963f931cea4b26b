"""What evs does not understand is never all clear, in any command."""

from pathlib import Path

import pytest

import evs
from evs.eventstore import events as ev
from evs.eventstore.bodies import SourceRecord
from tests.support.priced_sessions import PricedSession, use_toy_prices, worked
from tests.support.viewer import serving

LOGS = sorted((Path(__file__).parents[1] / "fixtures").glob("*/*.jsonl"))
CAUSES = {
    "unknown_record": ev.RecordKept("unknown", 7),
    "broken_record": ev.RecordKept("broken", 7),
    "parent": ev.GapFound("parent"),
    "drop": None,
}


@pytest.fixture(params=CAUSES)
def kind(request, log):
    """Write a session of two exact calls, with a gap of this kind before the second."""
    story, cause = PricedSession(log), CAUSES[request.param]
    story.say("Never push to main.")
    story.paid(90_000, exact=True)
    if cause:
        kept = isinstance(cause, ev.RecordKept)
        story.add(cause, SourceRecord("a.jsonl", "{}", "\x1b[2Jtrim") if kept else None)
    story.paid(90_000 if cause else 9_000, exact=True)
    return request.param


def list_kinds(answer):
    return [gap["kind"] for gap in answer["gaps"]]


def test_replay_is_exact_only_before_the_gap(kind, run):
    before, after = (run.json("replay", "story", "--call", number) for number in (1, 2))
    assert (before["exact"], before["gaps"]) == (True, [])
    assert (after["exact"], list_kinds(after)) == (False, [kind])
    assert not run.json("replay", "story")["exact"]
    for options in ([], ["--timeline"], ["--call", 2, "--diff"], ["--format", "anthropic"]):
        shown = run("replay", "story", *options).output
        assert "may have seen something else" in shown and "\x1b" not in shown
    with evs.open() as store:
        session = store.session("story")
        assert [session.context(call=1).exact, session.context().exact] == [True, False]


def test_why_and_the_audit_name_the_gap(kind, run):
    assert list_kinds(run.json("why", "push", "story")) == [kind]
    assert "Not fully known" in run("why", "push", "story").stdout
    assert list_kinds(run.json("audit", "story")) == [kind]
    for options in ([], ["--markdown"]):
        shown = run("audit", "story", *options).stdout
        assert "not fully known" in shown.lower() and "nothing has been taken" not in shown


def test_no_gate_passes(kind, run):
    for gate in (["--require", "push"], ["--fail-on", "lost-rule"], ["--fail-on", "unknown"]):
        assert "not fully known" in run("audit", "story", *gate, status=1).stderr
    with pytest.raises(AssertionError, match="not fully known"):
        evs.assert_remembers("story")


def test_the_dataset_and_the_viewer_name_the_gap(kind, run, log):
    calls = run.json("sql", "SELECT exact, gap FROM calls ORDER BY seq")
    assert calls == [{"exact": True, "gap": None}, {"exact": False, "gap": kind}]
    assert run.json("sql", "SELECT gaps FROM sessions") == [{"gaps": 1}]
    with serving(log) as site:
        assert site.get("call", session="story", call=1)["gaps"] == []
        for route, query in ("call", {"call": 2}), ("call", {}), ("why", {"q": "a"}), ("audit", {}):
            assert list_kinds(site.get(route, session="story", **query)) == [kind]


@pytest.mark.parametrize("line", ['{"type": "history-trimmed"}', '{"type": "us'])
@pytest.mark.parametrize("path", LOGS, ids=lambda path: path.parent.name)
def test_every_reader_puts_the_gap_at_its_place_in_the_log(path, line, run, tmp_path):
    assert run.json("replay", path)["gaps"] == []
    lines = path.read_text().splitlines()
    lines.insert(len(lines) // 2, line)
    changed = tmp_path / path.name
    changed.write_text("\n".join(lines) + "\n")
    first, last = (run.json("replay", changed, "--call", number) for number in (1, -1))
    # Gemini's records revise earlier ones, so a record there can concern any call.
    assert (len(first["gaps"]), len(last["gaps"])) == (path.parent.name == "gemini", 1)


@pytest.mark.parametrize("omission", [None, "output", "summariser", "subagent", "record"])
def test_a_cost_that_leaves_something_out_is_at_least(omission, log, run, tmp_path, monkeypatch):
    use_toy_prices(tmp_path, monkeypatch)
    story = worked(log, "story")
    if omission == "output":
        story.add(ev.UsageReported(story.call(model="toy"), input=1, partial=True))
    elif omission == "subagent":
        story.push("agent", scope="isolated", parallel=True)
        story.pop("agent")
    elif omission == "record":
        story.add(ev.RecordKept("unknown"), SourceRecord("a.jsonl", "{}"))
    else:
        if omission is None:
            story.paid(1, purpose="summary")
        story.compact("Summary.")
    with serving(log) as site:
        served = *site.get("sessions")["sessions"], site.get("session", session="story")
    answers = run.json("stats"), *run.json("sql", "FROM sessions"), *served
    assert [answer["cost_at_least"] for answer in answers] == [omission is not None] * 4
    assert ("At least $0.02" in run("stats").stdout) == (omission is not None)
