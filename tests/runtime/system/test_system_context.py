"""The baseline stays as it is through an epoch, and changes are appended."""

import json
import shutil
import subprocess
from datetime import date

import pytest

import evs
from evs.errors import BadPolicy, EvsError
from evs.runtime.policies import Policies
from evs.runtime.system import (  # fmt: skip
    REMOVED,
    UNAVAILABLE,
    Codec,
    Source,
    current_date,
    git_state,
    instruction_file,
)
from tests.support.agent_loop import ask, extends, reply, say, start, texts, work
from tests.support.requirements import require


class World(dict):
    def source(self, key, **options):
        return Source(key, lambda: self[key], lambda value: f"{key} is {value}.", **options)


@pytest.fixture
def world():
    return World(mode="plan")


@pytest.fixture
def session(world):
    session = start(sources=[world.source("mode")])
    turn(session, system="You write code.")
    return session


def turn(session, **options):
    body = ask(session, fmt="openai", **options)
    reply(session)
    say(session, "Go on.")
    return body


def system(session):
    return session.context().epoch.system


def test_a_change_is_appended_once_and_the_baseline_stays(session, world):
    before = turn(session, system="You write code.")
    world["mode"] = "build"
    assert extends(turn(session, system="You write code."), before)
    turn(session)
    assert system(session) == ("You write code.", "mode is plan.")
    [update] = texts(session, "system_update")
    assert update.endswith("mode is build.")


def test_the_baseline_survives_a_restart_with_other_wording():
    bodies = []
    for wording in ("Mode: {}", "The mode is {}"):
        with evs.open() as store:
            policies = Policies(sources=[Source("mode", lambda: "plan", wording.format)])
            session = store.session("s", policies=policies)
            say(session, "Hello.")
            bodies.append(turn(session))
            assert texts(session, "system_update") == []
    assert extends(bodies[1], bodies[0]) and "Mode: plan" in json.dumps(bodies[1])


def test_unavailable_is_not_removed(session, world):
    world["mode"] = UNAVAILABLE
    turn(session)
    del world["mode"]  # the loader now raises
    turn(session)
    assert texts(session, "system_update") == []
    work(session)
    session.compact()
    assert system(session)[-1] == "mode is plan."
    world["mode"] = REMOVED
    turn(session)
    turn(session)
    assert texts(session, "system_update") == ["mode no longer applies."]


def test_a_source_that_is_unavailable_at_first_is_announced_when_it_comes():
    world = World(mode=UNAVAILABLE)
    session = start(sources=[world.source("mode")])
    before = turn(session)
    world["mode"] = "plan"
    assert extends(turn(session), before)
    assert texts(session, "system_update") == ["mode is plan."]


def test_a_compaction_folds_the_updates_into_a_new_baseline(session, world):
    work(session)
    world["mode"] = "build"
    turn(session)
    session.compact()
    turn(session)
    assert system(session) == ("You write code.", "mode is build.")
    assert texts(session, "system_update") == [] and texts(session, "summary")


def test_new_system_text_of_the_callers_takes_the_current_values_along(session, world):
    world["mode"] = "build"
    turn(session)
    world["mode"] = UNAVAILABLE
    turn(session, system="You review code.")
    assert system(session) == ("You review code.", "mode is build.")
    assert texts(session, "system_update") == []


def test_a_source_that_is_no_longer_configured_is_not_removed(session, world):
    world["user"] = "Ada"
    again = session.store.session(session.id, policies=Policies(sources=[world.source("user")]))
    turn(again)
    assert texts(again, "system_update") == ["user is Ada."]


@pytest.mark.parametrize("leave", ["pop", "rewind"])
def test_a_change_that_left_the_context_is_announced_again(session, world, leave):
    before = session.head
    if leave == "pop":
        session.push("Detour")
    world["mode"] = "build"
    turn(session)
    session.pop("Done.") if leave == "pop" else session.rewind(before)
    turn(session)
    assert len(texts(session, "system_update")) == 1


def test_values_are_compared_decoded_and_an_undecodable_one_is_new(session, world):
    source = Source(
        "mode", lambda: world["mode"], lambda v: str(sorted(v)), codec=Codec.of(set[int])
    )
    again = session.store.session(session.id, policies=Policies(sources=[source]))
    for world["mode"] in ([1, 2], [2, 1]):
        turn(again)
    assert texts(again, "system_update") == ["[1, 2]"]


def test_faulty_sources_are_refused(world):
    with pytest.raises(BadPolicy, match="Two system sources"):
        Policies(sources=[world.source("mode")] * 2)
    with pytest.raises(EvsError, match="rendered no text"):
        ask(start(sources=[Source("blank", lambda: " ")]))
    with pytest.raises(EvsError, match="needs a codec"):
        ask(start(sources=[Source("odd", object)]))


def test_an_instruction_file_through_its_life(tmp_path):
    file = tmp_path / "AGENTS.md"
    file.write_text("Use tabs.\nCafé.\n")
    session = start(sources=[instruction_file(file)])
    turn(session)
    for encoding in ("utf-8-sig", "utf-16", "cp1252"):
        file.write_text("Use tabs.\nCafé.\n", encoding, newline="\r\n")
        turn(session)
    file.write_text("Use spaces.")
    turn(session)
    file.unlink()
    file.mkdir()  # there, but unreadable
    turn(session)
    assert len(texts(session, "system_update")) == 1
    file.rmdir()
    turn(session)
    changed, gone = texts(session, "system_update")
    assert "Use tabs.\nCafé." in system(session)[0] and "Use spaces." in changed and "gone" in gone


def test_the_date():
    days = iter([date(2026, 1, 31), date(2026, 1, 31), date(2026, 2, 1)])
    session = start(sources=[current_date(lambda: next(days))])
    for _ in range(3):
        turn(session)
    assert system(session) == ("Today's date is 2026-01-31.",)
    assert texts(session, "system_update") == ["The date is now 2026-02-01."]


def test_git_state(tmp_path):
    require(shutil.which("git"), "needs git")

    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *words], cwd=tmp_path, check=True, capture_output=True)

    source = git_state(tmp_path)
    assert source.load() is REMOVED and git_state(tmp_path / "missing").load() is UNAVAILABLE
    git("init", "-b", "main")
    (tmp_path / "a b.py").write_text("1")
    git("add", ".")
    git("commit", "-m", "First")
    session = start(sources=[source])
    turn(session)
    (tmp_path / "a b.py").write_text("2")
    (tmp_path / "new.py").write_text("")
    turn(session)
    turn(session)
    assert "on branch main" in system(session)[0] and "Nothing is changed" in system(session)[0]
    [update] = texts(session, "system_update")
    assert update.endswith("Changed: 'a b.py', 'new.py'.")
