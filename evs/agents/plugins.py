"""The agents that evs has a plugin for: their installers and their health checks."""

import sys
from pathlib import Path

from evs.agents.install import HealthCheck, Installer
from evs.errors import EvsError

AGENTS = ("claude-code", "opencode")
LOCK_WAIT_S = 3


def get_installer(agent: str) -> Installer:
    """Return the installer for one of `AGENTS`."""
    from evs.agents.claude_code import install as claude_code
    from evs.agents.opencode import install as opencode

    installers: dict[str, Installer] = {"claude-code": claude_code, "opencode": opencode}
    return installers[agent]


def run_checks(store: str | None, project: Path) -> dict[str, list[HealthCheck]]:
    """The checks of evs itself, then those of each agent. One that breaks stops no other."""
    from importlib import metadata

    version = HealthCheck("version", "ok", f"{metadata.version('evs')}, in {sys.executable}")
    found = {"evs": [version, _check_store(store)]}
    for agent in AGENTS:
        try:
            found[agent] = get_installer(agent).check(project)
        except (EvsError, OSError) as error:
            found[agent] = [HealthCheck("plugin", "failed", str(error))]
    return found


def _check_store(store: str | None) -> HealthCheck:
    from evs.eventstore.location import file_of, resolve
    from evs.eventstore.log import Log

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
