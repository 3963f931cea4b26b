"""Setting up agents and shells: `evs install`, `uninstall`, `doctor`, `mcp` and `completion`."""

import os
from importlib.util import find_spec
from pathlib import Path

import click

from evs.agents.install import InstalledFile, InstallOptions
from evs.agents.plugins import AGENTS, get_installer, run_checks
from evs.cli import output
from evs.cli.options import (
    command,
    get_store_location,
)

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


@command
@agent_argument
@project_option
@click.option("--boot", is_flag=True, help="Load the project's `evs boot` text in new sessions.")
@click.option("--no-fold", is_flag=True, help="Leave popped frames in the agent's context.")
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


@command
@agent_argument
@project_option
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


@command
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


@command
@click.option(
    "--project",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Serve the sessions in and below this folder. By default, the current project's.",
)
@click.option("--all-projects", is_flag=True, help="Let the client read every project's sessions.")
@click.option(
    "--session",
    "-s",
    envvar="EVS_SESSION",
    metavar="ID",
    help="The session that calls mean by default. Also EVS_SESSION.",
)
def mcp(project: Path | None, all_projects: bool, session: str | None) -> None:
    """Serve search, recall, why, pins and frames over MCP, on standard input and output.

    The client sees the sessions of this project alone, unless you say otherwise.

    \b
    Example, as the command in a client's settings:
      evs mcp --project ~/code/shop
    """
    if find_spec("mcp") is None:
        raise click.ClickException(
            "The MCP server needs the SDK. Install evs with its `mcp` extra."
        )
    from evs.agents.mcp.server import ProjectServer

    session = session or os.environ.get("CLAUDE_CODE_SESSION_ID")
    ProjectServer(get_store_location(), project, all_projects=all_projects, session=session).run()


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands, options and session ids.

    \b
    Example, in ~/.bashrc:
      eval "$(evs completion bash)"
    """
    from click.shell_completion import get_completion_class

    script = get_completion_class(shell)
    assert script is not None
    click.echo(script(ctx.find_root().command, {}, "evs", "_EVS_COMPLETE").source())
