"""`evs search` and `evs why`."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import islice

import click

from evs.cli import output
from evs.cli.filters import (
    TagFilters,
    check_order,
    filter_options,
    limit_option,
    report_no_match,
    warn_of_damage,
)
from evs.cli.options import (
    command,
    frame_option,
    open_frame,
    open_history,
    open_log,
    session_argument,
)
from evs.errors import NoSuchSession

_ORIGINS = ("person", "model", "tool", "harness", "summary")
_regex_option = click.option("--regex", "-E", is_flag=True, help="Take it as a regular expression.")
_call_option = click.option(
    "--call", "number", type=int, metavar="N", help="Answer for call N, not now; -1 is the last."
)


@command
@click.argument("text")
@session_argument
@click.option("--all", "everywhere", is_flag=True, help="Search every session in the store.")
@_regex_option
@click.option("--case-sensitive", is_flag=True, help="Tell upper case from lower.")
@click.option("--origin", multiple=True, type=click.Choice(_ORIGINS), help="Only from this source.")
@click.option("--kind", multiple=True, metavar="KIND", help="Only this kind, such as tool_result.")
@click.option("--tool", multiple=True, metavar="NAME", help="Only this tool's calls and results.")
@frame_option
@_call_option
@click.option(
    "--in-context/--gone", default=None, help="Only what the model still sees, or no longer does."
)
@filter_options(times=True)
@limit_option("Stop after N messages; 0 for all.  [default: 50, or all with --json]")
def search(
    text: str,
    session: str | None,
    everywhere: bool,
    regex: bool,
    case_sensitive: bool,
    origin: tuple[str, ...],
    kind: tuple[str, ...],
    tool: tuple[str, ...],
    frame: str | None,
    number: int | None,
    in_context: bool | None,
    project: str | None,
    agent: str | None,
    tags: TagFilters,
    since: datetime | None,
    until: datetime | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """Find TEXT in a session or the whole store, also where it has left the context.

    --project, --agent and --tag choose among all sessions.

    \b
    Example:
      evs search "never push" --origin person
      evs search -E "TODO|FIXME" --gone --all
    """
    from evs.cli.views.search import render_search_hits
    from evs.projections import search as searching
    from evs.projections.selection import Selection

    check_order(since, until)
    everywhere = everywhere or bool(project or agent or tags)
    if everywhere and session:
        raise click.UsageError("Name a session, or use --all and its filters, but not both.")
    if everywhere and number is not None:
        raise click.UsageError("--call is a call of one session. Leave out --all and its filters.")
    times = [int(moment.timestamp() * 1e6) if moment else None for moment in (since, until)]
    query = searching.SearchQuery(
        text, regex, case_sensitive, origin, kind, tool, frame, in_context, times[0], times[1]
    )
    if everywhere:
        selection = Selection(project, agent, tags=tags)
        if not (streams := selection.streams(open_log(), warn_of_damage)):
            report_no_match(selection)
        found = searching.search_sessions(open_log(), query, sorted(streams, key=lambda s: -s.id))
    else:
        with _hint_at_quotes():
            history = open_history(session)
        call = None
        if number is not None:
            call = history.call(number, history.frame(frame) if frame else None)
        found = searching.search(history, query, call)
    hits = list(islice(found, (50 if limit is None and not as_json else limit) or None))
    if as_json:
        output.show_json(hits)
    elif hits:
        output.show(render_search_hits(hits))
    else:
        output.remark("No match." if everywhere else "No match in this session. Try --all.")
    if next(found, None):
        output.remark(f"These are the first {len(hits)}. Use --limit 0 for all.")


@command
@click.argument("term")
@session_argument
@_regex_option
@frame_option
@_call_option
def why(
    term: str,
    session: str | None,
    regex: bool,
    frame: str | None,
    number: int | None,
    as_json: bool,
) -> None:
    """Say when TERM entered the context, what it survived, and what removed it.

    TERM is matched as written, in any case. `evs audit` also finds what a summary has reworded.
    Calls count from 1 over the main thread, or within --frame.

    \b
    Example:
      evs why "never push"
      evs why "never push" --call 41
    """
    from evs.cli.views.search import render_trace
    from evs.projections import why as tracing

    with _hint_at_quotes():
        history, within = open_frame(session, frame)
    call = None if number is None else history.call(number, within)
    trace = tracing.trace_term(history, term, regex=regex, frame=within, call=call)
    output.show_result(trace, as_json, render_trace(trace))


@contextmanager
def _hint_at_quotes() -> Iterator[None]:
    """`evs why never push` takes `push` for the session."""
    try:
        yield
    except NoSuchSession as error:
        path = click.get_current_context().command_path
        raise NoSuchSession(
            f'{error} A phrase goes in quotes, before the session: {path} "never push" [SESSION]'
        ) from None
