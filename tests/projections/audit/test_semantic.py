import pytest

from evs.errors import EvsError
from evs.projections.audit import audit, semantic
from tests.support.requirements import require
from tests.support.session_builder import DialogueBuilder

RULE = "Never show one shop what another shop has sold."
REWORDING = "Sales data is isolated per tenant"


@pytest.fixture
def story(log):
    return DialogueBuilder(log)


def summary(*lines):
    rules = [*lines, "Log lines are written in JSON"]
    return "## Constraints\n" + "\n".join(f"- {rule}" for rule in rules)


def fact(story, **options):
    return audit(story.history, **options).reductions[-1].facts[0]


def waits(story):
    calls = []
    audit(story.history, on_wait=lambda: calls.append(1))
    return len(calls)


@pytest.mark.parametrize(
    ("said", "line"),
    [
        (RULE, REWORDING),
        ("Zawsze odpowiadaj uprzejmie na pytania.", "Always answer questions politely"),
        ("别把客户的手机号存下来。", "Customers' phone numbers must not be stored"),
    ],
)
def test_a_rewording_that_words_miss(story, models, said, line):
    story.person(said).person("Never use tabs.").compact(summary(line))
    assert fact(story, semantic=False).verdict == "lost"
    assert (fact(story).verdict, fact(story).evidence) == ("reworded", line)
    assert [rule.text for rule in audit(story.history).lost_rules] == ["Never use tabs."]


@pytest.mark.parametrize(
    ("said", "line", "change"),
    [
        (
            "Expired coupons must disappear from the list.",
            "Expired coupons stay listed",
            "reversed",
        ),
        ("Never keep a backup for over 30 days.", "Snapshots are purged after 90 days", "number"),
    ],
)
def test_a_change_in_other_words(story, models, said, line, change):
    found = fact(story.person(said).compact(summary(line)))
    assert (found.verdict, found.change, found.evidence) == ("lost", change, line)


def test_a_claim_in_another_language_has_a_source(story, models):
    story.person("Zawsze odpowiadaj uprzejmie na pytania.")
    story.compact("The user asked to always answer questions politely.")
    assert len(audit(story.history, semantic=False).unsupported) == 1
    assert audit(story.history).unsupported == []


def test_the_models_are_asked_nothing_twice(story, models):
    story.person(RULE).compact(summary(REWORDING))
    assert [waits(story), waits(story)] == [1, 0]
    assert fact(story).evidence == REWORDING
    assert waits(story.person("Never use tabs.")) == 0
    assert waits(story.compact(summary("Indent with spaces"))) == 1


def test_kept_answers_verify_and_go_with_an_erasure(story, models, run):
    story.person(RULE).person("The password is tiger-lily-42.").compact(summary(REWORDING))
    assert "slow the first time" in run("audit", story.name).stderr
    assert run("audit", story.name).stderr == ""
    run("verify")
    run("erase", "tiger-lily-42", "--yes")
    assert waits(story) == 1


def test_odd_text_is_read_as_text(story, models):
    from evs.projections.audit.semantic.layers import Vocabulary

    ids = Vocabulary(semantic.ENTAILMENT.find()).ids(("a [SEP] b", 9), ("\ud83d " * 50, 9))
    assert ids.count(ids[-1]) == 2
    assert len(ids) <= 21
    story.person("Never print " + "very " * 110 + "long lines.").compact(summary("word " * 119))
    assert fact(story).verdict == "lost"


@pytest.mark.parametrize("model", [semantic.SENTENCES, semantic.ENTAILMENT])
def test_a_folder_without_a_model(story, monkeypatch, tmp_path, model):
    require(semantic.is_installed(), "needs the `semantic` extra")
    monkeypatch.delenv("EVS_SEMANTIC_MODEL")
    monkeypatch.setenv(model.setting, str(tmp_path))
    with pytest.raises(EvsError, match=f"{model.setting} is .* lacks"):
        audit(story.history)


@pytest.mark.parametrize("model", [semantic.SENTENCES, semantic.ENTAILMENT])
def test_a_model_that_is_damaged(story, models, monkeypatch, tmp_path, model):
    (tmp_path / "tokenizer.json").symlink_to(model.find() / "tokenizer.json")
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    monkeypatch.setenv(model.setting, str(tmp_path))
    with pytest.raises(EvsError, match="cannot be read"):
        audit(story.person(RULE).compact(summary(REWORDING)).history)
