"""The CPU time and memory of a command's own work, without those of starting Python."""

import gc
import os
import pkgutil
import resource
import sys
from multiprocessing import get_context

import evs
from evs.cli.main import cli

_LIBRARIES = ["duckdb", "pyarrow.parquet", "pyarrow.compute", "rich.table", "genai_prices"]
_UNUSED = ("__main__", "migrations.env", "frameworks", "mcp.server", "proxy")


def measure(folder, words):
    """Run a command in a process that has everything imported. Return its seconds and bytes."""
    context = get_context("forkserver")
    modules = (module.name for module in pkgutil.walk_packages(evs.__path__, "evs."))
    used = [name for name in modules if not any(part in name for part in _UNUSED)]
    context.set_forkserver_preload([__name__, *_LIBRARIES, *used])
    answer, sender = context.Pipe(duplex=False)
    process = context.Process(target=_run, args=(folder, words, dict(os.environ), sender))
    process.start()
    sender.close()
    process.join()
    assert process.exitcode == 0, f"evs {' '.join(words)} failed"
    return answer.recv()


def _run(folder, words, environment, sender):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    gc.freeze()
    before = _usage()
    try:
        cli(words)
    except SystemExit as ending:
        if ending.code:
            raise
    sender.send([after - start for start, after in zip(before, _usage(), strict=True)])


def _usage():
    own, children = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    seconds = own.ru_utime + own.ru_stime + children.ru_utime + children.ru_stime
    return seconds, own.ru_maxrss << 10 * (sys.platform != "darwin")
