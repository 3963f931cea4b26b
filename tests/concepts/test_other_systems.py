"""What can be simulated of Windows: no `fcntl`, `fork` or POSIX signals, and no UTF-8 locale."""

import os
import subprocess
import sys

import pytest

import evs

pytestmark = pytest.mark.slow

TEXT = "Gr\u00fc\u00dfe, \u65e5\u672c: never push to main."
PROGRAM = """
import os, shlex, signal, sys
sys.modules.update(dict.fromkeys(["fcntl", "pwd", "grp", "resource", "termios"]))
for name in ("fork", "register_at_fork", "setsid", "mkfifo", "killpg", "O_NONBLOCK"):
    delattr(os, name)
for name in ("SIGPIPE", "SIGHUP", "SIGKILL", "SIGALRM"):
    delattr(signal, name)
from evs.cli.main import main
for line in sys.argv[1:]:
    sys.argv[1:] = shlex.split(line)
    try:
        main()
    except SystemExit as exit:
        assert not exit.code, line
"""


def run_without_posix(folder, *lines, **variables):
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    environ = os.environ | ascii_locale | {"PYTHONIOENCODING": ""} | variables
    command = [sys.executable, "-c", PROGRAM, *lines]
    done = subprocess.run(command, cwd=folder, env=environ, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


@pytest.fixture
def project(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"one\r\ntwo\r\n")
    with evs.open() as store:
        store.session("work", folder=tmp_path).append({"role": "user", "content": TEXT})
    return tmp_path


def test_the_commands_that_write_files_need_nothing_of_posix(project):
    snapshot = evs.Workspace(project).capture().id
    (project / "a.txt").write_bytes(b"changed")
    printed = run_without_posix(
        project,
        f"snapshot restore {snapshot} --yes",
        "pin --scope project Tabs.",
        "handoff save work",
        "handoff load --id next",
        "dump work -o work.jsonl",
        "--store other.db import work.jsonl",
        "audit work --html report.html",
        "export data",
        "install opencode",
        "replay work",
    )
    assert (project / "a.txt").read_bytes() == b"one\r\ntwo\r\n"
    for data in (printed, *((project / n).read_bytes() for n in (".evs/MEMORY.md", "work.jsonl"))):
        assert TEXT.encode() in data


def test_a_console_gets_what_its_encoding_can_show(project):
    printed = run_without_posix(project, "replay work", "tree work", PYTHONIOENCODING="cp1252")
    assert "Gr\u00fc\u00dfe, ??: never".encode("cp1252") in printed
