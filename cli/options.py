"""The options and arguments that commands share, and opening what they name."""

import inspect
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from evs._text import parse_number
from evs.cli import output
from evs.errors import EvsError

if TYPE_CHECKING:
    from evs.agents.judge import JudgeModel
    from evs.eventstore.log import Log
    from evs.eventstore.records import Stream
    from evs.projections.history import History
    from evs.projections.state import Frame

F = TypeVar("F", bound=Callable[..., Any])


class TokenCount(click.IntRange):
    """A number of tokens, also as evs prints one: 24k."""

    name = "number of tokens"

    def __init__(self, least: int = 1) -> None:
        super().__init__(least, 10**12)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = parse_number(str(value))
        return super().convert(number if isinstance(number, int) else value, param, ctx)


def _remember_store(ctx: click.Context, _: click.Parameter, value: str | None) -> None:
    if value is not None:
        ctx.meta["store"] = value


def _load_judge(ctx: click.Context, _: click.Parameter, wanted: bool) -> "JudgeModel | None":
    if not wanted or ctx.resilient_parsing:
        return None
    from evs.agents.judge import load_judge

    return load_judge()


def _complete_session(ctx: click.Context, _: click.Parameter, typed: str) -> list[Any]:
    from click.shell_completion import CompletionItem

    from evs.eventstore.log import Log

    try:
        with Log(ctx.meta.get("store") or ctx.find_root().params.get("store")) as log:
            ids = [s.session for s in log.sessions() if s.session.startswith(typed)]
    except EvsError:
        ids = []
    return ids or [CompletionItem(typed, type="file")]


class StoreCommand(click.Command):
    """A command that takes `--store`, and `--json` too if its function has `as_json`."""

    def __init__(self, name: str, callback: Callable[..., Any], **settings: Any) -> None:
        super().__init__(name, callback=callback, **settings)
        if "as_json" in inspect.signature(callback).parameters:
            click.option("--json", "as_json", is_flag=True, help="Print JSON.")(self)
        click.option(
            "--store",
            metavar="PATH|URL",
            expose_value=False,
            callback=_remember_store,
            help="The store to use. Also EVS_STORE.",
        )(self)


class StoreGroup(click.Group):
    command_class = StoreCommand


def command(function: Callable[..., Any]) -> StoreCommand:
    return click.command(cls=StoreCommand)(function)


semantic_option = click.option(
    "--semantic/--no-semantic",
    "judge",
    callback=_load_judge,
    help="Send your messages and the summary to the model in EVS_JUDGE_MODEL, to judge the losses.",
)
frame_option = click.option("--frame", metavar="ID", help="A frame, by its id or a prefix of it.")
session_option = click.option(
    "--session",
    "-s",
    envvar="EVS_SESSION",
    metavar="SESSION",
    shell_complete=_complete_session,
    help="The session. Also EVS_SESSION. By default, this folder's latest.",
)


def session_argument(function: F) -> F:
    """An optional SESSION. It may be given as `--session` too, as the writing commands take it."""

    def remember(ctx: click.Context, _: click.Parameter, value: str | None) -> None:
        ctx.meta["session"] = value

    def either(ctx: click.Context, _: click.Parameter, value: str | None) -> str | None:
        named: str | None = ctx.meta.get("session")
        if None not in (value, named) and value != named:
            raise click.UsageError("Give SESSION or --session, not both.")
        return named if value is None else value

    option = click.option(
        "--session",
        "-s",
        "session_flag",
        metavar="SESSION",
        is_eager=True,
        expose_value=False,
        callback=remember,
        shell_complete=_complete_session,
        help="The same as SESSION.",
    )
    argument = click.argument(
        "session", required=False, callback=either, shell_complete=_complete_session
    )
    return argument(option(function))


def get_store_location() -> str | None:
    """What `--store` says, before or after the command's name."""
    location: str | None = click.get_current_context().meta.get("store")
    return location


def open_log() -> "Log":
    """The store's log. It is opened once for a command, and closed when the command ends."""
    from evs.eventstore.log import Log

    ctx = click.get_current_context()
    if "log" not in ctx.meta:
        ctx.meta["log"] = ctx.find_root().with_resource(Log(get_store_location()))
    log: Log = ctx.meta["log"]
    return log


def find_stream(session: str | None) -> "Stream":
    """The session with this id, prefix or log file; else EVS_SESSION, or this folder's latest."""
    from evs.agents.lookup import find_session

    return find_session(open_log(), _or_default(session), warn=output.warn)


def _or_default(session: str | None) -> str | None:
    return (os.environ.get("EVS_SESSION") or None) if session is None else session


def open_history(session: str | None) -> "History":
    from evs.projections.history import History

    return History(open_log(), find_stream(session))


def open_masked(history: "History") -> "History":
    """The session with the store's secrets masked. The first search for them can be long."""
    from evs.projections.masking import mask_history

    with output.show_secret_search() as progress:
        return mask_history(history, progress=progress)


def open_frame(session: str | None, frame: str | None) -> "tuple[History, Frame | None]":
    """A session, and the frame that `--frame` names, or else the one whose own log was named."""
    from evs.agents.lookup import find_session_ref
    from evs.projections.history import History

    place = find_session_ref(open_log(), _or_default(session), warn=output.warn)
    history, name = History(open_log(), place.stream), frame or place.frame
    return history, history.frame(name) if name else None


def resolve_point(history: "History", text: str, frame: "Frame | None" = None) -> int:
    """Return the `seq` that an `--at` names. Text that names no point is a usage error."""
    from evs.projections.timeline import find_seq

    try:
        return find_seq(history, text, frame)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
