"""`evs stats`, `evs export`, `evs sql` and `evs lint`."""

import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from evs.cli import output
from evs.cli.filters import report_no_match, selection_options, warn_of_damage
from evs.cli.options import (
    command,
    find_stream,
    open_log,
    session_argument,
)
from evs.errors import EvsError

if TYPE_CHECKING:
    from evs.parquet.batches import ContentMode
    from evs.projections.selection import Selection
    from evs.projections.stats import Period

raw_option = click.option(
    "--show-secrets", "unmasked", is_flag=True, help="Leave detected secrets in the text."
)


@command
@session_argument
@selection_options
@click.option(
    "--by",
    "period",
    type=click.Choice(["day", "week", "month"]),
    help="The period of each row. By default, one that fits a screen.",
)
@click.option(
    "--top", type=click.IntRange(min=1), default=8, metavar="N", help="How many tools and files."
)
@click.option("--no-import", is_flag=True, help="Do not look for new logs first.")
def stats(
    session: str | None,
    selection: "Selection",
    period: "Period | None",
    top: int,
    no_import: bool,
    as_json: bool,
) -> None:
    """Sum up pressure, what fills the window, compactions, cache misses and cost.

    It covers SESSION, or else the whole store, after importing what is new in the places where
    agents keep their logs.

    \b
    Example:
      evs stats --project . --since 7d
    """
    from evs.cli.views.stats import render
    from evs.projections.stats import compute_stats
    from evs.providers.models import load_model_catalog

    if session is not None:
        selection = replace(selection, session=find_stream(session).session)
    elif not no_import:
        _import_new_logs()
    found = compute_stats(open_log(), load_model_catalog(), selection, period, warn_of_damage)
    if as_json:
        output.show_json(found.to_json(top))
    elif found.sessions:
        output.show(render(found, top))
    else:
        report_no_match(selection)


def _import_new_logs() -> None:
    from evs.agents.importer.batch import import_default_locations

    with output.show_progress("Importing") as progress:
        results = import_default_locations(open_log(), parallel=True, progress=progress)
    if failed := sum(result.status == "failed" for result in results):
        output.warn(f"{output.plural(failed, 'log')} could not be read. `evs import` says why.")


@command
@click.argument("target")
@selection_options
@click.option("--no-content", is_flag=True, help="Leave out all free text, titles and paths.")
@raw_option
@click.option(
    "--table", "tables", metavar="NAME", multiple=True, help="Only this table. May be repeated."
)
def export(
    target: str,
    selection: "Selection",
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
      evs export out --no-content
    """
    from evs.parquet.writer import export_dataset as write

    if no_content and unmasked:
        raise click.UsageError("Choose --no-content or --show-secrets.")
    content: ContentMode = "none" if no_content else "raw" if unmasked else "masked"
    with output.show_progress("Exporting", in_bytes=False) as progress:
        done = write(
            open_log(), target, selection, content=content, tables=tables or None, progress=progress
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


@command
@click.argument("query", required=False)
@click.option("--dataset", "-d", metavar="DIR|URL", help="Query this export, not the store.")
@selection_options
@raw_option
@click.option("--list", "listing", is_flag=True, help="Name the tables and the ready views.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
def sql(
    query: str | None,
    dataset: str | None,
    selection: "Selection",
    unmasked: bool,
    listing: bool,
    as_csv: bool,
    as_json: bool,
) -> None:
    """Run a DuckDB query over the store or over an export. A QUERY of - is read from stdin.

    \b
    Example:
      evs sql "SELECT model, sum(cost) FROM calls GROUP BY model"
      evs sql "FROM cache_misses" --dataset out --csv
    """
    from evs.cli.views import query as views
    from evs.parquet import queries
    from evs.projections.selection import ALL_SESSIONS

    if as_csv and as_json:
        raise click.UsageError("Choose --csv or --json.")
    if dataset and (unmasked or selection != ALL_SESSIONS):
        raise click.UsageError("Filters and --show-secrets are for the store, not for --dataset.")
    text = "" if listing else _read_query(query)
    if dataset:
        connection = queries.connect_dataset(dataset)
    else:
        connection = queries.connect_store(
            open_log(),
            selection,
            tables=queries.find_tables(text),
            content="raw" if unmasked else "masked",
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
