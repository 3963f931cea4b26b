"""`evs import`, `evs source` and `evs dump`."""

import sys
import time
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

import click

from evs.cli import output
from evs.cli.filters import new_tags_option
from evs.cli.options import (
    StoreCommand,
    command,
    find_stream,
    open_log,
    session_argument,
)
from evs.cli.streams import is_output_unread

if TYPE_CHECKING:
    from evs.agents.importer.batch import Imported

SKIPPED_SHOWN_MAX = 5


@click.command("import", cls=StoreCommand)
@click.argument("paths", nargs=-1, type=click.Path(readable=False, allow_dash=True))
@new_tags_option("--tag", "Tag these sessions, to say whose data they are. May be repeated.")
@click.option("--watch", is_flag=True, help="Keep following the logs as they grow.")
@click.option(
    "--interval",
    type=click.FloatRange(min=0.05),
    default=2.0,
    metavar="SECONDS",
    show_default=True,
    help="How often --watch looks.",
)
def import_(
    paths: tuple[str, ...], new_tags: dict[str, str], watch: bool, interval: float, as_json: bool
) -> None:
    """Import agents' logs: files, folders, globs, or - for standard input.

    With no PATHS, it looks where each agent keeps its logs. Importing again adds only what is new.
    A path or URL of another evs store merges its sessions into this one.

    The format is detected from the content: Claude Code, pi, Codex, OpenCode, Gemini CLI,
    OpenHands, ATIF, the stack plugin, lists of OpenAI or Anthropic messages, raw requests,
    and `evs dump`. Files may be compressed with gzip or zstd.

    \b
    Example:
      evs import
      evs import ~/logs/*.jsonl.gz
      evs import ada.db --tag user=ada
    """
    if watch and "-" in paths:
        raise click.UsageError("--watch cannot follow standard input. Name a file or a folder.")
    results = _import(paths, new_tags)
    _warn_about(results)
    if as_json:
        output.show_json(results)
    elif any(result.session for result in results):
        click.echo("\n".join(_render_totals(results)), color=output.use_colour())
    elif not paths:
        output.remark("No agent's logs are in their usual places. Name a file or a folder.")
    if watch:
        _watch(paths, new_tags, interval, results, as_json)
    elif any(r.status == "failed" for r in results):
        sys.exit(1)
    elif paths and not any(result.session for result in results):
        named = ("the other store" if "://" in path else path for path in paths)  # no password
        raise click.ClickException(f"No logs in {output.one_line(', '.join(named))}.")


def _import(paths: Sequence[str], new_tags: dict[str, str]) -> "list[Imported]":
    from evs.agents.importer import batch
    from evs.agents.importer.discovery import read_pipe

    if new_tags:
        from evs.runtime.tags import parse_tags

        parse_tags(new_tags)
    log = open_log()
    with output.show_progress("Importing") as progress:
        if paths:
            named = [path for path in paths if path != "-"]
            results = batch.import_paths(log, named, merge=True, parallel=True, progress=progress)
        else:
            results = batch.import_default_locations(log, parallel=True, progress=progress)
    if "-" in paths:
        results.append(batch.import_bytes(log, read_pipe(sys.stdin.buffer)))
    batch.tag_imported(log, results, new_tags)
    return results


def _warn_about(results: "Sequence[Imported]") -> None:
    from evs.agents.lookup import report_problems

    skipped = [result for result in results if result.status == "skipped"]
    for result in skipped[:SKIPPED_SHOWN_MAX]:
        output.remark(f"Skipped {result.path}: {result.error}")
    if len(skipped) > SKIPPED_SHOWN_MAX:
        output.remark(f"Skipped {len(skipped) - SKIPPED_SHOWN_MAX} more; --json lists them.")
    unknown: Counter[str] = Counter()
    for result in results:
        if result.status == "failed":
            output.remark(f"Error: {result.path}: {result.error}")
        report_problems(result, output.warn)
        unknown += result.unknown
    if unknown:
        kinds = ", ".join(f"{name} ({number})" for name, number in unknown.most_common(5))
        output.remark(f"Kept {output.plural(unknown.total(), 'record')} of unknown type: {kinds}.")


def _render_totals(results: "Sequence[Imported]") -> list[str]:
    rows = []
    for name in sorted({result.format or "" for result in results if result.session}):
        own = [result for result in results if result.format == name and result.session]
        statuses = Counter(result.status for result in own)
        new, updated = statuses["new"], statuses["grown"] + statuses["superseded"]
        events = sum(result.events_added for result in own)
        rows.append((name, new, updated, len(own) - new - updated, f"{events:,}"))
    headings = ("format", "new", "updated", "unchanged", "events added")
    return output.format_table(headings, rows, right="new,updated,unchanged,events added")


def _watch(
    paths: Sequence[str],
    new_tags: dict[str, str],
    interval: float,
    first: "list[Imported]",
    as_json: bool,
) -> None:
    from evs.eventstore import codec

    output.remark("Watching. Press Ctrl-C to stop.")
    said = {text for r in first for text in (f"{r.path}: {r.error}", *r.problems)}
    try:
        while not is_output_unread():
            time.sleep(interval)
            for result in _import(paths, new_tags):
                failure = [f"{result.path}: {result.error}"] if result.status == "failed" else []
                for text in (*failure, *result.problems):
                    if text not in said:
                        said.add(text)
                        output.warn(text)
                if result.events_added and as_json:
                    click.echo(codec.encode(result))
                elif result.events_added:
                    added = output.plural(result.events_added, "event")
                    click.echo(f"{time.strftime('%H:%M:%S')}  {result.session}  +{added}")
    except KeyboardInterrupt:
        return


@command
@click.argument("session")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Overwrite files that differ.")
def source(session: str, folder: Path, force: bool, as_json: bool) -> None:
    """Write a session's original files back, byte for byte.

    \b
    Example, after the agent has deleted its log:
      evs source 6113e919 restored/
    """
    from evs.eventstore.imports import write_sources

    written = write_sources(open_log(), find_stream(session).session, folder, overwrite=force)
    output.show_result(
        [str(path) for path in written], as_json, (output.one_line(str(path)) for path in written)
    )


@command
@session_argument
@click.option(
    "--output",
    "-o",
    "target",
    type=click.Path(dir_okay=False, allow_dash=True),
    default="-",
    help="A new file, or an earlier dump to replace.",
)
def dump(session: str | None, target: str) -> None:
    """Write a session as readable JSON Lines, which `evs import` reads back whole.

    The dump holds all of the session's text, secrets included.

    \b
    Example:
      evs dump fix-auth -o fix-auth.jsonl
    """
    from evs._files import write_output
    from evs.agents.readers import portable
    from evs.eventstore.location import check_not_store

    log = open_log()
    dumped = portable.dump(log, find_stream(session))
    lines = (output.sanitise_json(line.decode()) for line in dumped)
    if target == "-":
        sys.stdout.buffer.writelines(takewhile(lambda _: not is_output_unread(), lines))
        sys.stdout.buffer.flush()
    else:
        check_not_store(log.database.url, target)
        write_output(target, lines, lambda old: portable.is_dump_of(log, old), private=True)
