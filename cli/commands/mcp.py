"""`evs mcp`."""

import os
from pathlib import Path

import click

from evs.cli.options import get_store_location, store_option


@click.command()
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
@store_option
def mcp(project: Path | None, all_projects: bool, session: str | None) -> None:
    """Serve search, recall, why, pins and frames over MCP, on standard input and output.

    The client sees the sessions of this project alone, unless you say otherwise.

    \b
    Example, as the command in a client's settings:
      evs mcp --project ~/code/shop
    """
    from importlib.util import find_spec

    if find_spec("mcp") is None:
        raise click.ClickException(
            "The MCP server needs the SDK. Install evs with its `mcp` extra."
        )
    from evs.agents.mcp.server import ProjectServer

    session = session or os.environ.get("CLAUDE_CODE_SESSION_ID")
    ProjectServer(get_store_location(), project, all_projects=all_projects, session=session).run()
