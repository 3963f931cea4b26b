import json
import shutil
import sys

import pytest

from evs.agents.claude_code import install

SETTINGS = '{\n  "model": "opus",\n  "hooks": {"Stop": []}\n}\n'


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(install, "query_version", lambda _: None)
    return tmp_path


def contents(folder):
    return {
        path: (path.is_symlink(), path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


def write_settings(home, data):
    (home / ".claude").mkdir()
    (home / ".claude/settings.json").write_bytes(data)
    return home / ".claude/settings.json"


@pytest.mark.parametrize(
    "data",
    [
        None,
        b"",
        SETTINGS.encode(),
        SETTINGS.encode("utf-8-sig"),
        SETTINGS.encode("utf-16"),
        SETTINGS.replace("\n", "\r\n").encode(),
    ],
)
def test_installing_twice_and_uninstalling_leaves_the_home_as_it_was(run, home, data):
    if data is not None:
        write_settings(home, data)
    before = contents(home)
    assert "hooks.json" in run("install", "claude-code").stdout
    installed = contents(home)
    assert before.items() < installed.items()
    assert "already installed" in run("install", "claude-code").stderr
    assert contents(home) == installed
    run("uninstall", "claude-code")
    assert contents(home) == before
    assert "not installed" in run("uninstall", "claude-code").stderr


def test_a_linked_settings_folder_stays_a_link(run, home, project):
    (project / "dotfiles").mkdir()
    (project / "real.json").write_text(SETTINGS)
    (project / "dotfiles/settings.json").symlink_to(project / "real.json")
    (home / ".claude").symlink_to(project / "dotfiles")
    before = contents(home), contents(project)
    run("install", "claude-code")
    assert (project / "dotfiles/skills/evs/run.sh").is_file()
    run("uninstall", "claude-code")
    assert (contents(home), contents(project)) == before


@pytest.mark.parametrize("data", [b'{"model": ', b"[]", b"\xff\x00\xfe", b"[" * 100_000])
def test_broken_settings_are_refused_and_left_alone(run, home, data):
    path = write_settings(home, data)
    before = contents(home)
    assert str(path) in run("install", "claude-code", status=1).stderr
    assert contents(home) == before


def test_someone_elses_files_are_neither_replaced_nor_removed(run, home):
    folder = home / ".claude/skills/evs"
    folder.mkdir(parents=True)
    (folder / "run.sh").write_text("mine")
    assert "Move it away" in run("install", "claude-code", status=1).stderr
    run("uninstall", "claude-code")
    assert (folder / "run.sh").read_text() == "mine"


def test_a_project_and_a_configured_folder_get_their_own(run, home, project, monkeypatch):
    run("install", "claude-code", "--project", "--store", "here.db")
    assert str(project / "here.db") in (project / ".claude/skills/evs/installed.sh").read_text()
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(project / "elsewhere"))
    run("install", "claude-code")
    assert (project / "elsewhere/skills/evs").is_dir() and not contents(home)


@pytest.mark.parametrize(
    ("version", "flags", "folds"),
    [
        ("2.1.358", [], True),
        ("2.10.0", [], True),
        ("2.1.99", [], False),
        (None, ["--no-fold"], False),
    ],
)
def test_the_module_is_there_only_where_it_is_wanted_and_works(
    run, home, monkeypatch, version, flags, folds
):
    run("install", "claude-code")
    monkeypatch.setattr(install, "query_version", lambda _: version)
    run("install", "claude-code", *flags)
    hooks = home / ".claude/skills/evs/hooks"
    assert ("modules" in json.loads((hooks / "hooks.json").read_text())) == folds
    assert (hooks / "register.js").exists() == folds


def states(run, status=0):
    return {c["name"]: c["state"] for c in run.json("doctor", status=status)["claude-code"]}


@pytest.mark.slow
def test_the_doctor_tells_absent_from_working_from_broken(run, home):
    assert states(run) == {"plugin": "absent"}
    run("install", "claude-code")
    assert states(run) == {"program": "warning", "hooks": "ok", "tools": "ok", "folding": "ok"}
    (home / ".claude/settings.json").write_text('{"disableAllHooks": true}')
    installed = home / ".claude/skills/evs/installed.sh"
    installed.write_text(installed.read_text().replace(sys.executable, "/gone/python"))
    said = run("doctor", status=1).stdout
    assert "Remove disableAllHooks" in said and "/gone/python" in said
    shutil.rmtree(home / ".claude")
    (home / "bad.db").write_text("not a database" * 100)
    assert run.json("doctor", "--store", home / "bad.db", status=1)["evs"][1]["state"] == "failed"


@pytest.mark.parametrize("script", ["run.sh", "installed.sh"])
def test_the_doctor_runs_no_script_that_came_with_a_project(run, project, script):
    run("install", "claude-code", "--project")
    path = project / ".claude/skills/evs" / script
    path.write_text(f"touch ran\n{path.read_text()}")
    assert states(run)["hooks"] == "warning" and not (project / "ran").exists()
