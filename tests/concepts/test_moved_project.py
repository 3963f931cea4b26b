"""A project keeps its pins, snapshots and sessions when it moves. No other project gets them."""

import shutil
import subprocess

import pytest

import evs
from evs._files import data_folder

PINS = ["Never push to main."]


def make(folder, git=True):
    (folder / "src").mkdir(parents=True)
    (folder / "src/a.py").write_text("one\n")
    if git:
        subprocess.run(["git", "init", "-q", folder], check=True)
    return folder


def move_to_another_disk(old, new):
    shutil.copytree(old, new)
    shutil.rmtree(old)


def move_and_leave_a_link(old, new):
    old.rename(new)
    old.symlink_to(new)


@pytest.fixture
def pins(run, monkeypatch):
    def add_and_list(folder, *texts):
        monkeypatch.chdir(folder)
        for text in texts:
            run("pin", "--scope", "project", text)
        return [pin["text"] for pin in run.json("pin", "--scope", "project")]

    return add_and_list


@pytest.mark.parametrize(
    ("git", "move"),
    [
        (True, shutil.move),
        (False, shutil.move),
        (True, move_to_another_disk),
        (True, move_and_leave_a_link),
    ],
)
def test_pins_snapshots_and_sessions_follow(run, pins, tmp_path, monkeypatch, git, move):
    place = make(tmp_path / "app", git)
    pins(place, *PINS)
    evs.open().session("work", folder=place).append({"role": "user", "content": "Go."})
    snapshot = evs.Workspace(place).capture().id
    for name in ("app2", "far/away/app", "far/app"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        move(place, place := tmp_path / name)
        monkeypatch.chdir(place)
        assert run.json("replay")["session"] == "work"
        assert [each["id"] for each in run.json("sessions", "--project", ".")] == ["work"]
        assert pins(place) == [pin.text for pin in evs.open().session("work").pins()] == PINS
        (place / "src/a.py").write_text("two\n")
        run("snapshot", "restore", snapshot, "--yes")
        assert (place / "src/a.py").read_text() == "one\n"


@pytest.mark.parametrize("git", [True, False])
def test_a_copy_is_another_project(pins, tmp_path, git):
    pins(app := make(tmp_path / "app", git), *PINS)
    assert pins(copy := shutil.copytree(app, tmp_path / "copy"), "Mine.") == ["Mine."]
    assert pins(app.rename(tmp_path / "app2")) == PINS
    assert pins(copy.rename(tmp_path / "copy2")) == ["Mine."]


@pytest.mark.parametrize("git", [True, False])
def test_a_deleted_project_leaves_its_pins_only_to_its_own_path(pins, tmp_path, git):
    pins(app := make(tmp_path / "app", git), *PINS)
    shutil.rmtree(app)
    assert pins(make(tmp_path / "unrelated", git)) == []
    assert pins(make(app, git)) == PINS


@pytest.mark.parametrize("new_first", [True, False])
def test_a_new_project_at_the_old_path_starts_afresh(pins, tmp_path, new_first):
    pins(app := make(tmp_path / "app"), *PINS)
    old = app.rename(tmp_path / "old")
    assert new_first or pins(old) == PINS
    assert pins(make(app), "New.") == ["New."]
    assert (pins(old), pins(app)) == (PINS, ["New."])


def test_a_project_from_before_the_list_is_followed_once_it_has_been_used(run, pins, tmp_path):
    pins(app := make(tmp_path / "app"), *PINS)
    (data_folder() / "projects.json").write_text("[{")
    assert "projects.json is damaged" in run("pin", "--scope", "project", status=1).stderr
    (data_folder() / "projects.json").unlink()
    assert pins(app) == pins(app.rename(tmp_path / "app2")) == PINS
