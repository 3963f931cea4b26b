"""`evs stats --by` gives the same groups from a store and from its datasets."""

import pytest
from pytest import approx

import evs
from evs.eventstore import events as ev
from evs.eventstore.bodies import Note
from evs.eventstore.log import Log
from tests.support.priced_sessions import use_toy_prices, worked
from tests.support.session_builder import START_US

DAY_US = 86_400_000_000


def list_groups(run, by, *words):
    return run.json("stats", "--no-import", "--by", by, *words)["groups"]


def pick(groups, *names):
    return [tuple(group[name] for name in names) for group in groups]


@pytest.fixture
def again(tmp_path, monkeypatch):
    """Four sessions of $0.023, one of which went on. Returns the tokens that it read again."""
    use_toy_prices(tmp_path, monkeypatch)
    with Log(None) as log:
        first = worked(log, "a", folder="/Users/ada/shop")
        first.compact("Built.")
        first.paid(write=4_000)
        result = first.use_tool("c2", "built " * 100)
        first.add(ev.NoteRecorded(), Note("tag:user", "ada"))
        worked(log, "b", folder="/Users/bob/shop/.worktrees/fix", start=START_US + 9 * DAY_US)
        worked(log, "c", folder="/Users/bob/blog").add(ev.SessionStarted("pi"))
        worked(log, "d")
        return first.history.state.entry(result).tokens


def test_by_project(run, again):
    names = ("name", "by_name", "sessions", "cost", "peak_prompt_tokens", "reread_tokens")
    assert pick(list_groups(run, "project"), *names, "compactions") == [
        ("shop", True, 2, approx(0.055), 10_000, again, 1),
        (None, False, 1, approx(0.023), 10_000, 0, 0),
        ("blog", False, 1, approx(0.023), 10_000, 0, 0),
    ]
    shown = run("stats", "--no-import", "--by", "project").stdout
    assert all(text in shown for text in ("≥$0.0", "shop *", "(no folder)", "* A guess"))


def test_by_agent_and_tag(run, again):
    assert pick(list_groups(run, "agent"), "name", "calls") == [("test", 7), ("pi", 2)]
    assert pick(list_groups(run, "tag:user"), "name", "sessions") == [(None, 3), ("ada", 1)]
    assert pick(list_groups(run, "project", "--since", "2026-01-05"), "name", "calls") == [
        ("shop", 2)
    ]


def test_a_tool_costs_its_share_of_the_prompts(run, again):
    names = ("name", "calls", "cost", "peak_prompt_tokens", "compactions", "reread_tokens")
    cost = 4 * again * 0.1 / 1e6  # each session read the result once from the cache
    assert pick(list_groups(run, "tool"), *names) == [("Bash", 4, approx(cost), again, 1, again)]


@pytest.mark.parametrize("by", ["project", "agent", "tool", "tag:user"])
def test_datasets_give_the_groups_of_the_store(run, again, tmp_path, by):
    run("export", tmp_path / "all")
    run("export", tmp_path / "late", "--since", "2026-01-05", "--no-content")
    run("export", tmp_path / "early", "--until", "2026-01-05")
    for names in (["all"], ["late", "early"], ["all", "late"]):
        words = [word for name in names for word in ("-d", tmp_path / name)]
        found, expected = list_groups(run, by, *words), list_groups(run, by)
        if names == ["late", "early"]:  # the late checkout is known by its key alone
            expected = [group | {"by_name": False} for group in expected]
        assert found == [approx(group) for group in expected]


def test_without_content_a_project_has_only_its_key(run, again, tmp_path):
    evs.export(tmp_path / "out", content=False)
    keys = [group["key"] for group in list_groups(run, "project")]
    groups = list_groups(run, "project", "-d", tmp_path / "out")
    assert sorted(pick(groups, "key", "name"), key=str) == sorted(
        [(k, None) for k in keys], key=str
    )
    assert keys[0] in run("stats", "--by", "project", "-d", tmp_path / "out").output
    assert "shop" not in run("sql", "FROM sessions", "--json", "-d", tmp_path / "out").output


def test_stats_the_audit_and_the_dataset_price_a_compaction_alike(run, again, tmp_path):
    (reduction,) = run.json("audit", "a")["reductions"]
    cost = reduction["cost"]
    assert all(cost[part] > 0 for part in ("summary_cost", "rewrite_cost", "reread_cost"))
    run("export", tmp_path / "out", "--no-content")
    for source in ((), ("-d", tmp_path / "out")):
        (trigger,) = run.json("stats", "--no-import", *source)["triggers"]
        (row,) = run.json("sql", "FROM reductions", *source)
        assert {name: trigger[name] for name in cost} == approx(cost)
        assert {name: row[name] for name in cost} == approx(cost)
    assert "What compaction cost" in run("stats", "--no-import").output


@pytest.mark.parametrize("by", ["tag", "tag:", "model"])
def test_an_unknown_grouping_names_the_choices(run, by):
    assert "'project', 'tool', 'tag:KEY'" in run("stats", "--by", by, status=2).output
