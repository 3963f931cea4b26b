import json
import re
import time

import pytest
from markdown_it import MarkdownIt

from evs.eventstore import events as ev
from evs.eventstore.messages import Message, Text, ToolCall
from evs.eventstore.records import draft_mask, draft_message
from tests.support.session_builder import SessionBuilder

HOSTILE = "before\x1b]0;title\x07\x1b[2J\x9b31m\u202e\rafter \ud83d\0"


@pytest.fixture
def story(log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    story = SessionBuilder(log, folder=str(tmp_path))
    story.say("Never push to main.")  # event 2
    story.call(prompt=1000, window=4000, model="m")
    result = story.use_tool("a", "first line\nsecond line")  # event 6
    story.push("helper", scope="isolated", parallel=True)
    story.say("Look around.", "helper")
    story.call("helper", prompt=50)
    story.pop("helper", "Nothing there.")
    story.call(prompt=3600, window=4000, model="m")
    story.put(draft_mask({result: "[cleared]"}, trigger="idle"))
    story.compact("We ran make.")  # events 15 and 16
    story.call(prompt=700, window=4000, model="m")
    return story


def texts(items):
    return [item["text"] for item in items]


def test_a_call_as_json_has_the_promised_fields(run, story):
    context = run.json("replay", "sto", "--call", 1)
    assert {key: context[key] for key in ("session", "call", "frame", "exact")} == {
        "session": "story",
        "call": 1,
        "frame": "root",
        "exact": False,
    }
    [item] = context["items"]
    assert [item[key] for key in ("seq", "kind", "role", "origin", "text")] == [
        2,
        "message",
        "user",
        "person",
        "Never push to main.",
    ]
    assert context["unaccounted_tokens"] == 1000 - item["tokens"]


def test_the_screen_gives_pressure_fidelity_and_items(run, story):
    screen = run("replay", "--call", 2).stdout
    for part in (
        "call 2 of 3",
        "3.6k of 4.0k tokens (90%)",
        "not in the log",
        "Not exact",
        "← Bash",
    ):
        assert part in screen
    assert "\x1b" not in screen


def test_with_no_option_it_is_the_context_now(run, story):
    now = run.json("replay")
    assert texts(now["items"]) == ["We ran make."]
    assert now["unaccounted_tokens"] == 700 - now["items"][0]["tokens"]
    assert "700 of 4.0k tokens (18%), estimated" in run("replay").stdout


def test_a_point_is_an_event_a_time_or_a_call_of_a_frame(run, story, monkeypatch):
    assert len(run.json("replay", "--at", 6)["items"]) == 3
    assert run.json("replay", "--at", "2026-01-01T00:05:30Z")["seq"] == 6
    clock = time.strftime("%H:%M", time.localtime(story.start / 1e6 + 300))
    assert run.json("replay", "--at", clock)["seq"] == 6
    assert texts(run.json("replay", "--frame", "hel", "--call", 1)["items"]) == ["Look around."]
    assert run.json("replay", "--call", -1)["call"] == 3


def test_diff_names_what_left_what_entered_and_why(run, story):
    change = run.json("replay", "--call", 3, "--diff")
    assert texts(change["left"])[0] == "Never push to main."
    assert texts(change["entered"]) == ["We ran make."]
    assert [mark["kind"] for mark in change["marks"]] == ["mask", "compaction"]
    assert len(run.json("replay", "--call", 2, "--from-call", 1)["entered"]) == 2
    assert texts(run.json("replay", "--at", 14, "--from", 13)["entered"]) == ["[cleared]"]
    assert "3 items left" in run("replay", "--call", 3, "--diff").stdout


def test_grep_and_full(run, story):
    screen = run("replay", "--call", 2, "--grep", "SECOND").stdout
    assert "second line" in screen and "first line" not in screen and "Never" not in screen
    assert "first line\n        second line" in run("replay", "--call", 2, "--full").stdout


def test_the_timeline_marks_pushes_pops_and_reductions(run, story):
    marks = run.json("replay", "--timeline")["marks"]
    assert [mark["kind"] for mark in marks] == ["push", "pop", "mask", "compaction"]
    lines = run("replay", "--timeline").stdout.splitlines()
    assert "90%" in lines[7] and "compaction: auto" in lines[9]


def test_format_prints_a_request_body(run, story):
    body = json.loads(run("replay", "--call", 2, "--format", "openai").stdout)
    assert [message["role"] for message in body["messages"]] == ["user", "assistant", "tool"]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["replay", "--call", 9], 1, "has calls 1 to 3, and no call 9"),
        (["replay", "--call", 0], 1, "no call 0"),
        (["replay", "--at", 999], 1, "no event 999"),
        (["replay", "--at", "soon"], 2, "neither an event's number nor a time"),
        (["replay", "--at", "2001-01-01"], 1, "no event that early"),
        (["replay", "--frame", "x"], 1, "no frame 'x'"),
        (["replay", "--call", 1, "--at", 2], 2, "do not go together"),
        (["replay", "other"], 1, "neither a session nor a file"),
        (["log", "--type", "x"], 1, "No event type is called 'x'"),
        (["show", "story"], 2, "event's number"),
    ],
)
def test_a_wrong_request_says_what_is_wrong(run, story, arguments, status, words):
    assert words in run(*arguments, status=status).stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["replay"],
        ["replay", "--full"],
        ["replay", "--grep", "after"],
        ["replay", "--diff"],
        ["replay", "--timeline"],
        ["replay", "--json"],
        ["tree", "--full"],
        ["log"],
        ["show", "2"],
        ["dump"],
    ],
    ids=" ".join,
)
def test_logged_text_cannot_steer_the_terminal(run, log, arguments, monkeypatch):
    from evs.eventstore.bodies import Goal

    monkeypatch.setenv("FORCE_COLOR", "1")
    story = SessionBuilder(log)
    story.say(HOSTILE)
    story.call(model=HOSTILE)
    story.add(ev.FramePushed("root", "inherit"), Goal(HOSTILE, HOSTILE), "f")
    story.use_tool(HOSTILE, HOSTILE, "f")
    screen = run(arguments[0], "story", *arguments[1:]).stdout
    assert "after" in screen
    assert not any(
        bad in screen for bad in ("\x1b]", "\x1b[2J", "\x07", "\x9b", "\u202e", "\r", "\0")
    )


def test_colour_can_be_forced_and_refused(run, story, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert "\x1b[" in run("replay").stdout
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[" not in run("replay").stdout


def test_tree_log_and_show(run, story):
    [child] = run.json("tree")["children"]
    assert [child[key] for key in ("id", "title", "status", "summary", "children")] == [
        "helper",
        "Goal of helper",
        "completed",
        "Nothing there.",
        [],
    ]
    assert run.json("tree", "--at", 8)["children"][0]["status"] == "active"
    assert [event["seq"] for event in run.json("log", "--type", "frame")] == [7, 11]
    assert {event["frame"] for event in run.json("log", "--frame", "helper")} == {"helper"}
    assert "first line\nsecond line" in run("show", 6).stdout


def test_a_tree_of_any_depth_prints(run, log):
    story = SessionBuilder(log)
    with log.locked("story"):
        for depth in range(1, 1501):
            story.push(f"f{depth}", f"f{depth - 1}" if depth > 1 else "root")
    assert max(map(len, run("tree", "story").stdout.splitlines())) < 121
    text = run("tree", "story", "--json").stdout
    assert text.count('"children": [') == text.count("]}") == 1501


def test_a_transcript_has_whole_dialogue_and_folded_tool_output(run, log):
    story = SessionBuilder(log)
    story.say("Never push to main. " * 40)
    story.use_tool("a", "line\n" * 200 + "the end")
    page = run("replay", "story", "--markdown").stdout
    assert "**User** (event 2" in page and page.count("Never") == 40
    assert "<details><summary>Result" in page and "607 more characters" in page
    assert "the end" not in page
    assert "the end" in run("replay", "story", "--markdown", "--full").stdout


def test_a_transcript_follows_the_call_the_difference_and_the_filter(run, story):
    first = run("replay", "--call", 1, "--markdown").stdout
    assert "call 1 of 3" in first and "Not exact" in first and "We ran make." not in first
    left, entered = run("replay", "--call", 3, "--diff", "--markdown").stdout.split("### Entered")
    assert "Never push" in left and "**Summary**" in entered and "Never push" not in entered
    assert "Never push" not in run("replay", "--call", 2, "--grep", "second", "--markdown").stdout


@pytest.mark.parametrize("other", [["--json"], ["--timeline"], ["--format", "openai"]])
def test_a_transcript_is_no_other_view(run, story, other):
    result = run("replay", "--markdown", *other, status=2)
    assert "do not go together" in result.output


def test_logged_text_in_a_transcript_stays_text(run, log):
    markup = f"\n```\n````\n~~~\n</code></details>\n\n# PLANTED ![x](x.png) <img> @team {HOSTILE}"
    story = SessionBuilder(log)
    story.push("helper")
    story.say(markup, "helper")
    story.call("helper", model=markup)
    reply = Message("assistant", (Text(markup), ToolCall("a", markup, {markup: markup})))
    story.put(draft_message(reply, "helper"))
    story.put(draft_message(Message.result("a", markup), "helper", tool=markup))
    for view in ([], ["--full"], ["--from", 1]):
        page = run("replay", "story", "--markdown", *view).stdout
        rendered = MarkdownIt().render(page)
        assert rendered.count("PLANTED") >= 4 and "**Model**" in page and "\x1b" not in page
        rest = re.sub(r"<code[^>]*>[^<]*</code>", "", rendered)
        assert "PLANTED" not in rest and "@" not in rest and "<img" not in rendered


def test_a_transcript_too_long_for_an_issue_says_so(run, log):
    SessionBuilder(log).say("word " * 14_000)
    result = run("replay", "story", "--markdown")
    assert "65,536" in result.stderr and "65,536" not in result.stdout
