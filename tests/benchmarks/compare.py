"""Run the benchmarks of this checkout and of an earlier git revision in turns.

    python -m tests.benchmarks.compare REVISION [--rounds N] [FILE...] [pytest options]

Each side runs its own benchmarks on its own source, with the libraries installed here. The sides
alternate file by file, so that a change in the machine's pace hits both.
"""

import argparse
import json
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
import venv
from collections import defaultdict
from pathlib import Path

import pytest

from tests.benchmarks.timer import FLAT, Row, table
from tests.support.requirements import CHECKOUT, SHARED


class Side:
    """A source tree, a Python that imports evs from it, and the figures measured so far."""

    def __init__(self, name, source, environment):
        self.name, self.source, self.environment = name, source, environment
        self.figures = defaultdict(list)
        self.failed = set()
        # PYTHONPATH would not do: agents start their plugins' processes without it.
        venv.create(environment, symlinks=True)
        self.python = environment / "bin" / "python"
        libraries = [path for path in sys.path if path.endswith("site-packages")]
        site = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
        installed = {entry.name: entry for path in libraries for entry in Path(path).iterdir()}
        for entry in installed.values():
            if entry.suffix != ".pth":
                (site / entry.name).symlink_to(entry)
        (site / "evs.pth").write_text(str(source))
        project = tomllib.loads((source / "pyproject.toml").read_text())["project"]
        module, function = project["scripts"]["evs"].split(":")
        script = self.python.with_name("evs")
        script.write_text(
            f"#!{self.python}\nfrom {module} import {function}\nraise SystemExit({function}())\n"
        )
        script.chmod(0o755)

    def measure(self, file, options):
        if not (self.source / file).exists():
            return
        report = self.environment / "report.json"
        report.write_text("")
        command = [self.python, "-m", "pytest", file, "-q", f"--benchmark-json={report}", *options]
        done = subprocess.run(command, cwd=self.source, capture_output=True, text=True)
        output = (done.stdout + done.stderr).strip()
        if done.returncode not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            self.failed.add(file)
        else:
            output = done.stdout.strip().rpartition("\n")[2]
        print(f"{self.name}, {file.name}: {output}", file=sys.stderr)
        for benchmark in json.loads(report.read_text() or "{}").get("benchmarks", ()):
            for row in benchmark["extra_info"].get("rows", ()):
                self.figures[row["work"], row["unit"]].append(row["ours"])


def check_out(revision, folder):
    """Copy a revision into the folder, with the real logs beside it as they are here."""
    archive = subprocess.run(["git", "archive", revision], cwd=CHECKOUT, stdout=subprocess.PIPE)
    if archive.returncode:
        raise SystemExit(f"{revision} is not a git revision of this checkout.")
    source = folder / "source"
    source.mkdir()
    subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
    (folder / SHARED.name).symlink_to(SHARED)
    return source


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0], allow_abbrev=False)
    parser.add_argument("revision")
    parser.add_argument("--rounds", type=int, default=1, help="each side's best figure counts")
    arguments, options = parser.parse_known_args()
    files = sorted(p.relative_to(CHECKOUT) for p in Path(__file__).parent.glob("test_*.py"))
    files = [file for file in files if str(file) in options] or files
    options = [option for option in options if Path(option) not in files]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        old = Side(arguments.revision, check_out(arguments.revision, folder), folder / "old")
        new = Side("this checkout", CHECKOUT, folder / "new")
        sides = [old, new]
        for file in files:
            for _ in range(arguments.rounds):
                for side in sides:
                    side.measure(file, options)
                sides.reverse()
    rows = [
        Row(work, min(figures), old.name, min(old.figures[work, unit]), FLAT, unit)
        for (work, unit), figures in new.figures.items()
        if (work, unit) in old.figures
    ]
    print(table(rows))
    for side, other in (sides, sides[::-1]):
        for work, _ in sorted(side.figures.keys() - other.figures.keys()):
            print(f"Measured only in {side.name}: {work}")
        for file in sorted(side.failed):
            print(f"Failed in {side.name}: {file}")
    return 1 if new.failed or not rows or any(row.verdict == "missed" for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
