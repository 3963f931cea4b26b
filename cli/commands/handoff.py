"""`evs boot` and `evs handoff`."""

from pathlib import Path

import click

from evs.cli import output
from evs.cli.options import (
    StoreGroup,
    TokenCount,
    command,
    open_history,
    open_log,
    open_masked,
    session_argument,
)
from evs.cli.store import print_result

dir_option = click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder of the hand-off files. By default, .evs in this project.",
)


@command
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
    from evs.runtime.handoff.boot import build_boot_text, build_handoff, read_handoff, render_part
    from evs.runtime.handoff.folder import exists, find_folder

    if session and exists(Path(session)):
        state = read_handoff(Path(session))
    elif session is None and (folder or exists(find_folder(Path.cwd()))):
        state = read_handoff(folder or find_folder(Path.cwd()))
    else:
        state = build_handoff(open_history(session), folder)
    text = render_part(state, part) if part else build_boot_text(state, budget)
    if as_json:
        output.show_json({"text": text, "tokens": estimate_tokens(text), "state": state.memory})
    else:
        click.echo(output.sanitise(text))


@click.group(cls=StoreGroup)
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
def save(session: str | None, folder: Path | None, logs: bool, force: bool, as_json: bool) -> None:
    """Write the hand-off files, with detected secrets masked. Edits to them are taken in first.

    \b
    Example:
      evs handoff save && git add .evs
    """
    from evs.runtime.handoff import save as saving
    from evs.runtime.handoff.folder import find_folder

    history = open_history(session)
    target = (folder or find_folder(Path.cwd(), history.locate_folder())).absolute()
    saved = saving.save_handoff(open_masked(history), target, logs=logs, force=force)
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
def load(source: Path | None, folder: Path | None, name: str | None, as_json: bool) -> None:
    """Start a session from the hand-off files, and print its id.

    \b
    Example:
      export EVS_SESSION=$(evs handoff load)
    """
    from evs.runtime.handoff.folder import find_folder
    from evs.runtime.handoff.save import load_handoff
    from evs.runtime.session import Store

    chosen = source or folder or find_folder(Path.cwd())
    session = load_handoff(Store(open_log()), chosen, name)
    print_result(session, as_json, session.id, frame=session.current.id)
