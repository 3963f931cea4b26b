"""The `evs` command. It imports a subcommand's module only when that subcommand runs."""

import gc
import sys
from importlib import import_module
from typing import Any

import click

from evs._text import restart_in_utf8
from evs.cli.streams import prepare_streams
from evs.errors import EvsError

# For each heading of `evs --help`: a command, where it is in `evs.cli.commands`, and its summary.
COMMANDS: dict[str, dict[str, tuple[str, str]]] = {
    "Start here": {
        "replay": ("replay:replay", "Show what the model saw, now or at any call."),
        "audit": ("audit:audit", "Show what got compacted, and which of your rules went with it."),
        "why": ("search:why", "Say when a term entered the context, and what removed it."),
        "remind": ("remind:remind", "Write a note that gives the agent back what it lost."),
        "serve": ("serve:serve", "Browse sessions in a web viewer."),
    },
    "Read sessions": {
        "sessions": ("sessions:sessions", "List the sessions in the store."),
        "status": ("sessions:status", "Show the stack, the live summary and the pressure."),
        "tree": ("sessions:tree", "Show a session's frames."),
        "search": ("search:search", "Find text, also where it has left the context."),
        "log": ("events:log", "List a session's events."),
        "show": ("events:show", "Show one event, whole."),
    },
    "Bring logs in and out": {
        "run": ("run:run", "Run an agent behind a proxy that records its model calls."),
        "import": ("importing:import_", "Import agents' logs."),
        "source": ("importing:source", "Write a session's original files back."),
        "dump": ("importing:dump", "Write a session as portable JSON Lines."),
    },
    "Analyse": {
        "stats": ("analysis:stats", "Sum up pressure, compactions, cache misses and cost."),
        "export": ("analysis:export", "Write a Parquet dataset."),
        "sql": ("analysis:sql", "Query the store or a dataset with DuckDB."),
        "simulate": ("simulate:simulate", "Replay sessions under other context policies."),
        "lint": ("analysis:lint", "Name what a provider would refuse in a request."),
    },
    "Drive frames": {
        "append": ("frames:append", "Add messages to a session."),
        "push": ("frames:push", "Open a frame."),
        "pop": ("frames:pop", "Close a frame with a summary."),
        "plan": ("frames:plan", "Plan frames for later."),
        "pin": ("pins:pin", "Keep a text in the context, word for word."),
        "unpin": ("pins:unpin", "Remove a pin."),
        "compact": ("frames:compact", "Bring a context within a budget."),
        "fork": ("frames:fork", "Start a session from any point of another."),
    },
    "Resume work": {
        "boot": ("handoff:boot", "Print what a fresh agent should load."),
        "handoff": ("handoff:handoff", "Save or load a project's working context as files."),
        "snapshot": ("snapshot:snapshot", "Capture, compare and restore the project's files."),
    },
    "Set up agents and shells": {
        "install": ("install:install", "Set evs up in OpenCode or Claude Code."),
        "uninstall": ("install:uninstall", "Remove evs from OpenCode or Claude Code."),
        "doctor": ("install:doctor", "Say what is installed, and whether it works."),
        "mcp": ("install:mcp", "Serve search, recall, pins and frames over MCP."),
        "completion": ("install:completion", "Print the shell completion script."),
    },
    "Look after the store": {
        "verify": ("maintenance:verify", "Check the store, and name what is damaged."),
        "rebuild": ("maintenance:rebuild", "Recreate everything that is derived from events."),
        "copy": ("maintenance:copy", "Copy the whole store to another file or database."),
        "secrets": ("maintenance:secrets", "List the detected secrets: keys and tokens."),
        "erase": ("maintenance:erase", "Redact a text everywhere in the store."),
        "delete": ("maintenance:delete", "Erase a whole session."),
    },
}
_BY_NAME = {name: entry for group in COMMANDS.values() for name, entry in group.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_BY_NAME)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _BY_NAME:
            return None
        module, attribute = _BY_NAME[cmd_name][0].split(":")
        command: click.Command = getattr(import_module(f"evs.cli.commands.{module}"), attribute)
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] == "help" and not ctx.resilient_parsing:
            if len(args) == 1:
                click.echo(ctx.get_help())
                ctx.exit()
            args = [*args[1:], "--help"]
        if args[0] not in _BY_NAME and not ctx.resilient_parsing:
            from difflib import get_close_matches

            close = get_close_matches(args[0], [*_BY_NAME, "--version"], n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            ctx.fail(f"No such command {args[0]!r}.{hint}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, group in COMMANDS.items():
            with formatter.section(heading):
                for name, (_, summary) in group.items():
                    formatter.write(f"  {name:<12}{summary}\n")

    def invoke(self, ctx: click.Context) -> Any:
        from evs.cli.output import one_line

        try:
            return super().invoke(ctx)
        except EvsError as error:
            raise click.ClickException(one_line(str(error))) from error
        except MemoryError:
            raise click.ClickException(
                "This does not fit in memory. Free some, or give evs less at a time."
            ) from None
        except OSError as error:
            raise click.ClickException(one_line(_describe(error))) from error


def _describe(error: OSError) -> str:
    where = f"{error.filename}: " if error.filename else ""
    return f"{where}{error.strerror or error}."


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--store", metavar="PATH|URL", help="The store to use. Also EVS_STORE.")
@click.version_option(package_name="evs")
@click.pass_context
def cli(ctx: click.Context, store: str | None) -> None:
    """Replay what a model saw, audit what got compacted, and run agents on frames.

    \b
    Example, in a folder where an agent has worked:
      evs audit
    """
    ctx.meta["store"] = store


def main() -> None:
    restart_in_utf8()
    prepare_streams()
    # Imports and folds make many objects and few cycles. At Python's own threshold, and once more
    # at exit, the collector would take a fifth of a short command's time.
    gc.set_threshold(100_000)
    try:
        try:
            # Click would expand variables and globs in every argument, a pin's text included.
            cli(prog_name="evs", windows_expand_args=False)
        finally:
            sys.stdout.flush()
    except OSError as error:
        sys.exit(f"Error: {_describe(error)}")
    finally:
        gc.freeze()
