"""`evs verify`, `evs rebuild` and `evs copy`."""

from typing import TYPE_CHECKING

import click

from evs.cli import output
from evs.cli.options import (
    command,
    get_store_location,
    open_log,
)
from evs.errors import StoreError

if TYPE_CHECKING:
    from evs.eventstore.log import Log

PROBLEMS_SHOWN_MAX = 50


def open_existing_log() -> "Log":
    """The store's log. A mistyped path must not pass for a store that is sound, or clean."""
    from evs.eventstore import location

    file = location.file_of(location.resolve(get_store_location()))
    if file and not file.exists():
        raise StoreError(f"There is no store at {file}. Check --store and EVS_STORE.")
    return open_log()


@command
@click.pass_context
def verify(ctx: click.Context, as_json: bool) -> None:
    """Check the store, and name what is damaged.

    Checks the database's pages, the guards against change, each session's sequence, checksums
    and references, the kept files, and that derived tables equal a fresh fold. It writes nothing.
    The exit status is 1 if anything is damaged.

    \b
    Example:
      evs verify --store backup.db
    """
    from evs.runtime.maintenance.verification import verify as verify_store

    log = open_existing_log()
    verdict = verify_store(log)
    if as_json:
        output.show_json(verdict)
    elif verdict.ok:
        counts = (
            (verdict.sessions, "session"),
            (verdict.events, "event"),
            (verdict.files, "kept file"),
        )
        sizes = ", ".join(output.plural(*count) for count in counts)
        output.show([output.one_line(f"{log.database.name} is sound: {sizes}.")])
    else:
        shown = verdict.problems[:PROBLEMS_SHOWN_MAX]
        rows = [(p.check, p.session or "-", p.seq or "-", p.detail) for p in shown]
        output.show(
            output.format_table(("check", "session", "event", "problem"), rows, right="event")
        )
        repairable = all(problem.check in ("derived", "guards") for problem in verdict.problems)
        output.remark(
            f"{output.plural(len(verdict.problems), 'problem')}"
            + (", all listed by --json. " if len(shown) < len(verdict.problems) else ". ")
            + (
                "`evs rebuild` repairs that."
                if repairable
                else "Sessions that are not named can still be read. Restore the others from a "
                "copy, or remove them with `evs delete`."
            )
        )
    ctx.exit(0 if verdict.ok else 1)


@command
@click.pass_context
def rebuild(ctx: click.Context, as_json: bool) -> None:
    """Recreate everything that is derived from events, and the guards against change.

    Events and content are not touched. The next import reads every log again, and adds only what
    is new.

    \b
    Example:
      evs rebuild
    """
    from evs.runtime.maintenance.verification import rebuild as rebuild_store

    rebuilt = rebuild_store(open_existing_log())
    lines = [f"Restored the trigger {name}." for name in rebuilt.guards_restored]
    lines.append(f"Rebuilt {output.plural(rebuilt.sessions, 'session')}.")
    output.show_result(rebuilt, as_json, lines)
    for session in rebuilt.damaged:
        output.warn(f"Session {session} is damaged, and was left out. Run `evs verify`.")
    ctx.exit(1 if rebuilt.damaged else 0)


@command
@click.argument("target", metavar="PATH|URL")
def copy(target: str, as_json: bool) -> None:
    """Copy the whole store to a new file or an empty database.

    The copy shows the store at one moment, even while agents write, so it serves as a backup.

    \b
    Example:
      evs copy backup.db
      evs copy postgresql://me@localhost/evs
    """
    from evs.eventstore import backup, location

    rows = backup.copy_store(open_existing_log(), target)
    name = location.describe(location.resolve(target))
    line = output.one_line(f"Copied {output.plural(rows['events'], 'event')} to {name}.")
    output.show_result({"target": name, "rows": rows}, as_json, [line])
