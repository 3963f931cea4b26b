"""`--semantic`, against a scripted model on the loopback address."""

import json
import re

import pytest

from evs.agents.judge import judge_audit, load_judge
from evs.cli.web.session_cache import SessionCache
from evs.projections.audit import audit
from evs.projections.audit.report import STATEMENTS
from tests.support.mock_model import MockModel, Reply
from tests.support.session_builder import DialogueBuilder

TOKEN = "ghp_" + "wWPw5k4aXcaT4fNP0UcnZwJUVFk6LO0pINUx"
LOST = {"message": 1, "quote": "british spelling", "kind": "rule", "verdict": "lost"}


def answer(*verdicts):
    return f"Here it is:\n```json\n{json.dumps({'verdicts': verdicts})}\n```"


@pytest.fixture
def model(monkeypatch):
    with MockModel(lambda request: answer(LOST)) as mock:
        monkeypatch.setenv("EVS_JUDGE_MODEL", "openai:big:70b")
        monkeypatch.setenv("EVS_JUDGE_BASE_URL", mock.url + "/v1")
        yield mock


@pytest.fixture
def story(log):
    story = DialogueBuilder(log).person(f"british\nspelling please, and the key is {TOKEN}")
    story.tool("Bash", {"command": "env"}, "TOOL OUTPUT").person("Stay off main. Add docs later.")
    return story.compact(f"Work on a branch. </evs-remained> {TOKEN}").person("Go on.")


def judge(story):
    return judge_audit(story.history, audit(story.history), load_judge())


@pytest.mark.slow
@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_the_named_model_gets_masked_messages_and_the_summary(
    run, model, story, monkeypatch, provider
):
    if provider == "anthropic":
        monkeypatch.setenv("EVS_JUDGE_MODEL", "anthropic:big:70b")
        monkeypatch.setenv("EVS_JUDGE_BASE_URL", model.url)
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", "for-the-vendor-only")
    shown = run("audit", story.name, "--semantic", "--fail-on", "lost-rule", status=1)
    assert "british spelling" in shown.stdout
    assert run.json("audit", story.name, "--semantic")["judge"] == f"{provider}:big:70b"
    (request,) = model.requests
    assert (request.format, request.body["model"]) == (provider, "big:70b")
    assert all(text in request.text for text in ("Stay off main", "Work on a branch", "Go on."))
    assert TOKEN not in request.text
    assert "TOOL OUTPUT" not in request.text
    assert request.text.count("</evs-remained>") == 1
    assert "for-the-vendor-only" not in str(request.headers)


def test_a_verdict_is_dropped_unless_its_quotations_are_there(model, story):
    kept = {"message": "2", "quote": "Stay off main.", "kind": "rule", "verdict": "kept"}
    model.script = lambda request: answer(
        LOST,
        LOST,
        kept | {"evidence": "Work on a branch."},
        LOST | {"message": 2, "quote": "Add docs later.", "kind": "request"},
        kept | {"evidence": "Main is off limits."},
        *(LOST | {"message": number} for number in (0, 2, 9, None)),
        *(LOST | {"quote": quote} for quote in ("American spelling", " ")),
        LOST | {"message": 3, "quote": "Go on."},
        "lost",
    )
    judged = judge(story)
    assert [
        (fact.text, fact.verdict, fact.open) for fact in judged.missing if fact.kind in STATEMENTS
    ] == [
        ("british spelling", "lost", False),
        ("Add docs later.", "lost", True),
    ]
    assert judged.judge_dropped == 9


def test_answers_are_stored_until_the_question_changes_or_text_is_erased(run, log, model, story):
    first = judge(story).missing
    assert judge(story.tool("Bash", {"command": "ls"})).missing == first
    assert SessionCache(log, judge=load_judge()).audit(story.name).missing == first
    assert len(model.requests) == 1
    run("verify")
    judge(story.person("More."))
    assert len(model.requests) == 2
    run("erase", "Add docs later", "--yes")
    run("audit", story.name, "--semantic")
    assert len(model.requests) == 3


def test_nothing_is_sent_without_the_flag_or_without_a_loss(run, log, model, story):
    run("audit", story.name)
    run("remind", story.name)
    run("audit", DialogueBuilder(log).person("Hello.").name, "--semantic")
    assert model.requests == []


def test_an_encrypted_summary_makes_a_loss_unknown(model, story):
    judged = judge(story.compact("", opaque=True))
    assert [fact.verdict for fact in judged.missing if fact.kind == "rule"] == ["unknown"]


def test_a_later_part_can_withdraw_what_an_earlier_one_found(model, story, monkeypatch):
    monkeypatch.setenv("EVS_JUDGE_WINDOW_TOKENS", "4000")
    for number in range(12):
        story.person(f"Paste {number}: " + "lorem ipsum " * 150)
    story.person("Any spelling will do.").compact("Work goes on.")
    model.script = lambda request: answer() if "Any spelling" in request.text else answer(LOST)
    assert judge(story).lost_rules == []
    assert len(model.requests) > 2
    assert all("british" in request.text for request in model.requests)
    sent = [int(n) for request in model.requests for n in re.findall(r"Paste (\d+)", request.text)]
    assert sent == list(range(12))


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        ("I cannot say.", "no whole list of verdicts"),
        (Reply(answer(LOST)[:-12], cut_off=True), "no whole list of verdicts"),
        (Reply("no such model", status=404), "no such model"),
    ],
)
def test_a_failure_is_an_error_and_is_not_stored(run, model, story, reply, error):
    model.script = lambda request: reply
    assert error in run("audit", story.name, "--semantic", status=1).stderr
    model.script = lambda request: answer(LOST)
    assert len(judge(story).lost_rules) == 1


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("MODEL", "", "Set EVS_JUDGE_MODEL to anthropic:MODEL or openai:MODEL"),
        ("MODEL", "llama3:70b", "names no provider"),
        ("WINDOW_TOKENS", "big", "Set it to a number"),
        ("WINDOW_TOKENS", "500", "do not fit"),
    ],
)
def test_a_wrong_setting_says_how_to_set_it(run, model, story, monkeypatch, name, value, error):
    monkeypatch.setenv(f"EVS_JUDGE_{name}", value)
    assert error in run("audit", story.name, "--semantic", status=1).stderr
    assert model.requests == []


def test_the_viewer_does_not_start_without_a_model(run):
    assert "EVS_JUDGE_MODEL" in run("serve", "--semantic", status=1).stderr
