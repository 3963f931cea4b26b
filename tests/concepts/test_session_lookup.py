"""A name means the same session on the command line, in the library, over MCP and in the viewer."""

import pytest

import evs
from evs.agents.mcp.tools import McpTools
from evs.cli.web.session_cache import SessionCache
from evs.errors import NotFound
from evs.runtime.tools import registry
from tests.support.messages import user


@pytest.fixture
def doors(run, log, tmp_path):
    """Each way in, as a function from a name to the id of the session that it finds."""
    with evs.open() as store:
        for name in ("5a3b1e00-77", "run1", "run10"):
            store.session(name, folder=tmp_path).append(user("Go."))
        store.session("far", folder=tmp_path.parent).append(user("Go."))
    run("fork", "5a3b1e00")
    tools = McpTools(log, tmp_path, False, None, "mcp-1")
    return {
        "library": lambda name: evs.audit_session(name).session,
        "mcp": lambda name: tools._stream(name).session,
        "viewer": lambda name: SessionCache(log).stream(name).session,
    }


@pytest.mark.parametrize(
    ("name", "expected"),
    [("5a3b1e00", "5a3b1e00-77"), ("5a3b1e00-77-f", "5a3b1e00-77-fork1"), ("run1", "run1")],
)
def test_a_name_has_one_answer(doors, run, name, expected):
    answers = {find(name) for find in doors.values()} | {run.json("audit", name)["session"]}
    assert answers == {expected}


def test_an_ambiguous_prefix_is_refused_everywhere(doors, run):
    assert "2 sessions start with 'run'" in run("audit", "run", status=1).stderr
    for find in doors.values():
        with pytest.raises(NotFound, match="2 sessions start with 'run'"):
            find("run")


@pytest.mark.parametrize("name", ["far", "fa"])
def test_mcp_finds_nothing_outside_its_project(doors, log, tmp_path, name):
    assert doors["library"](name) == "far"
    with pytest.raises(NotFound, match="has no sessions"):
        McpTools(log, tmp_path, False, None, "mcp-1").frame_tree(registry.McpTree(session=name))
