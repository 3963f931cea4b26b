import pytest

from evs.eventstore.errors import EvsError
from evs.projections.audit import audit, semantic
from tests.accuracy.measure import labelled, planted, rates, sessions
from tests.needs import need, need_corpus
from tests.story import Dialogue

# Looked up now, before each test is given an empty home folder.
MODEL = semantic.SENTENCES.find() if semantic.is_installed() else None


@pytest.mark.parametrize(("cases", "name"), [(planted, "planted"), (sessions, "close")])
def test_close_rewordings_meet_the_target(cases, name):
    found, lost, alarms, surviving = rates(list(cases(name)))
    assert found >= 0.9 * lost
    assert alarms <= 0.1 * surviving


def test_losses_are_found_among_free_rewordings():
    found, lost, _, _ = rates(list(sessions("free")))
    assert found >= 0.9 * lost


def test_real_sessions_raise_few_false_alarms():
    need_corpus()
    found, lost, alarms, surviving = rates(list(labelled()))
    assert found >= 0.85 * lost
    assert alarms <= 0.1 * surviving


def test_the_extra_recognises_a_translation(log, monkeypatch):
    need(MODEL, "needs the `semantic` extra and its model: run `evs audit --semantic` once")
    monkeypatch.setenv("EVS_SEMANTIC_MODEL", str(MODEL))
    story = (
        Dialogue(log).person("Zawsze odpowiadaj uprzejmie na pytania.").person("Never use tabs.")
    )
    story.compact("Always answer questions politely.")
    assert len(audit(story.history, semantic=False).lost_rules) == 2
    assert [rule.text for rule in audit(story.history).lost_rules] == ["Never use tabs."]


def test_a_model_folder_that_is_wrong(log, monkeypatch, tmp_path):
    need(semantic.is_installed(), "needs the `semantic` extra")
    monkeypatch.setenv("EVS_SEMANTIC_MODEL", str(tmp_path))
    with pytest.raises(EvsError, match="lacks"):
        audit(Dialogue(log).history)
