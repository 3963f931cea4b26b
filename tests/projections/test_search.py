import pytest

from evs.errors import EvsError
from evs.projections.search import SearchQuery, search, search_sessions
from tests.support.session_builder import DialogueBuilder


@pytest.fixture
def story(log):
    story = (
        DialogueBuilder(log)
        .person("Use a.b\nhere, Über\x00all.")
        .tool("Bash", {"command": "x"}, "axb a.b")
    )
    return story.compact("It was about a.b.")


def seqs(story, *query, **filters):
    return [hit.seq for hit in search(story.history, SearchQuery(*query, **filters))]


def test_literal_by_default_and_regex_on_request(story):
    assert seqs(story, "a.b a") == []
    assert seqs(story, "a.b a", regex=True) == [4]


def test_case_line_breaks_and_nul(story):
    assert seqs(story, "A.B HERE") == seqs(story, "über\x00all") == [2]
    assert seqs(story, "über", case_sensitive=True) == []


def test_filters(story):
    assert seqs(story, "a.b", in_context=False) == [2, 4]
    assert seqs(story, "a.b", in_context=True) == [5]
    assert seqs(story, "a.b", origins=("person",)) == [2]
    assert seqs(story, "a.b", tools=("bash",)) == [4]
    assert seqs(story, "a.b", until=1) == []


def test_the_part_that_a_truncation_cut_is_found_and_gone(log):
    story = DialogueBuilder(log).tool("Bash", {"command": "x"}, "head tail").truncate("head")
    assert [hit.in_context for w in ("head", "tail") for hit in search(story.history, w)] == [1, 0]


def test_the_whole_store(story, log):
    other = DialogueBuilder(log).person("x" * 500 + " a.b " + "y" * 500)
    first, *rest = search_sessions(log, "a.b")
    assert (first.session, {hit.session for hit in rest}) == (other.name, {story.name})
    assert first.excerpt[slice(*first.span)] == "a.b"


@pytest.mark.parametrize(("text", "problem"), [("(", "not a regular"), (" ", "nothing to look")])
def test_bad_queries(text, problem):
    with pytest.raises(EvsError, match=problem):
        SearchQuery(text, regex=True)
