"""Looking after the store: `evs verify`, `rebuild`, `copy`, `secrets`, `erase` and `delete`."""

import sys
from collections import Counter
from itertools import groupby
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
    from evs.runtime.workspace.erasure import SnapshotFindings

PROBLEMS_SHOWN_MAX = 50

yes_option = click.option("--yes", "-y", is_flag=True, help="Do it. Without this, only preview.")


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


@command
@click.option("--show-secrets", "reveal", is_flag=True, help="Print the secrets themselves.")
def secrets(reveal: bool, as_json: bool) -> None:
    """List the detected secrets in all content and kept files. Nothing leaves the machine.

    \b
    Example:
      evs secrets
      evs erase --secret 3fa1b2 --yes
    """
    from evs.runtime.maintenance import search

    with output.show_secret_search() as progress:
        found = search.list_secrets(open_existing_log(), progress)
    shown = {
        secret.id: secret.text if reveal else search.preview_secret(secret.text) for secret in found
    }
    if as_json:
        output.show_json(
            [{"id": s.id, "rule": s.rule, "text": shown[s.id], "places": s.places} for s in found]
        )
        return
    if not found:
        output.remark("No secret was detected.")
        return
    rows = []
    for secret in found:
        first = secret.places[0] if secret.places else None
        where = f"{first.session} {first.file or f'event {first.seq}'}" if first else "-"
        rows.append((secret.id, secret.rule, shown[secret.id], len(secret.places), where))
    output.show(
        output.format_table(("id", "kind", "secret", "places", "first in"), rows, right="places")
    )
    output.remark("Revoke what is real. Then: `evs erase --secret ID`, or `--secret all`.")


@command
@click.argument("text", required=False)
@click.option("--pattern", metavar="REGEX", help="Erase every text that this matches.")
@click.option("--secret", "ids", multiple=True, metavar="ID|all", help="From `evs secrets`.")
@yes_option
def erase(
    text: str | None, pattern: str | None, ids: tuple[str, ...], yes: bool, as_json: bool
) -> None:
    """Redact a text everywhere in the store. This cannot be undone.

    With `-` or no TEXT it is read from standard input, which keeps it out of the shell's history.
    Replay keeps working, and importing the same logs again does not bring the text back.

    \b
    Example:
      evs erase --pattern 'acme_[0-9a-f]{32}'
      evs erase --yes < key.txt
    """
    from msgspec import structs

    from evs.runtime.maintenance import search
    from evs.runtime.maintenance.erasure import erase as erase_texts
    from evs.runtime.workspace.erasure import erase_in_snapshots

    if (text is not None) + (pattern is not None) + bool(ids) > 1:
        raise click.UsageError("Give only one of TEXT, --pattern and --secret.")
    log = open_existing_log()
    if pattern is not None:
        texts = search.find_matches(log, pattern)
    elif ids:
        with output.show_secret_search() as progress:
            texts = search.select_secrets(log, ids, progress)
    else:
        texts = {_read_secret() if text is None or text == "-" else text}
    erasure = erase_texts(log, texts, confirmed=yes, detected=bool(ids))
    snapshots = erase_in_snapshots(texts, confirmed=yes, detected=bool(ids))
    erasure.unreachable[:0] = snapshots.unsearched
    if pattern is not None or ids:
        erasure.unreachable.append("a match that is only in snapshots: give it as TEXT to find it")
    if as_json:
        found = {"snapshots": snapshots.holding, "snapshot_labels": snapshots.labels}
        output.show_json(structs.asdict(erasure) | found)
        return
    if not erasure.sessions:
        lines = ["Nothing in the store's content or kept files matches."]
    else:
        projects = {stream.session for stream in log.all_streams() if stream.writer == "project"}
        rows = [
            ("(pins, notes)" if t.session in projects else t.session, t.events, t.files, t.example)
            for t in erasure.sessions
        ]
        lines = output.format_table(
            ("session", "events", "files", "for example"), rows, "events,files"
        )
        kinds = Counter("project" if t.session in projects else "session" for t in erasure.sessions)
        places = " and ".join(output.plural(count, kind) for kind, count in kinds.items())
        what = f"{output.plural(len(texts), 'text')} from {places}"
        lines += ["", f"Erased {what}." if yes else f"This would erase {what}."]
        if pattern is not None or ids:
            lines += [f"  {output.one_line(search.preview_secret(each))}" for each in sorted(texts)]
    lines += _render_snapshots(snapshots, done=yes)
    pending = bool(erasure.sessions or snapshots.labels) and not yes
    _finish(lines, erasure.unreachable, pending=pending)


@command
@click.argument("session")
@click.option(
    "--with-forks/--keep-forks",
    default=None,
    help="Delete its forks too, or keep the part that they share with it.",
)
@yes_option
def delete(session: str, with_forks: bool | None, yes: bool, as_json: bool) -> None:
    """Erase all of a session's content and kept files. This cannot be undone.

    A tombstone keeps the session out of listings, exports and later imports.

    \b
    Example:
      evs delete 7c1e --yes
    """
    from evs.agents.lookup import find_session_ref
    from evs.runtime.maintenance.erasure import delete as delete_session

    log = open_existing_log()
    stream, frame = log.find(session), None
    if stream is None:
        stream, frame = find_session_ref(log, session, output.warn)
    if frame:
        raise click.ClickException(
            output.one_line(
                f"{session} is only a frame of session {stream.session}. "
                "Name that to delete the whole, or use `evs erase` for a text."
            )
        )
    name = stream.session
    deletion = delete_session(log, name, confirmed=yes, with_forks=with_forks)
    if as_json:
        output.show_json(deletion)
        return
    texts, files = output.plural(deletion.contents, "text"), output.plural(deletion.files, "file")
    verb = "Deleted" if yes else "This would delete"
    lines = [f"{verb} {', '.join(deletion.sessions)}: {texts} and {files}."]
    if deletion.forks and not with_forks:
        choice = " Choose --with-forks or --keep-forks." if with_forks is None else ""
        lines.append(f"Forks that need it: {', '.join(deletion.forks)}.{choice}")
    if deletion.shared:
        lines.append(f"Kept for other sessions: {output.plural(deletion.shared, 'text')}.")
    _finish(list(map(output.one_line, lines)), deletion.unreachable, pending=not yes)


def _render_snapshots(found: "SnapshotFindings", *, done: bool) -> list[str]:
    lines = []
    if found.labels:
        labels = output.plural(len(found.labels), "snapshot label")
        lines.append(f"Redacted {labels}." if done else f"This would redact {labels}.")
    if held := found.holding:
        for project, own in groupby(held, lambda one: one.project):
            rows = [(one.id, output.format_time(one.time), one.file) for one in own]
            where = f" of {output.one_line(project, 400)}" if project else ""
            count = output.plural(len(rows), "snapshot")
            lines += [
                "",
                output.bold(f"Still in the files of {count}{where}:"),
                *output.format_table(("snapshot", "taken", "for example"), rows),
            ]
        lines += [
            "",
            "This removes them for good. Take the text out of the project's files too.",
            f"  evs snapshot clean {' '.join(one.id for one in held)}",
        ]
    return lines


def _read_secret() -> str:
    from evs.cli.stdin import read_text

    if sys.stdin.isatty():
        return str(click.prompt("Text to erase", hide_input=True, err=True))
    return read_text(sys.stdin.buffer, "The text to erase").strip()


def _finish(lines: list[str], unreachable: list[str], *, pending: bool) -> None:
    copies = [f"  {output.one_line(copy)}" for copy in unreachable]
    output.show([*lines, "", output.bold("Out of reach:"), *copies])
    if pending:
        output.remark("Nothing was changed. Add --yes to go ahead.")
