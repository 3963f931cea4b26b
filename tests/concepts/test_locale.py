"""A folder or an argument that the locale cannot spell, and a logged folder that is no path."""

import json
import os
import subprocess
import sys

import pytest

import evs

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
RULE = "Gr\u00f6\u00dfe z\u00e4hlt."


def run_in_ascii(folder, *arguments):
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, env=os.environ | ASCII, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout.decode()


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "caf\u00e9").mkdir()
    with evs.open() as store:
        session = store.session("work", folder=folder)
        session.append({"role": "user", "content": "Fix the t\u00e2che."})
        session.pin(RULE, "project")
    return folder


@pytest.mark.slow
def test_commands_give_the_same_answers_in_an_ascii_locale(project):
    assert RULE in run_in_ascii(project, "-m", "evs", "boot")
    found = json.loads(run_in_ascii(project, "-m", "evs", "erase", "t\u00e2che", "--json"))
    assert [each["session"] for each in found["sessions"]] == ["work"]


@pytest.mark.slow
def test_the_library_finds_the_projects_pins_in_an_ascii_locale(project):
    code = "import evs; print(ascii(evs.open().session('work').pins()[0].text))"
    assert run_in_ascii(project, "-c", code).strip() == ascii(RULE)


@pytest.mark.slow
def test_a_session_begun_in_an_ascii_locale_is_the_projects(project, run):
    session = f"evs.open().session('new', folder={str(project)!a})"
    run_in_ascii(project, "-c", f"import evs; {session}.push('Task')")
    assert {each["id"] for each in run.json("sessions", "--project", project)} == {"work", "new"}


@pytest.mark.parametrize("folder", ["/srv/a\0b", "/srv/a\ud800b"], ids=["nul", "surrogate"])
def test_a_session_works_though_its_folder_is_no_path(run, tmp_path, folder):
    message = {"role": "user", "content": "Use tabs."}
    row = {"type": "user", "uuid": "u", "sessionId": "odd", "cwd": folder, "message": message}
    (tmp_path / "odd.jsonl").write_text(json.dumps(row | {"parentUuid": None}) + "\n")
    run("import", tmp_path / "odd.jsonl")
    run("pin", "-s", "odd", "Never push.")
    assert "Never push." in run("boot", "odd").stdout
    run("fork", "odd")
    run("handoff", "save", "odd", "--dir", tmp_path / "saved")
