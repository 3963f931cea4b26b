"""What can be simulated of Windows: no POSIX calls, no UTF-8 locale, and read-only files stay."""

import os
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import click
import pytest

import evs
from evs.cli import main

pytestmark = pytest.mark.slow

TEXT = "Gr\u00fc\u00dfe, \u65e5\u672c: never push to main."
PROGRAM = """
import os, shlex, signal, sys, warnings
import platformdirs  # it asks sys.platform, as the standard library does
warnings.filterwarnings("error", category=EncodingWarning, module="evs")
sys.modules.update(dict.fromkeys(["fcntl", "pwd", "grp", "resource", "termios"]))
for name in ("fork", "register_at_fork", "setsid", "mkfifo", "killpg", "fchmod", "getuid"):
    delattr(os, name)
del os.O_NONBLOCK, os.O_NOFOLLOW, os.stat_result.st_blocks
def unlink(path, usual=os.unlink, **more):
    if not os.lstat(path, **more).st_mode & 0o200:
        raise PermissionError(13, "Access is denied", path)
    usual(path, **more)
os.unlink = unlink
sys.getfilesystemencoding = lambda: "utf-8"  # as there, whatever the locale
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
    command = [sys.executable, "-X", "warn_default_encoding", "-c", PROGRAM, *lines]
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
        f"snapshot diff {snapshot}",
        f"snapshot restore {snapshot} --yes",
        "snapshot clean --keep 1",
        "pin --scope project Tabs.",
        "handoff save work --logs",
        "handoff load --id next",
        "dump work -o work.jsonl",
        "--store other.db import work.jsonl",
        "audit work --html report.html",
        "export data",
        "install opencode",
        "install claude-code",
        "uninstall claude-code",
        "replay work",
    )
    assert (project / "a.txt").read_bytes() == b"one\r\ntwo\r\n"
    for data in (printed, *((project / n).read_bytes() for n in (".evs/MEMORY.md", "work.jsonl"))):
        assert TEXT.encode() in data


def test_a_console_gets_what_its_encoding_can_show(project):
    printed = run_without_posix(project, "replay work", "tree work", PYTHONIOENCODING="cp1252")
    assert "Gr\u00fc\u00dfe, ??: never".encode("cp1252") in printed


def test_arguments_are_not_expanded_on_windows(monkeypatch):
    windows = SimpleNamespace(**vars(os) | {"name": "nt"})
    monkeypatch.setattr(click.core, "os", windows)
    monkeypatch.setattr(sys, "argv", ["evs", "pin", "-s", "work", "Never touch $HOME"])
    monkeypatch.setattr(main, "gc", Mock())
    with evs.open() as store:
        session = store.session("work")
        session.append({"role": "user", "content": TEXT})
        with pytest.raises(SystemExit):
            main.main()
        assert [pin.text for pin in session.pins()] == ["Never touch $HOME"]
