"""`evs stats`, `evs export`, `evs sql` and `evs lint`."""

import os
import sys
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from evs.cli import output
from evs.cli.filters import new_tags_option, report_no_match, selection_options, warn_of_damage
from evs.cli.options import (
    command,
    find_stream,
    open_log,
    session_argument,
)
from evs.errors import EvsError

if TYPE_CHECKING:
    from evs.parquet.batches import ContentMode
    from evs.projections.catalog import SessionSummary
    from evs.projections.groups import GroupedStats
    from evs.projections.selection import Selection
    from evs.projections.stats import Period, Stats

_PERIODS: "dict[str | None, Period]" = {"day": "day", "week": "week", "month": "month"}

raw_option = click.option(
    "--show-secrets", "unmasked", is_flag=True, help="Leave detected secrets in the text."
)
datasets_option = click.option(
    "--dataset",
    "-d",
    "datasets",
    metavar="DIR|URL",
    multiple=True,
    help="Read this export, not the store. Repeat it to combine several.",
)


class _GroupingChoice(click.Choice[str]):
    """A period or a grouping. `tag:KEY` stands for any key."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        prefix, _, key = str(value).partition(":")
        return str(value) if prefix == "tag" and key else super().convert(value, param, ctx)


@command
@session_argument
@datasets_option
@selection_options
@click.option(
    "--by",
    metavar="WHAT",
    type=_GroupingChoice([*_PERIODS.values(), "agent", "project", "tool", "tag:KEY"]),
    help="A row for each day, week, month, agent, project, tool or tag:KEY. "
    "By default, the period that fits a screen.",
)
@click.option(
    "--top",
    type=click.IntRange(min=1),
    metavar="N",
    help="How many tools and files (8 by default), or how many groups.",
)
@click.option("--no-import", is_flag=True, help="Do not look for new logs first.")
def stats(
    session: str | None,
    datasets: tuple[str, ...],
    selection: "Selection",
    by: str | None,
    top: int | None,
    no_import: bool,
    as_json: bool,
) -> None:
    """Sum up pressure, what fills the window, compactions, cache misses and cost.

    It covers SESSION, or else the whole store, after importing what is new in the places where
    agents keep their logs. A session or a call that several datasets hold counts once.

    \b
    Example:
      evs stats --project . --since 7d
      evs stats --by project -d ada -d bob
    """
    from evs.cli.views import groups as group_view
    from evs.cli.views import stats as view
    from evs.projections.stats import LOADS_SHOWN, Stats

    if session is not None:
        name = _find_exported(datasets, session) if datasets else find_stream(session).session
        selection = replace(selection, session=name)
    elif not (datasets or no_import):
        _import_new_logs()
    found = _sum_datasets(datasets, selection, by) if datasets else _sum_store(selection, by)
    if as_json:
        output.show_json(found.to_json(top or LOADS_SHOWN))
    elif not (found if isinstance(found, Stats) else found.whole).sessions:
        report_no_match(selection, _list_exported(datasets) if datasets else None)
    elif isinstance(found, Stats):
        output.show(view.render(found, top or LOADS_SHOWN))
    else:
        output.show(group_view.render(found, top))


def _sum_store(selection: "Selection", by: str | None) -> "Stats | GroupedStats":
    from evs.projections.groups import compute_groups
    from evs.projections.stats import compute_stats
    from evs.providers.models import load_model_catalog

    log, models = open_log(), load_model_catalog()
    if by is None or by in _PERIODS:
        return compute_stats(log, models, selection, _PERIODS.get(by), warn_of_damage)
    return compute_groups(log, models, by, selection, warn_of_damage)


def _sum_datasets(
    datasets: tuple[str, ...], selection: "Selection", by: str | None
) -> "Stats | GroupedStats":
    from evs.parquet.stats import load_dataset_days, load_dataset_projects
    from evs.projections.groups import group_sessions
    from evs.projections.stats import sum_stats

    loaded = load_dataset_days(datasets, selection)
    if by is None or by in _PERIODS:
        return sum_stats((days for _, days in loaded), selection, _PERIODS.get(by))
    projects = load_dataset_projects(datasets) if by == "project" else {}
    return group_sessions(loaded, by, selection, projects)


def _list_exported(datasets: tuple[str, ...]) -> "list[SessionSummary]":
    from evs.parquet.queries import open_datasets
    from evs.parquet.sources import read_summaries

    with open_datasets(datasets, needed=["sessions"]) as connection:
        return list(read_summaries(connection, "sessions"))


def _find_exported(datasets: tuple[str, ...], name: str) -> str:
    found = [each.id for each in _list_exported(datasets) if each.id.startswith(name)]
    if name in found or len(found) == 1:
        return name if name in found else found[0]
    raise EvsError(
        f"{output.plural(len(found), 'session')} in the datasets start with {name}. "
        "`evs sql -d DIR 'SELECT session FROM sessions'` lists the ids."
    )


def _import_new_logs() -> None:
    from evs.agents.importer.batch import import_default_locations

    with output.show_progress("Importing") as progress:
        results = import_default_locations(open_log(), parallel=True, progress=progress)
    if failed := sum(result.status == "failed" for result in results):
        output.warn(f"{output.plural(failed, 'log')} could not be read. `evs import` says why.")


@command
@click.argument("target")
@selection_options
@new_tags_option("--add-tag", "Tag every session in the dataset, to say whose data it is.")
@click.option("--no-content", is_flag=True, help="Leave out all free text, titles and paths.")
@raw_option
@click.option(
    "--table", "tables", metavar="NAME", multiple=True, help="Only this table. May be repeated."
)
def export(
    target: str,
    selection: "Selection",
    new_tags: dict[str, str],
    no_content: bool,
    unmasked: bool,
    tables: tuple[str, ...],
    as_json: bool,
) -> None:
    """Write the store as a Parquet dataset, in a folder or at a URL such as s3://bucket/evs.

    TARGET comes to hold exactly the selected sessions. Run it again to bring it up to date: only
    what has changed is written.

    \b
    Example:
      evs export out --no-content --add-tag user=ada
    """
    from evs.parquet.writer import export_dataset as write
    from evs.runtime.tags import parse_tags

    if no_content and unmasked:
        raise click.UsageError("Choose --no-content or --show-secrets.")
    content: ContentMode = "none" if no_content else "raw" if unmasked else "masked"
    with output.show_progress("Exporting", in_bytes=False) as progress:
        done = write(
            open_log(),
            target,
            selection,
            content=content,
            tables=tables or None,
            progress=progress,
            tags=parse_tags(new_tags),
        )
    for session, problem in done.damaged.items():
        output.warn(f"{session} is not up to date in the dataset: {problem}")
    if as_json:
        output.show_json(done)
        return
    counts = {"written": done.written, "unchanged": done.sessions - done.written}
    changes = [f"{n:,} {what}" for what, n in (counts | {"removed": done.removed}).items() if n]
    holds = f"{done.folder} holds {output.plural(done.sessions, 'session')}"
    output.show([output.one_line(f"{holds}: {', '.join(changes)}." if changes else f"{holds}.")])
    if not done.sessions:
        report_no_match(selection)
        if selection.tags:
            output.remark("--tag chooses sessions. To tag those that you export, use --add-tag.")


@command
@click.argument("query", required=False)
@datasets_option
@selection_options
@raw_option
@click.option("--list", "listing", is_flag=True, help="Name the tables and the ready views.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
def sql(
    query: str | None,
    datasets: tuple[str, ...],
    selection: "Selection",
    unmasked: bool,
    listing: bool,
    as_csv: bool,
    as_json: bool,
) -> None:
    """Run a DuckDB query over the store or over exports. A QUERY of - is read from stdin.

    A session or a call that several datasets hold counts once.

    \b
    Example:
      evs sql "SELECT model, sum(cost) FROM calls GROUP BY model"
      evs sql "FROM cache_misses" --dataset out --csv
    """
    from evs.cli.views import query as views
    from evs.parquet import queries

    if as_csv and as_json:
        raise click.UsageError("Choose --csv or --json.")
    if datasets and unmasked:
        raise click.UsageError("--show-secrets is for the store, not for --dataset.")
    if unmasked:  # for the files that a COPY statement writes
        click.get_current_context().call_on_close(partial(os.umask, os.umask(0o077)))
    text = "" if listing else _read_query(query)
    if datasets:
        connection = queries.open_datasets(datasets, selection)
    else:
        with output.show_secret_search() as progress:
            connection = queries.connect_store(
                open_log(),
                selection,
                tables=queries.find_tables(text),
                content="raw" if unmasked else "masked",
                progress=progress,
            )
    with connection:
        names, rows = queries.list_tables() if listing else queries.run_query(connection, text)
        if as_json:
            output.show_json(views.to_objects(names, rows))
        elif names and as_csv:
            sys.stdout.buffer.writelines(
                f"{line}\n".encode() for line in views.render_csv(names, rows)
            )
        elif names:
            output.show(views.render_table(names, rows))


def _read_query(query: str | None) -> str:
    from evs.cli.stdin import read_text

    if query == "-":
        query = read_text(sys.stdin.buffer, "The query")
    if not query or not query.strip():
        raise click.UsageError('Give a query, such as "FROM pressure". --list names the tables.')
    return query.encode(errors="replace").decode()


@command
@click.argument("file", type=click.File("rb"), default="-")
@click.option(
    "--format",
    "fmt",
    type=click.Choice(["anthropic", "openai", "responses"]),
    help="Whose rules to apply. By default, told from the request.",
)
def lint(file: BinaryIO, fmt: Any, as_json: bool) -> None:
    """Name what a provider would refuse in a request, and where.

    FILE holds one request body, a list of messages, or JSON Lines of requests. Without it,
    evs reads standard input.
    Exits with 1 if anything would be refused. Warnings alone exit with 0.

    \b
    Example:
      evs lint request.json
      evs replay --call 41 --format openai | evs lint
    """
    from evs.agents.readers.files import check_json_start
    from evs.agents.readers.requests import lint_file
    from evs.eventstore.source_text import read_stream

    if file.isatty():
        raise click.UsageError("Name a file, or pipe a request in.")
    name = getattr(file, "name", "<stdin>")
    try:
        results = lint_file(read_stream(file, "it", check_json_start), fmt)
    except EvsError as error:
        raise EvsError(f"{name}: {error}") from None
    errors = sum(p.severity == "error" for result in results for p in result.problems)
    if as_json:
        output.show_json({"valid": not errors, "requests": results})
    else:
        output.show(
            (f"line {result.line}: " if len(results) > 1 else "")
            + f"{output.bold(output.one_line(p.where, 200))}: {p.severity}: "
            + f"{output.one_line(p.message, 200)} {output.dim(f'[{p.rule}]')}"
            for result in results
            for p in result.problems
        )
        formats = " and ".join(sorted({result.format for result in results}))
        checked = output.plural(len(results), f"{formats} request")
        output.remark(f"{output.plural(errors, 'error') if errors else 'No errors'} in {checked}.")
    if errors:
        raise SystemExit(1)
