"""A missing requirement skips a test visibly, fails it in CI, and never hides it."""

import re
from pathlib import Path

import pytest

from tests.support.requirements import (
    CHECKOUT,
    CORPUS_SIZES,
    corpus_facts,
    is_subagent_file,
    require,
)


@pytest.mark.parametrize(("in_ci", "outcome"), [("", pytest.skip), ("1", pytest.fail)])
def test_a_missing_requirement_skips_except_in_ci(monkeypatch, in_ci, outcome):
    monkeypatch.setenv("EVS_TEST_EVERYTHING", in_ci)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match="a loom") as raised:
        require(False, "needs a loom")
    assert raised.type is outcome.Exception


def test_no_test_skips_except_through_require():
    skip = re.compile(r"importorskip|pytest\.(mark\.)?(skip|xfail)")
    files = [path for path in (CHECKOUT / "tests").rglob("*.py") if skip.search(path.read_text())]
    assert {path.name for path in files} == {"requirements.py", Path(__file__).name}


@pytest.mark.corpus
def test_every_log_in_the_corpus_has_a_test_case():
    sizes = {}
    for path, facts in corpus_facts().items():
        sizes.setdefault(facts["format"], [0, 0])[is_subagent_file(path)] += 1
    assert {name: tuple(size) for name, size in sizes.items()} == CORPUS_SIZES
