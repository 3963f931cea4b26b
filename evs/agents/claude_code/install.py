"""Installing the plugin. It is a folder that Claude Code loads by itself, so no setting changes."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import metadata, resources
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from evs._files import data_folder, hash_content
from evs.agents.install import (
    HealthCheck,
    InstalledFile,
    InstallOptions,
    install_file,
    query_version,
    refuse_edited,
)
from evs.errors import InstallRefused

TESTED_VERSION = "2.1.358"
HOOK_WAIT_S = 30
NEXT_STEPS = "Start Claude Code again to load the plugin. `evs doctor` checks it."

_MARK = "installed.sh"
_MANIFEST = ".claude-plugin/plugin.json"
_MODULE, _SERVERS = "hooks/register.js", ".mcp.json"
_FILES = (_MANIFEST, "hooks/hooks.json", _MODULE, _SERVERS, "run.sh", ".gitignore", _MARK)
_MADE = ".made"
"""How many of the folders above the plugin were made for it."""
_CHECKSUMS = ".checksums"
"""Those of the installed files, by which an edit is told."""
_FIRST_RELEASE = (
    "06b9525c97956399", "25274237926ebf84", "2f48cf1482b15a23", "71bf1d912830c961",
    "7a14228e5882c062", "bbd4b1feadf7bf68", "dfc84147fdeaa709",
)  # fmt: skip
"""0.1.0 kept no checksums. These begin those of its files, but for the one with the options."""
_WORD = r"(?:[\w@%+=:,./-]|'[^']*'|\"'\")+"
_OPTIONS = re.compile(
    rf"# Written by `evs install claude-code`\.\npython=(?P<python>{_WORD})\ndata={_WORD}\n"
    rf"(?:export EVS_STORE={_WORD}\n)?(?:export EVS_BOOT=1\n)?"
)


def install(options: InstallOptions) -> list[InstalledFile]:
    folder = _plugin_folder(options.project)
    if folder.exists() and not _is_plugin(folder) and any(folder.iterdir()):
        raise InstallRefused(f"{folder} is not evs's plugin. Move it away, then install again.")
    for path in _list_settings_files(options.project):
        _read_settings(path)
    made = sum(not parent.exists() for parent in folder.parents)
    files = _build_plugin_files(options)
    present = _check_unedited(folder)
    folder.mkdir(0o700, parents=True, exist_ok=True)
    # The old files' too, in case this is cut short.
    checksums = present | {hash_content(text.encode()) for text in files.values()}
    install_file(folder / _CHECKSUMS, "\n".join(sorted(checksums)).encode())
    # The manifest comes last, so that a running Claude Code never loads half a plugin.
    changes = [
        # A store's URL may hold a password.
        install_file(folder / name, files[name].encode(), private=name == _MARK)
        for name in reversed(_FILES)
        if name in files
    ]
    if made:
        install_file(folder / _MADE, str(made).encode())
    return changes + _remove(folder, [name for name in _FILES if name not in files])


def uninstall(project: Path | None) -> list[InstalledFile]:
    """Remove what was installed. Other files in the plugin's folder stay."""
    folder = _plugin_folder(project)
    if not _is_plugin(folder):
        return []
    _check_unedited(folder)
    made = 0
    with suppress(OSError, ValueError):
        made = int((folder / _MADE).read_bytes())
    (folder / _MADE).unlink(missing_ok=True)
    changes = _remove(folder, _FILES)
    (folder / _CHECKSUMS).unlink(missing_ok=True)
    for empty in (folder / "hooks", folder / ".claude-plugin", folder, *folder.parents[:made]):
        with suppress(OSError):
            empty.rmdir()
    return changes


def check(project: Path) -> list[HealthCheck]:
    folders = dict.fromkeys([_plugin_folder(None), _plugin_folder(project)])
    installed = [folder for folder in folders if (folder / _MARK).exists()]
    if not installed:
        return [HealthCheck("plugin", "absent", "Not installed. Run `evs install claude-code`.")]
    checks = [_check_program(project), *_check_settings(project)]
    for folder in installed:
        if _is_current(folder):
            checks += [_check_hooks(folder, project), *_check_features(folder, project)]
        else:
            checks.append(_describe_outdated(folder))
    return checks


# The plugin's files


def _plugin_folder(project: Path | None) -> Path:
    return _config_folder(project) / "skills" / "evs"


def _is_plugin(folder: Path) -> bool:
    return (folder / _MARK).exists() or (folder / _CHECKSUMS).exists()


def _check_unedited(folder: Path) -> set[str]:
    """Return the checksums of the files that are there, unless the user has edited one."""
    paths = (folder / name for name in _FILES)
    found = {path: hash_content(path.read_bytes()) for path in paths if path.is_file()}
    listed = folder / _CHECKSUMS
    for path, checksum in found.items():
        if listed.exists():
            is_ours = checksum.encode() in listed.read_bytes()
        elif path.name == _MARK:
            is_ours = _match_options(folder) is not None
        else:
            is_ours = checksum.startswith(_FIRST_RELEASE)
        if not is_ours:
            refuse_edited(path)
    return set(found.values())


def _match_options(folder: Path) -> re.Match[str] | None:
    return _OPTIONS.fullmatch((folder / _MARK).read_text("utf-8-sig", "replace"))


def _config_folder(project: Path | None) -> Path:
    if project:
        return project / ".claude"
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")


def _build_plugin_files(options: InstallOptions) -> dict[str, str]:
    about = "Keeps your rules and open frames through compactions, and records the session."
    manifest = {"name": "evs", "version": metadata.version("evs"), "description": about}
    variables = {"EVS_STORE": options.store, "EVS_BOOT": "1" if options.boot else None}
    lines = [
        "# Written by `evs install claude-code`.",
        f"python={shlex.quote(sys.executable)}",
        f"data={shlex.quote(str(data_folder() / 'claude-code'))}",
        *(f"export {name}={shlex.quote(value)}" for name, value in variables.items() if value),
    ]
    files = {
        _MANIFEST: _dump_json(manifest | {"author": {"name": "evs"}}),
        _MARK: "\n".join(lines) + "\n",
        "run.sh": _read_shipped("run.sh"),
        ".gitignore": "# These files name paths on this machine.\n*\n",
    }
    hooks: dict[str, Any] = {
        "hooks": {
            "SessionStart": _make_hook("start"),
            "PreToolUse": _make_hook("tool", matcher="mcp__plugin_evs_evs__.*"),
            "PreCompact": _make_hook("compact"),
            "SubagentStop": _make_hook("summarised"),
            "Stop": _make_hook("import"),
            "SessionEnd": _make_hook("import"),
        }
    }
    if find_spec("mcp"):
        server = {"command": "sh", "args": ["${CLAUDE_PLUGIN_ROOT}/run.sh", "mcp"]}
        files[_SERVERS] = _dump_json({"mcpServers": {"evs": server | {"alwaysLoad": True}}})
        if options.fold and not _is_older(query_version("claude")):
            files[_MODULE] = _read_shipped("register.js")
            hooks["modules"] = ["./register.js"]
    return files | {"hooks/hooks.json": _dump_json(hooks)}


def _read_shipped(name: str) -> str:
    return (resources.files("evs.agents.claude_code") / "plugin" / name).read_text("utf-8")


def _make_hook(step: str, **fields: str) -> list[dict[str, Any]]:
    # A shell that cannot open its script exits with 2, which would block the agent.
    command = f'sh "${{CLAUDE_PLUGIN_ROOT}}/run.sh" {step} || exit 1'
    return [fields | {"hooks": [{"type": "command", "command": command, "timeout": HOOK_WAIT_S}]}]


def _dump_json(value: object) -> str:
    return json.dumps(value, indent=2) + "\n"


def _remove(folder: Path, names: Iterable[str]) -> list[InstalledFile]:
    present = [folder / name for name in names if (folder / name).exists()]
    for path in present:
        path.unlink()
    return [InstalledFile(path, "removed") for path in present]


def _is_older(version: str | None) -> bool:
    def numbers(text: str) -> list[int]:
        return [int(part) for part in re.findall(r"\d+", text)]

    return version is not None and numbers(version) < numbers(TESTED_VERSION)


# The user's settings, which are only ever read


def _list_settings_files(project: Path | None) -> list[Path]:
    """From the weakest to the strongest."""
    own = [_config_folder(project) / f"settings{kind}.json" for kind in ("", ".local")]
    return [_config_folder(None) / "settings.json", *(own if project else [])]


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        settings = json.loads(data) if data.removeprefix(b"\xef\xbb\xbf").strip() else {}
    except FileNotFoundError:
        return {}
    except (ValueError, RecursionError) as error:
        raise InstallRefused(
            f"{path} is not valid JSON ({error}). Fix it, then try again."
        ) from None
    if not isinstance(settings, dict):
        raise InstallRefused(f"{path} is not a JSON object. Fix it, then try again.")
    return settings


# Checks


def _check_settings(project: Path) -> Iterator[HealthCheck]:
    switched_off = None
    for path in _list_settings_files(project):
        try:
            settings = _read_settings(path)
        except InstallRefused as error:
            yield HealthCheck("settings", "failed", str(error))
            continue
        if "disableAllHooks" in settings:
            switched_off = path if settings["disableAllHooks"] else None
    if switched_off:
        yield HealthCheck("settings", "failed", f"Remove disableAllHooks from {switched_off}.")


def _check_program(project: Path) -> HealthCheck:
    version = query_version("claude")
    if version is None:
        return HealthCheck(
            "program", "warning", "`claude` is not on the PATH, so it was not asked."
        )
    try:
        command = [shutil.which("claude") or "claude", "plugin", "list", "--json"]
        listed = json.loads(_run(command, b"", project, dict(os.environ)).stdout)
        ours = [plugin for plugin in listed if plugin["id"] == "evs@skills-dir"]
    except (OSError, subprocess.SubprocessError, ValueError, LookupError, TypeError):
        ours = []
    if any(plugin.get("enabled") for plugin in ours):
        return HealthCheck("program", "ok", f"Claude Code {version} loads the plugin.")
    if ours:
        way_out = "Run `claude plugin enable evs@skills-dir`."
    elif _is_older(version):
        way_out = f"Update it to {TESTED_VERSION} or later."
    else:
        way_out = "Start it in this folder and trust the folder; `claude plugin list` says more."
    return HealthCheck(
        "program", "failed", f"Claude Code {version} does not load the plugin. {way_out}"
    )


def _is_current(folder: Path) -> bool:
    """A project's files may have come with the project, so only this evs's own scripts are run."""
    options, script = _match_options(folder), folder / "run.sh"
    return (
        options is not None
        and options["python"] == shlex.quote(sys.executable)
        and script.is_file()
        and hash_content(script.read_bytes()) == hash_content(_read_shipped("run.sh").encode())
    )


def _describe_outdated(folder: Path) -> HealthCheck:
    again = "Run `evs install claude-code` again."
    options = _match_options(folder)
    if options and not os.path.exists(python := shlex.split(options["python"])[0]):
        return HealthCheck("hooks", "failed", f"They run {python}, which is missing. {again}")
    detail = f"{folder} is from another evs, or edited, so it was not run. {again}"
    return HealthCheck("hooks", "warning", detail)


def _check_hooks(folder: Path, project: Path) -> HealthCheck:
    """Run the hook that starts a session, as Claude Code would."""
    payload = json.dumps({"session_id": "doctor", "cwd": str(project), "source": "startup"})
    with TemporaryDirectory() as state:
        environ = {**os.environ, "EVS_HOOK_STATE": state}
        try:
            done = _run(["sh", str(folder / "run.sh"), "start"], payload.encode(), project, environ)
            failed = Path(state, "doctor.failed")
            said = failed.read_bytes() if failed.exists() else done.stderr
            problem = said.decode(errors="replace").strip() if done.returncode else None
        except (OSError, subprocess.SubprocessError) as error:
            problem = str(error)
    if problem is None:
        return HealthCheck("hooks", "ok", f"They run, from {folder}.")
    return HealthCheck("hooks", "failed", problem)


def _check_features(folder: Path, project: Path) -> Iterator[HealthCheck]:
    if (folder / _SERVERS).exists():
        yield _check_server(folder, project)
    else:
        way_out = "Install evs with its `mcp` extra, then run `evs install claude-code`."
        yield HealthCheck("tools", "warning", f"The model has none of evs's tools. {way_out}")
    if (folder / _MODULE).exists():
        yield HealthCheck("folding", "ok", "A popped frame leaves the context when its turn ends.")
    else:
        yield HealthCheck(
            "folding", "absent", "Popped frames stay in the context until a compaction."
        )


def _check_server(folder: Path, project: Path) -> HealthCheck:
    client = {"name": "doctor", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    asked = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello})
    try:
        command = ["sh", str(folder / "run.sh"), "mcp"]
        done = _run(command, f"{asked}\n".encode(), project, dict(os.environ))
    except (OSError, subprocess.SubprocessError) as error:
        return HealthCheck("tools", "failed", str(error))
    if b'"serverInfo"' in done.stdout:
        return HealthCheck("tools", "ok", "The model has search, recall, pins and frames.")
    said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return HealthCheck("tools", "failed", f"`evs mcp` does not answer. {said}")


def _run(
    command: list[str], given: bytes, folder: Path, environ: dict[str, str]
) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(
        command, input=given, cwd=folder, env=environ, capture_output=True, timeout=HOOK_WAIT_S
    )
