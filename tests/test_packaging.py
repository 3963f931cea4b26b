"""Each way to install evs gives one top-level package that works away from the checkout."""

import json
import os
import shutil
import subprocess
import sys

import duckdb
import pytest

from tests.support.requirements import CHECKOUT, corpus_files, fixture_log

pytestmark = pytest.mark.slow

LINKED = ("cli", "eventstore", "migrations", "projections")


def call(*words, **options):
    done = subprocess.run([str(word) for word in words], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def source_files(folder):
    """The files below a folder, by their path in the checkout. Links are not followed."""
    paths = (path for path in (CHECKOUT / folder).rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(CHECKOUT).as_posix() for path in paths if path.is_file()}


def build(source, target, folder):
    call(sys.executable, "-m", "hatchling", "build", "-t", target, "-d", folder, cwd=source)
    [built] = folder.iterdir()
    return built


def commit_without_links(folder):
    """A git URL of the source as it is now, as git checks it out where it has no symlinks."""
    for name in ("evs", *LINKED):
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(CHECKOUT / name, folder / name, symlinks=True, ignore=ignore)
    for name in LINKED:
        (folder / "evs" / name).unlink()
        (folder / "evs" / name).write_text(f"../{name}")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, folder)
    git = ("git", "-c", "user.name=evs", "-c", "user.email=evs@example.com")
    for words in (("init",), ("add", "."), ("commit", "-m", "Add the source")):
        call(*git, *words, cwd=folder, env=os.environ | {"GIT_CONFIG_GLOBAL": os.devnull})
    return f"git+{folder.as_uri()}"


@pytest.fixture(scope="module", params=["wheel", "sdist", "git"])
def installed(request, tmp_path_factory):
    """A folder into which pip has installed evs. The libraries are those of this Python."""
    folder, site = tmp_path_factory.mktemp("package"), tmp_path_factory.mktemp("site")
    if request.param == "git":
        package = commit_without_links(folder)
    else:
        package = build(CHECKOUT, request.param, folder)
    offline = ("--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--no-compile")
    call(sys.executable, "-m", "pip", "install", *offline, "--target", site, package)
    return site


@pytest.fixture
def outside(installed, tmp_path):
    """Runs a command in an empty folder, where `import evs` finds the installed package."""
    environ = os.environ | {"PYTHONPATH": str(installed)}
    return lambda *words: call(*words, cwd=tmp_path, env=environ)


def test_the_package_holds_every_source_file_and_nothing_else(installed, outside):
    paths = (path for path in installed.rglob("*") if "__pycache__" not in path.parts)
    names = {path.relative_to(installed).as_posix() for path in paths if path.is_file()}
    linked = {f"evs/{name}" for folder in LINKED for name in source_files(folder)}
    assert {n for n in names if ".dist-info/" not in n} == {
        "bin/evs",
        *source_files("evs"),
        *linked,
    }
    found = outside(sys.executable, "-c", "import evs; print(evs.__file__)")
    assert found == str(installed / "evs" / "__init__.py")


@pytest.mark.parametrize("path", [fixture_log("claude-code"), corpus_files("pi")[0]])
def test_the_command_replays_and_audits_a_log(installed, outside, run, path):
    """The checkout's answers come second, so the installed command creates the store."""
    for words in (("replay", path, "--call", 3), ("audit", path)):
        assert json.loads(outside(installed / "bin" / "evs", *words, "--json")) == run.json(*words)


@pytest.mark.parametrize("installed", ["wheel"], indirect=True)
def test_the_sample_is_audited_and_exported(outside, tmp_path):
    sample = outside(sys.executable, "-m", "evs.agents.sample", "logs")
    assert "Never push to main." in outside(sys.executable, "-m", "evs", "audit", sample)
    outside(sys.executable, "-m", "evs", "export", "out")
    query = (
        f"SELECT count(*) FROM '{tmp_path}/out/reductions/**/*.parquet' WHERE kind = 'compaction'"
    )
    assert duckdb.sql(query).fetchall() == [(2,)]
