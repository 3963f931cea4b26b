import pytest

from evs.agents.gate import assert_remembers, audit_session
from evs.agents.sample import write_sample
from evs.runtime.session import Store
from tests.support.requirements import session_logs
from tests.support.session_builder import DialogueBuilder

RULE = "Never push to main."


@pytest.fixture
def sample(tmp_path):
    return write_sample(tmp_path)


def test_the_first_screen_leads_with_the_lost_rule(run, sample):
    lines = run("audit", sample).stdout.splitlines()
    assert RULE in lines[3]
    assert "removed by compaction 2" in lines[4]


def test_json_and_one_compaction(run, sample):
    compactions = [r for r in run.json("audit", sample)["reductions"] if r["kind"] == "compaction"]
    assert [f["verdict"] for r in compactions for f in r["facts"] if f["text"] == RULE] == [
        "kept",
        "lost",
    ]
    assert all(r["tokens_before"] > r["tokens_after"] and r["trigger"] for r in compactions)
    assert compactions[1]["summary"].splitlines()[-1] in run("audit", sample, "-c", 2).stdout
    assert "has no compaction 9" in run("audit", sample, "-c", 9, status=1).stderr


def test_the_gate(run, sample):
    run("audit", sample, "--require", "JSON field names")
    assert "compaction 2 removed it" in run("audit", sample, "--require", RULE, status=1).stderr
    assert RULE in run.json("audit", sample, "--fail-on", "lost-rule", status=1)["failures"][0]


def test_the_gate_from_a_test(sample, log):
    assert_remembers(sample, "JSON field names", fail_on=())
    with pytest.raises(AssertionError, match=RULE):
        assert_remembers(sample)
    assert log.sessions() == []
    session = Store(log).session("live")
    session.append({"role": "user", "content": RULE})
    assert assert_remembers(session, "never push") == audit_session("live")


def test_pinning_ends_the_loss_in_a_live_session(run, log):
    story = DialogueBuilder(log).person(RULE).model("OK.").compact("Work goes on.")
    assert run.json("remind", story.name, "--pin")["pinned"] == [RULE]
    run("audit", story.name, "--fail-on", "lost-rule")
    assert "nothing to give back" in run("remind", story.name).stderr


def test_pinning_twice_for_an_imported_session(run, sample, log):
    for _ in range(2):
        assert RULE in run("remind", sample, "--pin").stdout
    pins = Store(log).session(log.sessions()[0].session).pins()
    assert [pin.text for pin in pins].count(RULE) == 1
    assert "did not fit" in run("remind", sample, "--budget", 5).stderr


def test_why_and_search(run, sample):
    trace = run.json("why", "never push", sample)
    assert [turn["change"] for turn in trace["history"]] == ["entered", "left"]
    assert "survived  compaction 1" in run("why", "never push", sample).stdout
    assert run.json("why", "zebra", sample)["history"] == []
    assert RULE in run("search", "never push", "--all", "--gone", "--origin", "person").stdout
    assert "first 1" in run("search", "cents", sample, "-n", 1).stderr


@pytest.mark.slow
def test_logged_text_stays_text_and_markdown_masks_secrets(run, log):
    token = "ghp_" + "k3Jd8sLq0PzX7vB2nM5cR9tY1wE4uH6aG0fD"
    story = (
        DialogueBuilder(log)
        .person(f"Never print {token} \x1b[2J`<img src=x>` \ud800.")
        .compact("```\nx")
    )
    for command in (
        ["audit", "--all"],
        ["audit", "-c", 1],
        ["remind"],
        ["why", "print"],
        ["search", "print"],
    ):
        shown = run(*command, story.name).stdout
        assert "\\x1b[2J" in shown
        assert "\x1b" not in shown
    markdown = run("audit", story.name, "--markdown").stdout
    assert token not in markdown
    assert "- `` Never print" in markdown
    assert "````text" in markdown
    assert token in run("audit", story.name, "--markdown", "--show-secrets").stdout


@pytest.mark.parametrize("path", session_logs("claude-code", "pi"))
def test_real_sessions_have_a_short_audit(run, path):
    assert 1 <= len(run("audit", path).stdout.splitlines()) < 90
