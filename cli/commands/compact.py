"""`evs compact`."""

import click

from evs.cli import output
from evs.cli.options import (
    TokenCount,
    find_stream,
    frame_option,
    json_option,
    open_log,
    session_argument,
    store_option,
)


@click.command()
@session_argument
@click.option("--budget", type=TokenCount(), metavar="TOKENS", help="The size to stay within.")
@click.option("--focus", default="", metavar="TEXT", help="Add to the summariser's prompt.")
@click.option("--policies", "file", metavar="FILE", help="A TOML file of policies.")
@click.option("--dry-run", is_flag=True, help="Print the plan. Write nothing and call no model.")
@frame_option
@json_option
@store_option
def compact(
    session: str | None,
    budget: int | None,
    focus: str,
    file: str | None,
    dry_run: bool,
    frame: str | None,
    as_json: bool,
) -> None:
    """Summarise the older part of a context, keeping its pins, its head and its latest steps.

    An imported session belongs to its agent, so it takes only --dry-run.

    \b
    Example:
      evs compact fix-auth --budget 24000 --dry-run
    """
    from evs.cli.views import budget as views
    from evs.errors import ReadOnlySession
    from evs.runtime.policies import Policies
    from evs.runtime.policies.runner import PolicyRunner
    from evs.runtime.writer import Writer

    policies = Policies.load(file) if file else Policies()
    writer = Writer(open_log(), find_stream(session))
    runner, history = PolicyRunner(policies, writer), writer.history
    chosen = (history.frame(frame) if frame else history.state.current).id
    if dry_run:
        plan = runner.preview(chosen, budget=budget)
        return output.show_json(plan) if as_json else output.show(views.render_plan(plan))
    if writer.stream.writer != "runtime":
        raise ReadOnlySession(
            f"Session {history.session} belongs to {history.agent}, so evs does not change it. "
            "Use --dry-run to see the plan, or `evs fork` for a copy that you can compact."
        )
    report = runner.compact(chosen, budget=budget, instructions=focus)
    if report is None:
        output.remark(views.NOTHING_TO_COMPACT)
    if as_json:
        return output.show_json(report)
    return output.show(views.render_compaction(report) if report else [])
