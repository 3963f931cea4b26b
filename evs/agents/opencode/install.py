"""Installing the plugin. It is one file that OpenCode finds by itself, so no setting changes."""

import json
import os
import re
import subprocess
from pathlib import Path
from typing import Any

from evs._files import add_checksum, hash_content, verify_checksum
from evs.agents.install import (
    HealthCheck,
    InstalledFile,
    InstallOptions,
    build_python_command,
    install_file,
    query_version,
    refuse_edited,
)
from evs.agents.opencode import tools
from evs.errors import InstallRefused
from evs.eventstore import location

TESTED_VERSION = "1.19.5"
START_WAIT_S = 30
NEXT_STEPS = "Restart OpenCode. Then `evs tree` and `evs replay` show its sessions as they run."

_MODULE = "evs.agents.opencode.sidecar"
_SOURCE = Path(__file__).with_name("plugin.js")
_SETTINGS = re.compile(r"^const SETTINGS = (.*?)\r?$", re.MULTILINE)
_MARK = b"Written by `evs install opencode`"
_OPTIONS = re.compile(rb'"command": \["(?:[^"\\]|\\.)*"|, "--boot"|"EVS_STORE": "(?:[^"\\]|\\.)*"')
_FIRST_RELEASE = ("fb55192603c11647", "36a011a233ae5c95")
"""0.1.0 wrote no checksum. These begin those of its two files, less the `_OPTIONS`."""


def plugin_path(project: Path | None) -> Path:
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "opencode")
    return (project / ".opencode" if project else config) / "plugins" / "evs.js"


def install(options: InstallOptions) -> list[InstalledFile]:
    path = plugin_path(options.project)
    _check_ours(path)
    if options.store:
        url = location.resolve(options.store)
        if url.password or any(name in url.query for name in location.PASSWORD_OPTIONS):
            raise InstallRefused(
                f"The store's password would be written to {path}. "
                "Install without --store and EVS_STORE, then set EVS_STORE for OpenCode."
            )
    flags = ["--boot"] * options.boot + ["--no-fold"] * (not options.fold)
    settings = {
        "command": [*build_python_command(_MODULE), *flags],
        "env": {"EVS_STORE": options.store} if options.store else {},
    }
    return [install_file(path, _plugin(settings).encode())]


def uninstall(project: Path | None) -> list[InstalledFile]:
    path = plugin_path(project)
    if not path.exists():
        return []
    _check_ours(path)
    path.unlink()
    return [InstalledFile(path, "removed")]


def check(project: Path) -> list[HealthCheck]:
    places = {"user": plugin_path(None), "project": plugin_path(project)}
    checks = [
        _check_plugin(f"plugin ({scope})", path) for scope, path in places.items() if path.exists()
    ]
    if not checks:
        return [HealthCheck("plugin", "absent", "Not installed. Run `evs install opencode`.")]
    return [*checks, _check_program()]


def _plugin(settings: dict[str, Any]) -> str:
    """The tools are written into the file, so that loading it starts no process."""
    offered = tools.describe_tools(frames="--no-fold" not in settings["command"])
    line = f"const SETTINGS = {json.dumps(settings | {'tools': offered})}"
    source = _SETTINGS.sub(lambda _: line, _SOURCE.read_text("utf-8"))
    return add_checksum(source.encode(), "// {}").decode()


def _check_ours(path: Path) -> None:
    if not path.exists() or verify_checksum(path):
        return
    if _MARK not in (data := path.read_bytes()):
        raise InstallRefused(f"{path} was not written by evs. Rename it, then try again.")
    if not hash_content(_OPTIONS.sub(b"", data)).startswith(_FIRST_RELEASE):
        refuse_edited(path)


def _check_plugin(name: str, path: Path) -> HealthCheck:
    again = "Run `evs install opencode` again."
    try:
        text = path.read_text("utf-8-sig")
        settings = json.loads(_SETTINGS.findall(text)[0])
        command, env, current = settings["command"], settings["env"], _plugin(settings)
        program = command[0]
    except (OSError, ValueError, LookupError, TypeError):
        return HealthCheck(name, "failed", f"{path} is damaged. {again}")
    # A project's file may have come with the project, so what it names is not run.
    if command[: len(build_python_command(_MODULE))] != build_python_command(_MODULE):
        if not os.path.exists(str(program)):
            return HealthCheck(name, "failed", f"{path} runs {program}, which is missing. {again}")
        return HealthCheck(name, "warning", f"{path} runs another evs, with {program}. {again}")
    if problem := _start_problem(command, env.get("EVS_STORE")):
        return HealthCheck(name, "failed", f"Its process does not start: {problem}")
    if text != current:
        return HealthCheck(name, "warning", f"{path} is from another release, or edited. {again}")
    return HealthCheck(name, "ok", str(path))


def _start_problem(command: list[str], store: str | None) -> str | None:
    """With nothing on its input, the process opens the store and ends."""
    env = os.environ | ({"EVS_STORE": store} if store else {})
    try:
        done = subprocess.run(
            command, env=env, input=b"", capture_output=True, timeout=START_WAIT_S, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return (said or f"status {done.returncode}") if done.returncode else None


def _check_program() -> HealthCheck:
    version = query_version("opencode")
    if version is None:
        return HealthCheck("program", "warning", "`opencode` is not on the PATH. Install OpenCode.")
    if version != TESTED_VERSION:
        detail = (
            f"OpenCode {version}. The plugin uses experimental hooks, tested on {TESTED_VERSION}."
        )
        return HealthCheck("program", "warning", detail)
    return HealthCheck("program", "ok", f"OpenCode {version}")
