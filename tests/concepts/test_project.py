"""A project is a git repository, or else a folder: for pins, look-up, MCP and snapshots alike."""

import subprocess
from pathlib import Path

import pytest

import evs
from evs._project import find_project_root, make_relative
from evs.agents.mcp.tools import McpTools
from evs.errors import NotFound
from evs.runtime.tools import registry
from tests.support.messages import user


def init_git(folder):
    subprocess.run(["git", "init", "-q", folder], check=True)


@pytest.fixture
def repo(tmp_path, monkeypatch):
    for name in ("sub/deep", "other"):
        (tmp_path / "repo" / name).mkdir(parents=True)
    init_git(tmp_path / "repo")
    monkeypatch.chdir(tmp_path / "repo")
    return Path.cwd()


def start(name, folder):
    session = evs.open().session(name, folder=folder)
    session.append(user(f"I am {name}."))
    return session


def mcp_default(log, project=None):
    return McpTools(log, project, False, None, "mcp-1").context_search(registry.McpSearch("I am"))


def pinned(session):
    return {pin.id: pin.text for pin in session.pins()}


@pytest.mark.parametrize("here", [".", "sub", "sub/deep", "other"])
def test_every_folder_of_a_repository_is_one_project(repo, run, log, monkeypatch, here):
    session = start("work", repo / "sub")
    start("elsewhere", repo.parent)
    monkeypatch.chdir(here)
    assert run("pin", "--scope", "project", "Never push to main.").stdout == "p1\n"
    assert "Never push to main." in str(session.request("anthropic"))
    assert pinned(start("root", repo.parent)) == {}
    assert run.json("audit")["session"] == "work"
    assert "work" in mcp_default(log)
    assert evs.Workspace().root == repo


def test_the_default_session_is_the_latest_of_the_nearest(repo, run, log, monkeypatch):
    for name, folder in (("insub", "sub/deep"), ("atroot", "."), ("inother", "other")):
        start(name, repo / folder)
    for here, expected in ((".", "inother"), ("sub", "insub")):
        monkeypatch.chdir(repo / here)
        assert run.json("audit")["session"] == expected
        assert expected in mcp_default(log)


def test_a_named_folder_means_that_folder_and_below(repo, run, log):
    start("insub", repo / "sub/deep")
    start("atroot", repo)
    assert [row["id"] for row in run.json("sessions", "--project", "sub")] == ["insub"]
    assert "insub" in mcp_default(log, repo / "sub")
    with pytest.raises(NotFound):
        mcp_default(log, repo / "other")


def test_a_nested_repository_and_a_home_under_git_are_not_the_project(repo, home):
    init_git(repo / "sub")
    init_git(home)
    (home / "notes").mkdir()
    assert find_project_root(repo / "sub/deep") == repo / "sub"
    assert find_project_root(home / "notes") == home.resolve() / "notes"


def test_pins_stored_for_a_subfolder_still_hold_beside_the_roots(tmp_path):
    sub = tmp_path / "sub"
    sub.mkdir()
    start("old", sub).pin("Use tabs.", "project")
    start("top", tmp_path).pin("Never push.", "project")
    init_git(tmp_path)
    old = evs.open().session("old")
    assert pinned(old) == {"p1": "Use tabs.", "p1000001": "Never push."}
    body = str(old.request("anthropic"))
    assert (body.count("Use tabs."), body.count("Never push.")) == (1, 1)
    assert old.pin("Be brief.", "project").id == "p1000002"
    old.unpin("p1000001")
    assert pinned(evs.open().session("top")) == {"p2": "Be brief."}
    assert pinned(start("new", sub)) == {"p1": "Use tabs.", "p1000002": "Be brief."}
    old.unpin("p1")
    assert pinned(old) == {"p1000002": "Be brief."}
    assert "Pin p1 no longer holds." in str(old.request("anthropic"))


@pytest.mark.parametrize(
    ("path", "folder", "relative"),
    [
        ("/a/b/c.py", "/a/", "b/c.py"),
        ("/ab/c.py", "/a", "/ab/c.py"),
        ("C:\\a\\c.py", "C:\\a", "c.py"),
        ("./c.py", None, "c.py"),
        ("/c.py", None, "/c.py"),
    ],
)
def test_a_logged_path_is_made_relative(path, folder, relative):
    assert make_relative(path, folder) == relative


@pytest.mark.parametrize("project", [None, "."])
@pytest.mark.parametrize("above", [0, 1])
def test_mcp_in_the_home_folder_or_above_serves_no_project(log, home, monkeypatch, project, above):
    (home / "shop").mkdir()
    init_git(home)
    start("work", home / "shop")
    monkeypatch.chdir(home.parent if above else home)
    tools = McpTools(log, project and Path.cwd(), False, None, "mcp-1")
    assert "work" not in tools.context_search(registry.McpSearch("I am", all_sessions=True))
    with pytest.raises(NotFound):
        tools.context_search(registry.McpSearch("I am", session="work"))
