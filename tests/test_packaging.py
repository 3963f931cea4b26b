"""The wheel holds one top-level package, and works away from the checkout."""

import json
import os
import subprocess
import sys
import zipfile

import duckdb

from tests.support.requirements import CHECKOUT

FOLDERS = ("agents", "cli", "eventstore", "migrations", "projections", "runtime")


def test_the_wheel_has_every_source_file_and_runs_the_main_commands(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=CHECKOUT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = {name for name in wheel.namelist() if ".dist-info/" not in name}
        wheel.extractall(tmp_path / "site")
    sources = {
        f"evs/{path.relative_to(CHECKOUT).as_posix()}"
        for folder in FOLDERS
        for path in (CHECKOUT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert names == sources | {"evs/__init__.py", "evs/__main__.py", "evs/py.typed"}

    def python(*arguments):
        environ = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=environ, text=True).strip()

    assert python("-c", "import evs; print(evs.__file__)").startswith(str(tmp_path))
    sample = python("-m", "evs.agents.sample", "logs")
    assert json.loads(python("-m", "evs", "replay", sample, "--call", "41", "--json"))["call"] == 41
    assert "Never push to main." in python("-m", "evs", "audit", sample)
    python("-m", "evs", "export", "out")
    query = (
        f"SELECT count(*) FROM '{tmp_path}/out/reductions/**/*.parquet' WHERE kind = 'compaction'"
    )
    assert duckdb.sql(query).fetchall() == [(2,)]
