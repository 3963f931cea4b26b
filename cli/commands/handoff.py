"""`evs boot` and `evs handoff`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from evs.cli import output
from evs.cli.options import (
    TokenCount,
    json_option,
    open_history,
    open_log,
    session_argument,
    store_option,
)

if TYPE_CHECKING:
    from evs.runtime.handoff.model import Handoff

dir_option = click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder of the hand-off files. By default, .evs in this project.",
)


@click.command()
@session_argument
@dir_option
@click.option("--show", "part", metavar="NAME", help="Print one part or one reference, whole.")
@click.option(
    "--budget",
    type=TokenCount(400),
    metavar="TOKENS",
    default=1500,
    show_default=True,
    help="In estimated tokens.",
)
@json_option
@store_option
def boot(
    session: str | None, folder: Path | None, part: str | None, budget: int, as_json: bool
) -> None:
    """Print what a fresh agent should load: identity, state and the index of references.

    With no SESSION it reads the project's hand-off files, or else the latest session here.

    \b
    Example:
      evs boot
      evs boot --show decisions
    """
    from evs.eventstore.tokens import estimate_tokens
    from evs.runtime.handoff.boot import boot_text, render_part

    state = _handoff(session, folder)
    text = render_part(state, part) if part else boot_text(state, budget)
    if as_json:
        output.show_json({"text": text, "tokens": estimate_tokens(text), "state": state.memory})
    else:
        click.echo(output.sanitise(text))


def _handoff(session: str | None, folder: Path | None) -> "Handoff":
    from evs.runtime.handoff import folder as files
    from evs.runtime.handoff.boot import build_handoff
    from evs.runtime.handoff.extract import mask_handoff

    if session and files.exists(Path(session)):
        folder, session = Path(session), None
    if session is None and (folder or files.exists(_default_folder())):
        return mask_handoff(files.read(folder or _default_folder()).handoff)
    return build_handoff(open_history(session), folder)


def _default_folder(project: str | None = None) -> Path:
    """The nearest hand-off files. New ones go into the session's folder, if that is above here."""
    from evs._project import list_project_folders
    from evs.runtime.handoff import folder as files

    places = [place / files.DEFAULT_FOLDER for place in list_project_folders(Path.cwd())]
    own = [place for place in places if str(place.parent) == project]
    return next(filter(files.exists, places), (own or places)[0])


@click.group()
def handoff() -> None:
    """Save a project's working context as plain files, or start a session from them.

    \b
    Example:
      evs handoff save
    """


@handoff.command()
@session_argument
@dir_option
@click.option("--logs", is_flag=True, help="Write the whole history too, to logs/.")
@click.option("--force", is_flag=True, help="Overwrite edits to frames. They are kept as an event.")
@json_option
@store_option
def save(session: str | None, folder: Path | None, logs: bool, force: bool, as_json: bool) -> None:
    """Write the hand-off files, with likely secrets masked. People's edits are taken in first.

    \b
    Example:
      evs handoff save && git add .evs
    """
    from evs.runtime.handoff import save as saving

    history = open_history(session)
    target = (folder or _default_folder(history.info().folder)).absolute()
    saved = saving.save_handoff(history, target, logs=logs, force=force)
    if as_json:
        output.show_json(saved)
        return
    if saved.edits:
        output.remark(f"Took in from the files: {', '.join(saved.edits[:8])}.")
    what = f"wrote {output.plural(len(saved.written), 'file')}" if saved.written else "no change"
    click.echo(output.one_line(f"Saved {saved.session} in {saved.folder}: {what}."))


@handoff.command()
@click.argument("source", metavar="[DIR]", required=False, type=click.Path(path_type=Path))
@dir_option
@click.option("--id", "name", metavar="ID", help="The new session's id.")
@json_option
@store_option
def load(source: Path | None, folder: Path | None, name: str | None, as_json: bool) -> None:
    """Start a session from the hand-off files, and print its id.

    \b
    Example:
      export EVS_SESSION=$(evs handoff load)
    """
    from evs.runtime.handoff import folder as files
    from evs.runtime.handoff import load as loading
    from evs.runtime.store import Store

    chosen = source or folder or _default_folder()
    if files.exists(chosen / files.DEFAULT_FOLDER):
        chosen /= files.DEFAULT_FOLDER
    session = loading.load_handoff(Store(open_log()), chosen, name)
    if as_json:
        output.show_json({"session": session.id, "frame": session.current.id})
    else:
        click.echo(session.id)
