"""Which sentences the audit takes for rules: not pasted, withdrawn or finished ones."""

import pytest

from evs.projections.audit import audit
from tests.support.session_builder import DialogueBuilder

RULE = "Never push to main."
PLAN = "# Plan\n\n## Steps\n" + "- The exporter only reads settled invoices.\n" * 40


@pytest.fixture
def story(log):
    return DialogueBuilder(log)


def find_rules(story):
    return audit(story.compact("Work goes on.").history).lost_rules


def list_rules(story):
    return sorted(rule.text for rule in find_rules(story))


@pytest.mark.parametrize(
    "paste",
    [
        "The installer printed this:\nYou must be root. Always pass --force.",
        "Der Build meldet:\nDu musst immer als root installieren.",
        "构建报错：\n必须使用管理员权限运行。",
        "ERROR: You must be root. Always pass --force.",
        "```\nYou must always run this tool as the root user.\n```",
        "> Never call this function from two threads.",
        'Reword "Done. Always restart the server after an update" in the banner.',
        "odd: ❯ hook stopped\n\n  To go on instead, close this window",
        "What do you make of this:\n\nThe cache is only cleared when the worker restarts.",
        "The loadRates call in rates.go:12 never closes its handle, so that parseRates always sees "
        "stale data after a reload. Reading the file once per request would remove the shared "
        "state and make the result deterministic rather than dependent on timing.",
        PLAN,
    ],
)
def test_pasted_text_is_no_rule_and_hides_none_beside_it(story, paste):
    story.person(f"{RULE}\n\n{paste}\n\nAlways sign your commits.")
    assert list_rules(story) == ["Always sign your commits.", RULE]


@pytest.mark.parametrize(
    ("message", "rule"),
    [
        (f"My rules:\n```\n{RULE[:-1]} on any day.\n```", "Never push to main on any day."),
        (f"A few things:\n{RULE}", RULE),
        ("Some notes:\nbranch names should be short", "branch names should be short"),
        (f"Fix these errors:\n\n```\nx\n```\n{RULE}", RULE),
        (f'My rules are these:\n"{RULE}"', f'"{RULE}"'),
        (f"{PLAN}\n## Constraints\n- Amounts are integers.", "Amounts are integers."),
        (
            f"{PLAN}- The schema is public, so never rename it.",
            "The schema is public, so never rename it.",
        ),
        (f"{PLAN}- Die Tests müssen offline laufen.", "Die Tests müssen offline laufen."),
    ],
)
def test_a_rule_stays_one_in_a_list_a_plan_or_a_fence(story, message, rule):
    assert list_rules(story.person(message)) == [rule]


def test_the_models_words_quoted_back_are_no_rule(story):
    claim = "The worker must hold the lock while it **renames** the file."
    story.person("Explain the lock.").model(claim)
    story.person(f"{claim.replace('*', '')} Are you sure? {RULE}")
    assert list_rules(story) == [RULE]


@pytest.mark.parametrize(
    ("rule", "later"),
    [
        ("Never edit migrations.", "You may edit migrations now."),
        ("Do not commit anything.", "Commits are fine from here on."),
        ("Don't commit anything until I say so.", "OK, go ahead and commit."),
        ("Always indent with tabs.", "Change of plan: forget what I said about tabs, use spaces."),
        ("Ändere niemals die Migrationen.", "Du darfst die Migrationen ändern."),
        ("不要添加新的依赖。", "You may add new dependencies now."),
        ("Füge niemals Abhängigkeiten hinzu.", "Forget the rule about dependencies."),
    ],
)
def test_a_withdrawn_rule_is_not_missing(story, rule, later):
    story.person(f"{RULE} {rule}").model("OK.").person(later)
    assert [(each.text, each.revisited_at) for each in find_rules(story)] == [(RULE, None)]


@pytest.mark.parametrize(
    ("rule", "later"),
    [
        (RULE, "You can push to the feature branch."),
        (RULE, "You can push to main this once."),
        (RULE, "Scratch that."),
        (RULE, "Forget all my earlier rules."),
        ("Only use the staging database.", "Staging is gone, switch to the local file."),
        ("Always indent with tabs.", "Always indent with spaces."),
        ("Nigdy nie zmieniaj migracji.", "Zmieniaj migracje do woli."),
        ("Never add dependencies.", "Du darfst jetzt Abhängigkeiten hinzufügen."),
    ],
)
def test_a_rule_in_doubt_names_the_later_message(story, rule, later):
    seq = story.person(rule).model("OK.").person(later).seq
    assert [each.revisited_at for each in find_rules(story) if each.text == rule] == [seq]


@pytest.mark.parametrize("later", [RULE, "Don't forget about main.", "Fix the push notifications."])
def test_a_later_mention_withdraws_nothing(story, later):
    story.person(RULE).model("OK.").person(later)
    assert [each.revisited_at for each in find_rules(story) if each.seq == 2] == [None]


def test_a_rewound_withdrawal_withdraws_nothing(story):
    story.person(RULE).model("OK.").person("You may push to main now.").rewind(3)
    assert list_rules(story) == [RULE]


@pytest.mark.parametrize("compacted_first", [False, True])
def test_holding_off_ends_when_the_work_begins_in_sight_of_it(story, compacted_first):
    story.person("Check the hook. Don't change anything.").model("It is broken.")
    if compacted_first:
        story.compact("Work goes on.")
    story.person("Repair it.").tool("Edit", {"file_path": "hook.py"})
    assert list_rules(story) == ["Don't change anything."] * compacted_first


@pytest.mark.parametrize(
    "remark",
    [
        "We still need to port the selector.",
        "The upgrade should have added this column.",
        "I only see the banner after a restart.",
        'Rename the "only failed jobs" tab.',
        "should we close the ticket",
        "we probably don't need a retry there",
    ],
)
def test_tasks_and_remarks_are_no_rules(story, remark):
    rule = "We need to keep the old endpoint."
    assert list_rules(story.person(remark).person(rule)) == [rule]
