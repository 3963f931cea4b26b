"""Checking the store and every agent's plugin."""

import sys
from importlib import metadata
from pathlib import Path

from evs.agents.install import AGENTS, HealthCheck, get_installer
from evs.errors import EvsError
from evs.eventstore.location import Location, file_of, resolve
from evs.eventstore.log import Log

LOCK_WAIT_S = 3


def run_checks(store: Location, project: Path) -> dict[str, list[HealthCheck]]:
    """The checks of evs itself, then those of each agent. One that breaks stops no other."""
    version = HealthCheck("version", "ok", f"{metadata.version('evs')}, in {sys.executable}")
    found = {"evs": [version, _check_store(store)]}
    for agent in AGENTS:
        try:
            found[agent] = get_installer(agent).check(project)
        except (EvsError, OSError) as error:
            found[agent] = [HealthCheck("plugin", "failed", str(error))]
    return found


def _check_store(store: Location) -> HealthCheck:
    try:
        file = file_of(resolve(store))
        if file and not file.exists():
            return HealthCheck("store", "absent", f"{file} will be made when it is first needed.")
        with Log(store, lock_wait_s=LOCK_WAIT_S) as log, log.locked("doctor"):
            count = len(log.sessions())
            sessions = f"{count:,} session{'' if count == 1 else 's'}"
            return HealthCheck(
                "store", "ok", f"{log.database.name} is writable, and holds {sessions}."
            )
    except (EvsError, OSError) as error:
        return HealthCheck("store", "failed", str(error))
