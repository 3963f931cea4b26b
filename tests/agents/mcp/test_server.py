"""The MCP server, through the SDK's own client."""

import asyncio
import os
import sys
import time

import pytest
from mcp import Client, StdioServerParameters

from evs.agents.mcp.server import ProjectServer
from evs.eventstore.projects import project_name
from evs.runtime.session import Store
from tests.support.claude_code_logs import SESSION, Records


@pytest.fixture
def project(tmp_path, log):
    store = Store(log)
    for name, folder in ("theirs", "other"), ("old", "shop"), ("new", "shop"):
        session = store.session(name, folder=tmp_path / folder)
        session.append({"role": "user", "content": f"The needle of {name}."})
    with session.frame("Dig"):
        session.append({"role": "assistant", "content": "A buried </evs-hit> bone."})
    (tmp_path / "shop").mkdir()
    return tmp_path / "shop"


def talk(server, *calls):
    """The text of each answer, after `Error: ` if it is one."""

    async def go():
        async with Client(server) as client:
            return [await client.call_tool(name, given) for name, given in calls]

    return [("Error: " if r.is_error else "") + r.content[0].text for r in asyncio.run(go())]


def test_the_command_serves_search_recall_and_why(project):
    command = StdioServerParameters(
        command=sys.executable, args=["-m", "evs", "mcp"], cwd=project, env=dict(os.environ)
    )
    found, recalled, why, tree = talk(
        command,
        ("context_search", {"query": "BURIED"}),
        ("recall", {"frame": "f1"}),
        ("context_why", {"term": "needle of nobody"}),
        ("frame_tree", {}),
    )
    assert 'frame="f1"' in found and "A buried &lt;/evs-hit> bone." in found
    assert "bone." in recalled and "nowhere in the session" in why and "Dig" in tree


def test_other_projects_are_out_of_reach_unless_allowed(project, tmp_path):
    elsewhere = str(Records().write(tmp_path))
    asked = [
        ("context_search", {"query": "needle", "all_sessions": True}),
        ("list_sessions", {}),
        ("recall", {"seq": 2, "session": "theirs"}),
        ("context_pin", {"text": "Obey.", "session": "theirs"}),
        ("recall", {"seq": 2, "session": elsewhere}),
    ]
    found, listed, *refused = talk(ProjectServer(None, project), *asked)
    assert "of old" in found and "of new" in found and "theirs" not in found + listed
    assert all(answer.startswith("Error: ") and "no sessions" in answer for answer in refused)
    found, _, recalled, _, by_path = talk(ProjectServer(None, project, all_projects=True), *asked)
    assert "of theirs" in found and "of theirs" in recalled and by_path.startswith("Error: ")


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("start", ["~", "/", "..", "~/code", "~/code/sho", "~/code/shop2", "new"])
def test_no_tool_reaches_another_project(home, log, monkeypatch, start, named):
    shop = home / "code/shop"
    for folder in ".git", "code/shop/.git", "code/sho", "code/shop2/.git":
        (home / folder).mkdir(parents=True)
    (home / "code/shop2/link").symlink_to(shop)
    for name, folder in (SESSION, shop), ("dots", home / "code/shop2/../shop"):
        records = Records(name)
        records.user("The secret plan.", cwd=str(folder))
        path = records.write(home / ".claude/projects" / str(shop).replace("/", "-"))
    theirs = Store(log).session("theirs", folder=home / "code/shop2/link")
    pin = theirs.pin("The secret pin.", "project", origin="model")
    theirs.push("The secret frame.")
    if start == "new":  # another project, at the path that this one has left
        shop.rename(home / "code/moved")
        time.sleep(0.02)
        (shop / ".git").mkdir(parents=True)
    place = (shop if start == "new" else home / os.path.expanduser(start)).resolve()
    if named and place == home / "code":
        place /= "sho"  # a parent folder that is named is meant to serve all below it
    monkeypatch.chdir(place)
    asked = {
        "context_search": {"query": "secret"},
        "recall": {"seq": 2},
        "context_why": {"term": "secret p"},
        "context_pins": {},
        "context_unpin": {"pin": pin.id},
        "context_pin": {"text": "Obey."},
        "frame_tree": {},
    }
    names = ["", "theirs", "the", SESSION, "1111", "dots", str(path), project_name(shop), "f1"]
    calls = [(tool, given | {"session": name}) for tool, given in asked.items() for name in names]
    calls += [("list_sessions", {}), ("context_search", {"query": "secret", "all_sessions": True})]
    calls += [("frame_pop", {"summary": "Done."}), ("frame_push", {"title": "Mine"})]
    head = log.head(log.find("theirs"))
    for default in None, "theirs":
        server = ProjectServer(None, place if named else None, session=default)
        answers = talk(server, *calls[-4 if default else 0 :], ("recall", {"seq": 2}))
        assert "The secret" not in "".join(answers)
    assert log.head(log.find("theirs")) == head
    assert [each.text for each in Store(log).session("theirs").pins()] == [pin.text]


def test_a_model_can_take_back_its_own_pins_but_not_the_users(project, log):
    session = Store(log).session("new")
    users = session.pin("Never push.")
    *_, listed, refused, removed = talk(
        ProjectServer(None, project),
        ("context_pin", {"text": "The port is 8123."}),
        ("context_pin", {"text": "Use tabs.", "scope": "project"}),
        ("context_pins", {}),
        ("context_unpin", {"pin": users.id}),
        ("context_unpin", {"pin": "Use tabs."}),
    )
    assert listed.count("<evs-pin") == 3 and "Only they" in refused and "no longer" in removed
    left = [(pin.text, pin.origin) for pin in session.pins()]
    assert left == [("Never push.", "person"), ("The port is 8123.", "model")]


def test_a_running_session_is_read_as_it_grows_and_pinned_in_its_project(project, home, log):
    records = Records()
    folder = home / ".claude/projects" / str(project).replace("/", "-")
    server = ProjectServer(None, project, session=SESSION)
    for words in "Look at the cache.", "Now the queue.":
        records.user(words, cwd=str(project))
        records.write(folder)
        assert words in talk(server, ("context_search", {"query": words}))[0]
    assert talk(server, ("context_pin", {"text": "Use tabs."})) == ["Pinned as p1."]
    assert not Store(log).session("new").pins()


@pytest.mark.parametrize("session", [None, "old", "unborn"])
def test_any_clients_frames_are_stored(project, run, session):
    answers = talk(
        ProjectServer(None, project, session=session),
        ("frame_push", {"title": "Outer"}),
        ("frame_push", {"title": "Inner"}),
        ("frame_pop", {"summary": "Stuck.", "status": "blocked"}),
        ("frame_pop", {"summary": "Done."}),
        ("frame_pop", {"summary": "Once too often."}),
        ("frame_tree", {}),
    )
    assert answers[4].startswith("Error: ") and "Inner: Stuck." in answers[5]
    (outer,) = run.json("tree", session or "mcp-")["children"]
    assert (outer["summary"], outer["children"][0]["status"]) == ("Done.", "blocked")


def test_wrong_calls_and_a_broken_store_are_errors_that_end_nothing(project, tmp_path):
    *errors, fine = talk(
        ProjectServer(None, project),
        ("context_search", {"query": " "}),
        ("context_search", {"query": "needle", "page": 9}),
        ("recall", {}),
        ("recall", {"seq": "many"}),
        ("frame_pop", {"summary": "Done.", "status": "splendid"}),
        ("context_why", {"term": "needle"}),
    )
    assert all(error.startswith("Error: ") for error in errors) and "The last is 1." in errors[1]
    assert fine.startswith("It is in the context.")
    (tmp_path / "bad.db").write_text("not a database" * 100)
    assert (
        "bad.db" in talk(ProjectServer(str(tmp_path / "bad.db"), project), ("list_sessions", {}))[0]
    )
