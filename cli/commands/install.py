"""`evs install`, `evs uninstall` and `evs doctor`."""

import os
from pathlib import Path

import click

from evs.agents.install import InstalledFile, InstallOptions
from evs.agents.plugins import AGENTS, get_installer, run_checks
from evs.cli import output
from evs.cli.options import get_store_location, json_option, store_option

_SIGNS = {
    "ok": ("✓", "green"),
    "absent": ("-", None),
    "warning": ("!", "yellow"),
    "failed": ("✗", "red"),
}

agent_argument = click.argument("agent", type=click.Choice(list(AGENTS)))
project_option = click.option(
    "--project", is_flag=True, help="For the project in this folder, not for all of yours."
)


@click.command()
@agent_argument
@project_option
@click.option("--boot", is_flag=True, help="Load the project's `evs boot` text in new sessions.")
@click.option("--no-fold", is_flag=True, help="Leave popped frames in the agent's context.")
@store_option
def install(agent: str, project: bool, boot: bool, no_fold: bool) -> None:
    """Set evs up in an agent. Your settings stay, and running it again is safe.

    The plugin keeps to the store that --store or EVS_STORE names now.

    \b
    Example:
      evs install claude-code
      evs install opencode --project --boot
    """
    from evs.eventstore.location import file_of, resolve

    store = get_store_location() or os.environ.get("EVS_STORE")
    store = store and str(file_of(resolve(store)) or store)
    setup = get_installer(agent)
    changes = setup.install(
        InstallOptions(Path.cwd() if project else None, store, boot, not no_fold)
    )
    _show(changes)
    if all(change.action == "unchanged" for change in changes):
        output.remark(f"evs is already installed in {agent}.")
    else:
        output.remark(getattr(setup, "NEXT_STEPS", f"Start {agent} again to load the plugin."))


@click.command()
@agent_argument
@project_option
@store_option
def uninstall(agent: str, project: bool) -> None:
    """Remove evs from an agent. The store and its sessions stay.

    \b
    Example:
      evs uninstall claude-code
    """
    changes = get_installer(agent).uninstall(Path.cwd() if project else None)
    _show(changes)
    if all(change.action == "unchanged" for change in changes):
        where, other = ("this project", "without") if project else ("the user", "with")
        output.remark(f"evs is not installed in {agent} for {where}. Try {other} --project.")


@click.command()
@json_option
@store_option
def doctor(as_json: bool) -> None:
    """Say what is installed, and whether it works. Exits with 1 if something does not.

    \b
    Example:
      evs doctor
    """
    found = run_checks(get_store_location(), Path.cwd())
    if as_json:
        output.show_json(found)
    else:
        lines = []
        for part, checks in found.items():
            lines.append(output.bold(part))
            width = max(len(check.name) for check in checks)
            for check in checks:
                sign, colour = _SIGNS[check.state]
                name, detail = f"{check.name:<{width}} ", output.one_line(check.detail)
                lines.append(f"  {click.style(sign, fg=colour)} {name} {detail}")
        output.show(lines)
    if any(check.state == "failed" for checks in found.values() for check in checks):
        raise SystemExit(1)


def _show(changes: list[InstalledFile]) -> None:
    done = [change for change in changes if change.action != "unchanged"]
    output.show(f"{change.action:<8}{output.sanitise(str(change.path))}" for change in done)
