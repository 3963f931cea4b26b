"""`evs run`."""

from importlib.util import find_spec

import click

from evs.cli import output
from evs.cli.options import StoreCommand


@click.command(cls=StoreCommand, context_settings={"allow_interspersed_args": False})
@click.option("--session", "-s", metavar="NAME", help="The session's id. By default, a new one.")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@click.pass_context
def run(ctx: click.Context, session: str | None, command: tuple[str, ...]) -> None:
    """Run an agent behind a loopback proxy that records its model calls.

    COMMAND is claude, codex, opencode, pi, or any program that honours ANTHROPIC_BASE_URL or
    OPENAI_BASE_URL. Its requests go on unchanged to the base URL that it already had, and evs
    exits with its status.

    \b
    Example:
      evs run -- claude
      evs run --session nightly -- python agent.py
    """
    if not (find_spec("aiohttp") and find_spec("brotli")):
        raise click.ClickException(
            "The proxy needs aiohttp and Brotli. Install evs with its `run` extra."
        )
    from evs.agents.proxy.launch import run_command
    from evs.agents.proxy.record import RecordMode, name_run

    mode = RecordMode(ctx.meta.get("store"), session or name_run())
    status, report = run_command(command, mode, output.remark)
    for warning in report.warnings:
        output.warn(warning)
    if report.summary:
        output.remark(report.summary)
    ctx.exit(status)
