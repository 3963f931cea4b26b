"""Running the revisions on a connection."""

import os
import threading
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from evs.migrations import triggers

REVISION_FOLDERS = [Path(__file__).with_name("versions")]

# Alembic keeps the running migration in module globals.
_one_at_a_time = threading.Lock()


def _config() -> Config:
    config = Config()
    config.set_main_option("script_location", "evs.migrations:")
    config.set_main_option("path_separator", "newline")
    folders = "\n".join(map(os.fspath, REVISION_FOLDERS))
    config.set_main_option("version_locations", folders.replace("%", "%%"))
    return config


def known_revisions() -> set[str]:
    return {script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions()}


def upgrade(connection: Connection) -> None:
    """Bring the schema to the newest revision, inside the caller's transaction."""
    config = _config()
    config.attributes["connection"] = connection
    with _one_at_a_time:
        command.upgrade(config, "head")
    triggers.install(connection)
