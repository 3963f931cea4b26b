"""Only the log writes the cache, and `verify` and `rebuild` know every projection that uses it."""

import ast
from pathlib import Path

import evs.projections
from evs.eventstore.log import Log
from evs.runtime.maintenance.verification import rebuild
from tests.support.stores import said

WRITES = {"append", "append_at", "start", "project_stream", "locked", "database"}


def list_log_uses():
    """Return the module and the attribute of each `log.x` in the projections."""
    folder = Path(evs.projections.__file__).parent
    return {
        (".".join(("evs.projections", *path.relative_to(folder).with_suffix("").parts)), node.attr)
        for path in folder.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Attribute) and ast.unparse(node.value).endswith("log")
    }


def test_projections_only_read_the_log():
    used = {name for _, name in list_log_uses()}
    assert "read" in used and not used & WRITES


def test_rebuild_runs_every_cached_projection(log, monkeypatch):
    ran, derive = set(), Log.derive

    def record(self, name, kind, streams, compute, *rest):
        ran.add(compute.__module__)
        return derive(self, name, kind, streams, compute, *rest)

    monkeypatch.setattr(Log, "derive", record)
    log.start("s", [said("Hello")])
    rebuild(log)
    assert ran == {module for module, name in list_log_uses() if name == "derive"}
