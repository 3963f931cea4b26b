import re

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


def test_the_first_screen_leads_with_facts_and_labels_its_guesses(run, sample):
    screen = run("audit", sample).stdout
    facts, guesses = screen.split("Possibly a rule (2)")
    assert facts.splitlines()[2].startswith("Your messages that the model can no longer see")
    assert "(event 3) · removed by compaction 1" in facts
    assert " for 2 compactions\n  summary $0.20, " in facts.partition("What it cost: ~$")[2]
    assert "4 reads and 1 command repeated" in facts
    assert RULE in guesses
    assert "survived 1 reduction, not found since compaction 2" in guesses


@pytest.mark.parametrize("form", [(), ("--all",), ("--markdown",), ("--html", "-")])
def test_no_screen_accuses_a_summary_or_lists_open_requests(run, log, form):
    story = DialogueBuilder(log).person("Always run the migrations on staging.").model("OK.")
    story.person("Later, update the changelog.").model("Will do.")
    story.compact("Never run the migrations on staging. The user approved a new logo.")
    report = audit_session(story.name)
    assert report.unsupported and report.open_requests and report.lost_rules[0].change
    screen = run("audit", story.name, *form).stdout
    assert "nearest in the summary: Never run" in screen
    assert not re.search("(?i)says the opposite|credits you|no source|open request", screen)


@pytest.mark.parametrize(("form", "bullet"), [((), "“"), (("--markdown",), "- `Step")])
def test_a_count_agrees_with_its_list(run, log, form, bullet):
    story = DialogueBuilder(log)
    for number in range(14):
        story.person(f"Step {number} of the port comes next.").model("Done.")
    story.compact('The user said "Step 3 of the port comes next."').person("Go on.")
    screen = run("audit", story.name, *form).stdout
    assert "can no longer see (13)" in screen
    assert f"… and {13 - screen.count(bullet)} more" in screen
    assert "1 in place and 1 quoted whole" in " ".join(screen.split())
    assert run("audit", story.name, "--all", *form).stdout.count(bullet) == 13


def test_a_message_that_a_summary_quoted_names_both_compactions(run, log):
    said = "The export is for the tax office."
    story = DialogueBuilder(log).person(said).compact(said).compact(said).compact("Work goes on.")
    assert "removed by compaction 1, quoted until compaction 3" in " ".join(
        run("audit", story.name).stdout.split()
    )


def test_a_forgotten_program_is_on_the_first_screen(run, log):
    story = DialogueBuilder(log).person("Why is the site slow?")
    for number in range(4):
        story.tool("Bash", {"command": f"flyctl status --app shop-{number}"})
    assert "flyctl (4 runs)" in run("audit", story.compact("Work goes on.").name).stdout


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
