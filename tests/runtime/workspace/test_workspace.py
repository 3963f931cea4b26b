import json
import multiprocessing
import os
import random
import shutil
import sqlite3
import string
import subprocess
from pathlib import Path

import pytest

import evs
from evs.errors import WorkspaceError

IDENTITY = ("-c", "user.name=test", "-c", "user.email=test@example.com")


def git(*arguments):
    return subprocess.run(["git", *IDENTITY, *arguments], check=True, capture_output=True).stdout


def write(path, data="x", mode=None):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    if mode:
        path.chmod(mode)


def files(top="."):
    """Each file's bytes or target, and its mode."""
    return {
        str(path): (
            os.readlink(path) if path.is_symlink() else path.read_bytes(),
            path.lstat().st_mode,
        )
        for path in Path(top).rglob("*")
        if (path.is_symlink() or path.is_file()) and ".git" not in path.relative_to(top).parts
    }


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    write("a.txt", "one\n")
    write("src/b.py", "two\n")
    write(".gitignore", "*.log\nbuild/\n")
    return tmp_path / "project"


@pytest.fixture
def repository(folder):
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "First")
    return folder


@pytest.fixture(params=["repository", "folder"])
def workspace(request):
    request.getfixturevalue(request.param)
    return evs.Workspace(file_max_bytes=50_000)


def restore(workspace, snapshot, *paths):
    return workspace.restore(workspace.preview(snapshot.id, paths))


def test_bytes_modes_links_and_odd_names_come_back_and_the_restore_can_be_undone(workspace):
    write("run.sh", "#!/bin/sh\n", 0o750)
    write("key", bytes(range(256)), 0o600)
    for name in ("with space", "new\nline", ":(glob)*", "-dash", "é", os.fsdecode(b"\xff")):
        write(f"odd/{name}", "crlf\r\n")
    os.symlink("../nowhere", "link")
    before, taken = files(), workspace.capture()
    shutil.rmtree("odd")
    shutil.rmtree("src")
    for name in ("link", "key", "a.txt"):
        os.unlink(name)
    write("src", "a file where a folder was")
    write("a.txt/inside", "a folder where a file was")
    write("link", "a file where a link was")
    os.chmod("run.sh", 0o700)
    after = files()
    done = restore(workspace, taken)
    assert files() == before
    workspace.restore(workspace.preview(done.undo))
    assert files() == after


def test_a_change_in_the_same_second_as_a_capture_is_seen(workspace):
    taken = workspace.capture()
    write("a.txt", "ONE\n")
    os.chmod("src/b.py", 0o640)
    found = workspace.diff(taken.id, workspace.capture().id).changes
    assert [(c.path, c.status, c.lines_added) for c in found] == [
        ("a.txt", "modified", 1),
        ("src/b.py", "mode", 0),
    ]


@pytest.mark.parametrize("attributes", ["* text=auto", "* filter=rot", "* text eol=crlf"])
def test_the_projects_conversions_do_not_apply(repository, attributes):
    git("config", "filter.rot.clean", "tr a-z n-za-m")
    write(".gitattributes", f"{attributes}\n.gitattributes -filter\n")
    write("dos.txt", "one\r\ntwo\r\n")
    os.utime("dos.txt", (1e9, 1e9))
    git("add", ".")
    workspace = evs.Workspace()
    taken = workspace.capture()
    os.unlink("dos.txt")
    restore(workspace, taken)
    assert Path("dos.txt").read_bytes() == b"one\r\ntwo\r\n"


def test_a_file_that_the_projects_git_is_told_not_to_look_at_is_read(repository):
    git("update-index", "--assume-unchanged", "a.txt")
    write("a.txt", "own\n")
    workspace = evs.Workspace()
    taken = workspace.capture()
    write("a.txt", "new\n")
    restore(workspace, taken)
    assert Path("a.txt").read_text() == "own\n"


def test_the_projects_git_data_is_untouched_even_from_inside_a_hook(repository, monkeypatch):
    def state():
        return {
            p: (p.read_bytes(), p.stat().st_mtime_ns)
            for p in Path(".git").rglob("*")
            if p.is_file()
        }

    monkeypatch.setenv("GIT_INDEX_FILE", str(repository / ".git/index"))
    write(".git/index.lock", "")
    before, workspace = state(), evs.Workspace("src")
    taken = workspace.capture()
    write("copy.txt", "one\n")
    restore(workspace, taken)
    assert (state(), Path("copy.txt").exists()) == (before, False)


def test_a_snapshot_outlives_the_projects_objects_and_a_clean_up(repository):
    workspace = evs.Workspace()
    before, taken = files(), workspace.capture()
    shutil.rmtree(".git")
    shutil.rmtree("src")
    git("init", "-q")
    workspace.capture()
    workspace.clean()
    restore(workspace, taken)
    assert files() == before


def test_what_was_skipped_is_recorded_and_never_deleted_or_overwritten(workspace):
    write("run.log")
    write("build/out")
    write("big.bin", b"0" * 60_000)
    write("grows.bin")
    git("init", "-q", "vendor")
    taken = workspace.capture()
    assert taken.skipped == {
        "run.log": "ignored",
        "build": "ignored",
        "big.bin": "too large",
        "vendor": "another repository",
    }
    write(".gitignore", "")
    write("big.bin", "small now")
    write("grows.bin", b"1" * 60_000)
    before = files()
    done = restore(workspace, taken)
    assert [path for path, now in files().items() if before[path] != now] == [".gitignore"]
    assert files().keys() == before.keys()
    assert set(done.skipped) == {"run.log", "build/out", "big.bin", "grows.bin"}


def test_a_tracked_file_is_captured_although_a_pattern_ignores_it(repository):
    write("keep.log", "kept")
    git("add", "-f", "keep.log")
    workspace = evs.Workspace()
    taken = workspace.capture()
    write("keep.log", "changed")
    assert [change.path for change in workspace.diff(taken.id).changes] == ["keep.log"]


def test_a_failing_git_stops_the_capture(repository):
    write(".git/index", "not an index")
    with pytest.raises(WorkspaceError, match="git failed"):
        evs.Workspace().capture()


def test_stores_and_open_databases_in_the_project_are_left_out(folder):
    evs.open("closed.db").close()
    other = sqlite3.connect("app.db")
    other.executescript("PRAGMA journal_mode=WAL; CREATE TABLE t(a)")
    assert set(evs.Workspace().capture().skipped) == {
        "closed.db",
        "app.db",
        "app.db-wal",
        "app.db-shm",
    }
    other.close()


def test_nothing_outside_the_project_is_touched(workspace, tmp_path):
    write(tmp_path / "outside/b.py", "precious")
    taken = workspace.capture()
    shutil.rmtree("src")
    os.symlink(tmp_path / "outside", "src")
    with pytest.raises(WorkspaceError, match="no longer a folder"):
        restore(workspace, taken, "src/b.py")
    with pytest.raises(WorkspaceError, match="outside the project"):
        restore(workspace, taken, "../outside")
    linked = workspace.capture()
    restore(workspace, taken)
    assert Path("src/b.py").read_text() == "two\n"
    restore(workspace, linked)
    assert (tmp_path / "outside/b.py").read_text() == "precious"


def test_only_named_paths_are_restored_and_a_preview_changes_nothing(workspace):
    taken = workspace.capture()
    write("a.txt", "mine")
    write("src/b.py", "mine")
    before, used = files(), workspace.disk_bytes()
    preview = workspace.preview(taken.id, ["src"], patch=True)
    assert (files(), workspace.disk_bytes(), "+two" in preview.patch) == (before, used, True)
    workspace.restore(preview)
    assert (Path("a.txt").read_text(), Path("src/b.py").read_text()) == ("mine", "two\n")
    with pytest.raises(WorkspaceError, match="in neither"):
        workspace.preview(taken.id, ["typo"])


def test_a_file_that_changed_since_the_preview_stops_the_restore(workspace):
    taken = workspace.capture()
    write("a.txt", "seen")
    preview = workspace.preview(taken.id)
    write("new.txt", "not seen")
    with pytest.raises(evs.FileChanged, match=r"new\.txt changed since the preview"):
        workspace.restore(preview)
    assert Path("a.txt").read_text() == "seen"


@pytest.mark.parametrize("name", ["ffff", "", "--all", "HEAD"])
def test_an_unknown_snapshot_is_an_error_not_an_empty_tree(workspace, name):
    with pytest.raises(WorkspaceError, match="has no snapshot"):
        workspace.preview(name)


def test_the_home_folder_is_refused(home):
    with pytest.raises(WorkspaceError, match="will not capture all of"):
        evs.Workspace(home)


def test_the_budget_drops_the_oldest_and_debris_is_swept(folder, home):
    workspace = evs.Workspace(budget_bytes=400_000)
    workspace.capture(automatic=True)
    [own] = home.rglob("objects.git")
    write(own / "objects/pack/tmp_pack_left", os.urandom(100_000))
    write(own / "index.lock", "")
    for _ in range(8):
        write("data", os.urandom(100_000))
        last = workspace.capture(automatic=True)
        assert workspace.disk_bytes() <= 400_000
    assert workspace.snapshots()[-1] == last and not list(own.rglob("tmp_*"))
    write("data", os.urandom(500_000))
    with pytest.raises(WorkspaceError, match="whole budget"):
        workspace.capture(automatic=True)


def fill(workspace, times=6, **how):
    for _ in range(times):
        write("data", os.urandom(100_000))
        workspace.capture(**how)


def test_the_budget_spares_and_does_not_count_what_the_user_asked_for(folder):
    workspace = evs.Workspace(budget_bytes=400_000)
    restored = workspace.capture(automatic=True)
    write("a.txt", "a day's work")
    done = restore(workspace, restored)
    fill(workspace, label="push of f1 in disguise")
    asked_for = [one.id for one in workspace.snapshots()]
    fill(workspace, automatic=True)
    workspace.clean()
    left = [one.id for one in workspace.snapshots()]
    assert left[:8] == asked_for and len(left[8:]) in (2, 3)
    workspace.restore(workspace.preview(done.undo, ["a.txt"]))
    assert Path("a.txt").read_text() == "a day's work"


def test_the_first_releases_snapshots_are_told_apart_by_their_labels(folder, home):
    workspace = evs.Workspace(budget_bytes=400_000)
    tree = workspace.capture().files.tree
    own = ("--git-dir", next(home.rglob("objects.git")))
    asked_for = ["", "push of button in header", "before restoring 0123456789ab"]
    for time, label in enumerate([*asked_for, "pop of f12 in s", "compaction of root in s"]):
        message = json.dumps({"time": time, "label": label, "manifest": {}})
        commit = git(*own, "commit-tree", tree, "-m", message).decode().strip()
        git(*own, "update-ref", f"refs/snapshots/{commit[:12]}", commit)
    fill(workspace, automatic=True)
    assert [one.label for one in workspace.snapshots() if one.time < 9] == asked_for


def test_a_forks_snapshot_stays_and_what_needs_a_dropped_one_says_so(folder, run):
    workspace = evs.Workspace(budget_bytes=400_000)
    with evs.open() as store:
        session = store.session("work")
        session.track_files(workspace)
        session.append({"role": "user", "content": "Go."})
        with session.frame("Edit"):
            begun = session.head
            write("a.txt", "edited")
    pushed, popped = workspace.snapshots()
    run("fork", "work", "--files")
    fill(workspace, automatic=True)
    assert workspace.snapshots()[0].id == popped.id
    assert "Changed: unknown, since its snapshots were dropped" in run("tree", "work").stdout
    for command in (
        ("snapshot", "undo", "-s", "work", "--frame", "f1"),
        ("snapshot", "diff", pushed.id),
        ("fork", "work", "--at", begun, "--files"),
    ):
        assert "went to the disk budget" in run(*command, status=1).stderr


@pytest.mark.parametrize("stays", ["build/run.log", "new/run.log"])
def test_one_undo_is_enough_when_a_restore_leaves_a_folder_ignored(workspace, stays):
    taken = workspace.capture()
    write(".gitignore", "*.log\n")
    for path in ("build/mine", "new/mine", stays):
        write(path)
    before, done = files(), restore(workspace, taken)
    after = files()
    assert stays in after and not {"build/mine", "new/mine"} & after.keys()
    undone = workspace.restore(workspace.preview(done.undo))
    assert (files(), undone.skipped) == (before, {})


def test_a_folder_of_ignored_files_is_not_itself_ignored(workspace):
    write("logs/deep/run.log")
    taken = workspace.capture()
    assert taken.skipped == {"logs/deep/run.log": "ignored"}
    write("logs/notes.txt")
    assert [change.path for change in workspace.diff(taken.id).changes] == ["logs/notes.txt"]


def test_an_older_gitignore_costs_no_file_that_no_snapshot_holds(workspace):
    write("data/kept", "old")
    taken = workspace.capture()
    write(".gitignore", ".env\ndata/\n")
    write(".env", "only here")
    write("data/kept", "new")
    write("data/more")
    before = files()
    restore(workspace, taken)
    assert before.items() - files().items() == {(".gitignore", before[".gitignore"])}
    done = restore(workspace, taken)  # now they are not ignored, so they are captured first
    assert not Path(".env").exists()
    workspace.restore(workspace.preview(done.undo))
    assert before.items() - files().items() == {(".gitignore", before[".gitignore"])}


@pytest.mark.parametrize("call", ["symlink", "replace"])
def test_a_restore_that_fails_halfway_is_taken_back(folder, monkeypatch, call):
    """Windows makes no link without a privilege, and replaces no file that is open."""
    workspace = evs.Workspace()
    os.symlink("a.txt", "z")
    taken = workspace.capture()
    os.unlink("z")
    shutil.rmtree("src")
    write("a.txt", "changed", 0o600)
    write("new/c.txt")
    before, usual = files(), getattr(os, call)

    def refuse(source, target, *more):
        if call == "symlink" or Path(target).name == "z":
            raise PermissionError(13, "Access is denied")
        usual(source, target, *more)

    monkeypatch.setattr(os, call, refuse)
    with pytest.raises(WorkspaceError, match="Cannot restore z: Access is denied"):
        restore(workspace, taken)
    assert files() == before


def capture_and_count(path):
    for _ in range(20):
        while True:
            seen = path.read_bytes()
            try:
                evs.write_if_unchanged(path, seen, b"%d" % (int(seen) + 1))
                break
            except evs.FileChanged:
                continue
    return evs.Workspace().capture().id


def test_processes_lose_no_write_and_no_capture(repository, tmp_path):
    evs.write_if_unchanged(tmp_path / "count", None, b"0")
    with pytest.raises(evs.FileChanged):
        evs.write_if_unchanged(tmp_path / "count", None, b"1")
    with multiprocessing.get_context("fork").Pool(8) as pool:
        ids = pool.map(capture_and_count, [tmp_path / "count"] * 8)
    assert (tmp_path / "count").read_text() == "160"
    assert sorted(ids) == sorted(taken.id for taken in evs.Workspace().snapshots())


def test_the_command_previews_and_holds_the_restore_to_that_preview(repository, run):
    taken = run.json("snapshot", "capture")["id"]
    write("a.txt", "seen\n")
    assert "overwrite a.txt" in run("snapshot", "restore", taken).stdout
    write("a.txt", "not seen\n")
    assert "changed since" in run("snapshot", "restore", taken, "--yes", status=1).stderr
    assert "+not seen" in run("snapshot", "diff", taken[:6], "--patch").stdout
    run("snapshot", "preview", taken)
    run("snapshot", "restore", taken, "a.txt", "--yes")
    assert Path("a.txt").read_text() == "one\n"
    assert run.json("snapshot", "list")[0]["label"] == f"before restoring {taken}"
    assert run.json("snapshot", "clean", "--keep", 1)["dropped"] == [taken]


def test_a_session_shows_undoes_and_forks_its_frames_edits(repository, run):
    with evs.open() as store:
        session = store.session("work")
        session.track_files()
        session.append({"role": "user", "content": "Go."})
        with session.frame("Good"):
            write("good.txt")
        middle = session.head
        with pytest.raises(ZeroDivisionError), session.frame("Bad"):
            write("a.txt", "broken")
            write("src/b.py", "broken")
            raise ZeroDivisionError
    write("src/b.py", "mended by hand")
    changed = [child["changed_files"] for child in run.json("tree", "work")["children"]]
    assert changed == [["good.txt"], ["a.txt", "src/b.py"]]
    with evs.open() as store:
        assert [node.changed_files for node in store.session("work").tree().children] == changed
    assert (
        run.json("replay", "work", "--at", middle)["snapshot"] == evs.Workspace().snapshots()[1].id
    )

    run("snapshot", "undo", "-s", "work", "--yes")
    assert (Path("a.txt").read_text(), Path("src/b.py").read_text()) == ("one\n", "mended by hand")
    run("snapshot", "undo", "-s", "work", "--yes")
    assert Path("src/b.py").read_text() == "mended by hand"

    assert run("fork", "work", "--at", middle, "--files").stdout == ""
    assert run("fork", "work", "--at", middle, "--files", "--yes").stdout == "work-fork1\n"
    assert (Path("src/b.py").read_text(), Path("good.txt").exists()) == ("two\n", True)


def test_a_script_can_capture_at_its_steps(repository, run):
    run("push", "-s", "script", "Edit", "--snapshot")
    write("a.txt", "edited")
    run("pop", "-s", "script", "Done.", "--snapshot")
    assert "Changed: a.txt" in run("tree", "script").stdout
    taken = run.json("snapshot", "capture", "-s", "script")["id"]
    assert run.json("replay", "script")["snapshot"] == taken


SECRET = "quartz-heron-4471"


def read_all_of(data):
    """Every file in evs's folder of snapshots, and every object in them."""
    kept = [path.read_bytes() for path in data.rglob("snapshots/**/*") if path.is_file()]
    for own in data.rglob("objects.git"):
        kept.append(git("--git-dir", own, "cat-file", "--batch", "--batch-all-objects"))
    return b"".join(kept)


@pytest.mark.parametrize(
    ("path", "data"),
    [
        ("src/deep/.env", f"KEY={SECRET}"),
        ("wide.txt", SECRET.encode("utf-16")),
        (f"src/{SECRET}/a", "x"),
        (f"{SECRET}.log", "x"),
    ],
)
@pytest.mark.parametrize("earlier", [0, 1])
def test_erase_names_the_snapshots_that_hold_a_text_and_its_command_removes_it(
    repository, run, home, monkeypatch, path, data, earlier
):
    evs.open().close()
    workspace = evs.Workspace()
    clean = [workspace.capture().id for _ in range(earlier)]
    write(path, data)
    git("add", ".")
    holding = [workspace.capture().id for _ in range(2)]
    run("snapshot", "preview", holding[0])
    monkeypatch.chdir(home)
    shown = run("erase", SECRET, "--yes").stdout
    assert SECRET not in shown and str(repository) in shown
    assert path.removesuffix("/a").replace(SECRET, "█" * len(SECRET)) in shown
    [command] = [line.split()[1:] for line in shown.splitlines() if "evs snapshot" in line]
    assert command == ["snapshot", "clean", *holding]
    run(*command)
    assert SECRET.encode() not in read_all_of(home).replace(b"\0", b"")
    assert run.json("erase", SECRET)["snapshots"] == []
    assert "No snapshot has the whole id" in run(*command, status=1).stderr
    latest = workspace.capture()
    assert [one.id for one in workspace.snapshots()] == [*clean, latest.id]


def test_erase_names_a_snapshot_that_holds_a_key_in_two_lines(folder, run):
    evs.open().close()
    key = "".join(random.Random(3).choices(string.ascii_letters + string.digits, k=48))
    write("a.py", f'KEY = (\n    "{key[:24]}"\n    "{key[24:]}"\n)\n')
    taken = evs.Workspace().capture()
    assert [held["id"] for held in run.json("erase", key)["snapshots"]] == [taken.id]


def test_erase_redacts_a_label_and_keeps_its_snapshot(folder, run, home):
    evs.open().close()
    workspace = evs.Workspace()
    taken = workspace.capture(f"before using {SECRET}")
    assert "would redact 1 snapshot label" in run("erase", SECRET).stdout
    assert workspace.snapshots() == [taken]
    assert run.json("erase", SECRET, "--yes")["snapshots"] == []
    assert SECRET.encode() not in read_all_of(home)
    assert workspace.snapshots()[0].label == "before using " + "█" * len(SECRET)
    write("a.txt", "changed")
    restore(workspace, taken)
    assert Path("a.txt").read_text() == "one\n"


def test_erase_says_which_snapshots_it_could_not_search(folder, run, monkeypatch):
    evs.open().close()
    evs.Workspace().capture()
    monkeypatch.setenv("PATH", "")
    assert "unsearched: Snapshots need git" in run("erase", SECRET).stdout


def test_erase_names_a_snapshots_project_where_it_is_now(folder, run, monkeypatch):
    evs.open().close()
    write("a.txt", SECRET)
    evs.Workspace().capture()
    moved = folder.rename(folder.with_name(SECRET))
    monkeypatch.chdir(moved)
    run("snapshot", "list")
    [held] = run.json("erase", SECRET)["snapshots"]
    assert held["project"] == str(folder.with_name("█" * len(SECRET)))


@pytest.mark.parametrize("lost", ["objects/{0}/{1}*", "HEAD"])
def test_a_snapshot_is_removed_though_another_projects_are_damaged(folder, run, home, lost):
    write("../other/c.txt")
    damaged = evs.Workspace("../other").capture().id
    [repository] = home.rglob("objects.git")
    next(repository.glob(lost.format(damaged[:2], damaged[2:]))).unlink()
    run("snapshot", "clean", evs.Workspace().capture().id)
    assert evs.Workspace().snapshots() == []
    if lost == "HEAD":
        assert "Cannot read" in run("snapshot", "clean", damaged, status=1).stderr
    else:
        run("snapshot", "clean", damaged)
        assert evs.Workspace("../other").snapshots() == []


def test_a_step_whose_capture_fails_is_stored_with_a_plain_warning(
    folder, run, monkeypatch, caplog
):
    monkeypatch.setenv("PATH", "")
    assert run("push", "Edit", "-s", "work", "--snapshot").stdout == "f1\n"
    assert "The push of f1 has no snapshot. Snapshots need git." in caplog.text
    assert "Traceback" not in caplog.text
