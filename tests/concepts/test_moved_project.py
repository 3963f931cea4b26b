"""A project keeps its pins, snapshots and sessions when it moves. No other project gets them."""

import shutil
import subprocess
import time
from datetime import UTC, datetime

import pytest

import evs
from evs._files import data_folder
from evs.runtime.handoff.folder import DEFAULT_FOLDER, IDENTITY
from tests.support.agent_logs import header, save_lines, user
from tests.support.claude_code_logs import Records
from tests.support.stores import become_the_next_release

PINS = ["Never push to main."]


def run_git(folder, *words):
    who = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
    subprocess.run(["git", *who, "-C", folder, *words], check=True, capture_output=True)


def make(folder, git=True, file="src/a.py"):
    time.sleep(0.02)  # a file's clock is coarser than a session's
    (folder / "src").mkdir(parents=True)
    (folder / file).write_text("one\n")
    if git:
        run_git(folder, "init")
    return folder


def commit(folder):
    run_git(folder, "add", ".")
    run_git(folder, "commit", "-m", "Begin")
    return folder


def log_session(home, name, folder):
    records = Records(name)
    records.user(f"Work on {name}.", cwd=str(folder), timestamp=datetime.now(UTC).isoformat())
    records.write(home / ".claude/projects" / str(folder).replace("/", "-"))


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
        (False, move_to_another_disk),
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
        (place / "src/a.py").write_text("two\n")
        run("snapshot", "restore", snapshot, "--yes")
        assert (place / "src/a.py").read_text() == "one\n"
        assert pins(place) == [pin.text for pin in evs.open().session("work").pins()] == PINS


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


@pytest.mark.parametrize("git", [True, False])
def test_a_copy_takes_over_once_the_original_is_removed(run, pins, tmp_path, git):
    app = make(tmp_path / "app", git)
    pins(commit(app) if git else app, *PINS)
    copy = shutil.copytree(app, tmp_path / "disk/app", copy_function=shutil.copy)
    assert pins(copy) == []
    run("sessions", "--project", ".")
    shutil.rmtree(app)
    assert pins(copy) == PINS


def test_a_fresh_clone_takes_over_and_the_original_loses_nothing(pins, tmp_path):
    remote = commit(make(tmp_path / "remote"))
    (tmp_path / "disk").mkdir()
    for name in "disk/first", "second":
        run_git(tmp_path, "clone", remote, name)
    pins(tmp_path / "disk/first", *PINS)
    assert pins(tmp_path / "second") == []
    (tmp_path / "disk").rename(tmp_path / "unplugged")
    assert pins(tmp_path / "second") == PINS
    (tmp_path / "unplugged").rename(tmp_path / "disk")
    assert pins(tmp_path / "disk/first") == PINS


@pytest.mark.parametrize("git", [True, False])
def test_an_unrelated_project_at_the_old_path_takes_nothing(pins, tmp_path, git):
    pins(app := make(tmp_path / "app", git), *PINS)
    (tmp_path / "archive").mkdir()
    old = app.rename(tmp_path / "archive/app")
    app.mkdir()
    pins(app)  # while it is empty, it may be the old one that is about to be restored
    assert pins(make(app, git, "src/other.c")) == []
    assert pins(app, "New.") == ["New."]
    assert (pins(old), pins(app)) == (PINS, ["New."])


@pytest.mark.parametrize("git", [True, False])
@pytest.mark.parametrize("order", [1, -1])
def test_sessions_stay_with_their_project_when_another_takes_its_path(
    run, pins, home, tmp_path, monkeypatch, git, order
):
    app = make(tmp_path / "code/app", git)
    log_session(home, "first", app)
    run("import")
    log_session(home, "unimported", app)
    old = (tmp_path / "code").rename(tmp_path / "work") / "app"
    log_session(home, "second", make(app, git, "src/other.c"))
    for folder, names in [(old, ["unimported", "first"]), (app, ["second"])][::order]:
        monkeypatch.chdir(folder)
        assert run.json("replay")["session"] == names[0]
        assert [each["id"] for each in run.json("sessions", "--project", ".")] == names
        pins(folder, names[-1])
    for name in "first", "second":
        assert [pin.text for pin in evs.open().session(name).pins()] == [name]


def test_worktrees_share_the_pins_also_after_a_move(pins, tmp_path):
    pins(app := commit(make(tmp_path / "app")), *PINS)
    run_git(app, "worktree", "add", tree := tmp_path / "feature")
    assert pins(tree / "src", "Both.") == pins(app) == [*PINS, "Both."]
    assert pins(app.rename(tmp_path / "app2")) == pins(tree) == [*PINS, "Both."]


def test_dotfiles_in_the_home_folder_join_no_projects(pins, home):
    commit(make(home))
    pins(make(home / "one", git=False), *PINS)
    assert pins(make(home / "two", git=False)) == pins(home) == []
    assert pins((home / "one").rename(home / "three")) == PINS


def test_a_subfolder_from_before_the_list_moves_with_its_parent(pins, tmp_path):
    pins((app := make(tmp_path / "app", git=False)) / "src", *PINS)
    (data_folder() / "projects.json").unlink()
    pins(app, "Above.")
    assert pins(moved := app.rename(tmp_path / "app2")) == ["Above."]
    assert pins(moved / "src") == PINS


def test_a_session_does_not_boot_with_the_identity_of_the_project_at_its_old_path(run, tmp_path):
    def write_identity(folder, text):
        (folder / DEFAULT_FOLDER).mkdir(parents=True)
        (folder / DEFAULT_FOLDER / IDENTITY).write_text(text)

    write_identity(app := make(tmp_path / "app"), "You build the shop.")
    evs.open().session("work", folder=app).append({"role": "user", "content": "Go."})
    run("sessions", "--project", app.rename(tmp_path / "old"))
    write_identity(make(app), "You build the bank.")
    assert "the shop" in (text := run("boot", "work").stdout) and "the bank" not in text


def test_an_upgrade_lists_the_projects_of_its_sessions(run, pins, tmp_path, monkeypatch):
    first = commit(make(tmp_path / "first"))
    run_git(tmp_path, "clone", first, "app")
    run_git(tmp_path, "clone", first, "twin")
    for name in ("app", "twin"):
        pins(tmp_path / name, f"Rule of {name}.")
        run("append", "-s", name, "Go.")
    monkeypatch.chdir(tmp_path)
    (data_folder() / "projects.json").unlink()
    become_the_next_release(monkeypatch)
    run("sessions")
    for name in ("twin", "app"):
        assert pins((tmp_path / name).rename(tmp_path / f"{name}2")) == [f"Rule of {name}."]
        assert [each["id"] for each in run.json("sessions", "--project", ".")] == [name]


def test_a_gemini_session_follows_its_project(run, home, tmp_path):
    app, own = make(tmp_path / "app"), home / ".gemini/tmp/app"
    save_lines(own / "chats/session-2026-06-01T09-00-5eed0001.jsonl", [header(), user("1", "Go.")])
    (own / ".project_root").write_text(str(app))
    run("import")
    assert len(run.json("sessions", "--project", app.rename(tmp_path / "app2"))) == 1


@pytest.mark.parametrize("git", [True, False])
def test_a_project_keeps_its_pins_inside_a_repository(pins, tmp_path, git):
    pins(app := make(tmp_path / "app", git=git), *PINS)
    pins(mono := make(tmp_path / "mono", file="src/b.py"), "Above.")
    shutil.rmtree(app / ".git", ignore_errors=True)
    assert pins(app.rename(mono / "app")) == [*PINS, "Above."]
    assert pins(mono) == ["Above."]


@pytest.mark.parametrize("git", [True, False])
def test_a_project_keeps_its_snapshots_inside_a_repository(run, tmp_path, monkeypatch, git):
    old = evs.Workspace(app := make(tmp_path / "app", git=git)).capture().id
    mono = make(tmp_path / "mono", file="src/b.py")
    shutil.rmtree(app / ".git", ignore_errors=True)
    monkeypatch.chdir((app := app.rename(mono / "app")) / "src")
    for file in (app / "src/a.py", mono / "src/b.py"):
        file.write_text("two\n")

    assert "app/src/a.py" in run("snapshot", "preview", old, "a.py").stdout
    assert [change["path"] for change in run.json("snapshot", "diff", old)["changes"]] == [
        "app/src/a.py"
    ]
    assert "outside" in run("snapshot", "preview", old, mono / "src", status=1).stderr
    undo = run.json("snapshot", "restore", old, "--yes")["undo"]
    assert [(app / "src/a.py").read_text(), (mono / "src/b.py").read_text()] == ["one\n", "two\n"]
    run("snapshot", "restore", undo, mono, "--yes")
    assert (app / "src/a.py").read_text() == "two\n"

    new = run.json("snapshot", "capture")["id"]
    assert [each["id"] for each in run.json("snapshot", "list")][::3] == [new, old]
    assert [each.id for each in evs.Workspace(mono).snapshots()] == [new]
    assert "different folders" in run("snapshot", "diff", old, new, status=1).stderr
    assert "no snapshot" in run("snapshot", "diff", old, "fff0", status=1).stderr
