"""`evs run`."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

import click

from evs.cli import options, output
from evs.cli.options import StoreCommand, TokenCount

if TYPE_CHECKING:
    from evs.agents.proxy.server import Mode


@click.command(cls=StoreCommand, context_settings={"allow_interspersed_args": False})
@click.option("--session", "-s", metavar="NAME", help="The session's id. By default, a new one.")
@click.option("--replay", metavar="SESSION", help="Answer from this recording, with no model.")
@click.option(
    "--budget",
    type=TokenCount(),
    metavar="TOKENS",
    help="Keep the main thread's requests within this, such as 30k.",
)
@click.option("--frames", is_flag=True, help="Give the model the frame tools and recall.")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@click.pass_context
def run(
    ctx: click.Context,
    session: str | None,
    replay: str | None,
    budget: int | None,
    frames: bool,
    command: tuple[str, ...],
) -> None:
    """Run an agent behind a loopback proxy that records its model calls.

    COMMAND is claude, codex, opencode, pi, or any program that honours ANTHROPIC_BASE_URL or
    OPENAI_BASE_URL. Its requests go on unchanged to the base URL that it already had, and evs
    exits with its status.

    With --replay, no provider is called, and the run fails where the command departs from the
    recording. The agent's tools really run again. With --budget or --frames, the agent keeps its
    own history, and the provider is sent the active context.

    \b
    Example:
      evs run -- claude
      evs run --session nightly -- python agent.py
      evs run --replay nightly -- python agent.py
      evs run --budget 60k --frames -- claude
    """
    if replay is not None and (session or budget or frames):
        raise click.UsageError(
            "--replay writes nothing, so it takes no --session, --budget or --frames."
        )
    if not (find_spec("aiohttp") and find_spec("brotli")):
        raise click.ClickException(
            "The proxy needs aiohttp and Brotli. Install evs with its `run` extra."
        )
    from evs.agents.proxy.launch import run_command

    mode = _choose_mode(session, replay, budget, frames)
    status, report = run_command(command, mode, output.remark, strict=replay is not None)
    for warning in report.warnings:
        first, *details = warning.split("\n")
        output.warn(first)
        for line in details:
            click.echo(output.sanitise(line), err=True)
    for line in report.summary.splitlines():
        output.remark(line)
    ctx.exit(status)


def _choose_mode(
    session: str | None, replay: str | None, budget: int | None, frames: bool
) -> "Mode":
    from evs.agents.proxy.record import RecordMode, check_name, name_run

    if replay is not None:
        from evs.agents.proxy.replay import ReplayMode

        return ReplayMode(options.open_history(replay))
    if session is not None:
        check_name(options.get_store_location(), session)
    if budget or frames:
        from evs.agents.proxy.manage import ManageMode

        return ManageMode(options.open_log(), session or name_run(), budget=budget, frames=frames)
    return RecordMode(options.get_store_location(), session or name_run())
