"""`evs audit`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from evs.cli import output
from evs.cli.options import (
    command,
    open_history,
    open_masked,
    semantic_option,
    session_argument,
)

if TYPE_CHECKING:
    from evs.agents.judge import JudgeModel
    from evs.projections.audit import Audit
    from evs.projections.history import History

_CONDITIONS = ("lost-rule", "lost-request", "unsupported", "unknown")


@command
@session_argument
@click.option("--all", "everything", is_flag=True, help="Fold nothing: every loss and summary.")
@click.option(
    "--compaction",
    "-c",
    type=click.IntRange(min=1),
    metavar="N",
    help="One compaction: each verdict with its evidence, and the summary.",
)
@click.option("--at", type=int, metavar="SEQ", help="The same for the reduction at this event.")
@click.option(
    "--require", multiple=True, metavar="TEXT", help="Exit 1 unless it is in the context."
)
@click.option(
    "--fail-on", multiple=True, type=click.Choice(_CONDITIONS), help="Exit 1 if there is one now."
)
@click.option("--markdown", is_flag=True, help="Print Markdown, with detected secrets masked.")
@click.option(
    "--html",
    type=click.Path(dir_okay=False, allow_dash=True),
    metavar="FILE",
    help="Write one page with the chart and the audit, with detected secrets masked.",
)
@click.option("--show-secrets", is_flag=True, help="Do not mask secrets in Markdown or HTML.")
@semantic_option
def audit(
    session: str | None,
    everything: bool,
    compaction: int | None,
    at: int | None,
    require: tuple[str, ...],
    fail_on: tuple[str, ...],
    markdown: bool,
    html: str | None,
    show_secrets: bool,
    judge: "JudgeModel | None",
    as_json: bool,
) -> None:
    """Show what got compacted, which of your messages went with it, and what that cost.

    SESSION is an id, a prefix of one, or an agent's log file; by default this folder's latest.

    \b
    Example:
      evs audit
      evs audit --compaction 2
      evs audit --html report.html
      evs audit run.jsonl --require "never push" --fail-on lost-rule
    """
    from evs.cli.views import audit as view
    from evs.projections.audit.gate import find_failures

    if as_json + markdown + (html is not None) > 1:
        raise click.UsageError("Choose one of --json, --markdown and --html.")
    if html is not None:
        _check_replaceable(html)
    if compaction is not None and at is not None:
        raise click.UsageError("Choose one of --compaction and --at.")
    history = open_history(session)
    shown = history
    if (markdown or html is not None) and not show_secrets:
        from evs.projections.masking import mask_texts

        shown = open_masked(history)
    report = _run_audit(shown, judge)
    # A gate gives the same answer in every format, so it reads the text as it is.
    gated = report if shown is history or not (require or fail_on) else _run_audit(history, judge)
    failed = find_failures(history, gated, require, fail_on)
    if shown is not history and failed:
        failed = mask_texts(failed, shown)
    chosen = None if compaction is None and at is None else report.reduction(compaction, at)
    if as_json:
        data = report.to_json()
        data["reductions"] = [chosen] if chosen else data["reductions"]
        output.show_json(data | {"failures": failed})
    elif html is not None:
        from evs.cli.web.report import render_html
        from evs.projections.catalog import find_repeats

        repeated = find_repeats(history.log).get(history.stream.id, set())
        page = render_html(shown, report, chosen, repeated, masked=not show_secrets)
        _write_report(history, page, html, private=show_secrets)
    elif markdown:
        from evs.cli.views.audit_markdown import render_markdown

        click.echo(render_markdown(report, chosen, everything=everything))
    else:
        output.show(
            view.render_detail(report, chosen)
            if chosen
            else view.render_overview(report, everything)
        )
    for line in failed:
        output.remark(f"Failed: {line}")
    if failed:
        click.get_current_context().exit(1)


def _run_audit(history: "History", judge: "JudgeModel | None") -> "Audit":
    from evs.projections import audit as auditing
    from evs.providers.models import load_model_catalog

    report = auditing.audit(history, load_model_catalog())
    if judge:
        from evs.agents.judge import judge_audit

        report = judge_audit(history, report, judge)
    return report


def _check_replaceable(name: str) -> None:
    """`evs audit --html log.jsonl` is an easy slip, in which the log is not taken as SESSION."""
    from evs._files import verify_checksum

    path = Path(name)
    is_page = path.suffix.lower() in (".html", ".htm")
    if path.is_file() and path.stat().st_size and not (is_page or verify_checksum(path)):
        raise click.UsageError(f"--html would overwrite {name}. Name a new file for the report.")


def _write_report(history: "History", page: str, name: str, *, private: bool) -> None:
    from evs._files import add_checksum, verify_checksum, write_output
    from evs.eventstore.location import check_not_store

    data = add_checksum(page.encode("utf-8", "backslashreplace"), "<!-- {} -->")
    if name == "-":
        click.echo(data, nl=False)
        return
    check_not_store(history.log.database.url, name)
    write_output(name, [data], verify_checksum, private=private)
    output.remark(f"Wrote {name}. It quotes the session, so read it before you share it.")
