"""The commands with which a script drives frames: append, push, pop, plan, compact and fork."""

import os
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from evs.cli import options, output
from evs.cli.options import (
    F,
    TokenCount,
    command,
    find_stream,
    frame_option,
    open_log,
    session_argument,
)
from evs.cli.store import (
    new_option,
    open_session,
    open_session_workspace,
    print_result,
    read_text_argument,
    require_stdin,
    session_options,
)
from evs.errors import ReadOnlySession

if TYPE_CHECKING:
    from evs.runtime.session import Session

_scope_option = click.option(
    "--scope",
    type=click.Choice(["outline", "inherit", "isolated"]),
    default="outline",
    show_default=True,
    help="What the frame's context starts with.",
)


_snapshot_option = click.option(
    "--snapshot",
    is_flag=True,
    envvar="EVS_SNAPSHOT",
    help="Capture the project's files too. Also EVS_SNAPSHOT=1.",
)


def _write_options(command: F) -> F:
    expect = click.option(
        "--expect",
        "expected_version",
        type=click.IntRange(0),
        metavar="VERSION",
        help="Refuse if the frame has changed since this version.",
    )
    key = click.option("--key", metavar="KEY", help="Do nothing if a step had this key before.")
    return expect(key(command))


@command
@click.argument("text", required=False)
@click.option(
    "--role",
    type=click.Choice(["user", "assistant", "system"]),
    help="Take the input as plain text, said by this role.",
)
@click.option("--file", "-f", type=click.File("rb"), help="Read the input from a file.")
@click.option("--harness", is_flag=True, help="The text is a program's, not the user's.")
@new_option
@_write_options
@session_options
def append(
    text: str | None,
    role: str | None,
    file: BinaryIO | None,
    harness: bool,
    new: bool,
    session: str | None,
    frame: str | None,
    as_json: bool,
    **guards: Any,
) -> None:
    """Add messages to the current frame, and print its new version.

    The input is TEXT, a file or standard input. It is the user's words, or JSON: a message or a
    response of Anthropic or OpenAI, or several as a list or as JSON Lines.

    \b
    Example:
      evs append -s fix-auth "Fix the login bug."
      evs append -s fix-auth < response.json
    """
    from evs.cli.stdin import read_messages

    if text is not None and file is not None:
        raise click.UsageError("Give TEXT or --file, not both.")
    messages = read_messages(
        file or require_stdin() if text in (None, "-") else os.fsencode(text or ""), role
    )
    opened = open_session(session, frame, start=True, new=new)
    version = opened.extend(messages, origin="harness" if harness else None, **guards)
    print_result(opened, as_json, str(version), frame=opened.current.id, version=version)


@command
@click.argument("title", required=False)
@click.option("--criteria", "-c", default="", help="How to tell that the frame is done.")
@click.option("--brief", default="", help="What the frame must know; for --resume, what changed.")
@_scope_option
@click.option("--parallel", is_flag=True, help="Run beside the parent. Reach it with --frame.")
@click.option("--start", metavar="ID", help="Push this planned frame.")
@click.option("--resume", metavar="ID", help="Go back into this blocked frame.")
@_snapshot_option
@new_option
@_write_options
@session_options
def push(
    title: str | None,
    criteria: str,
    brief: str,
    scope: Any,
    start: str | None,
    resume: str | None,
    snapshot: bool,
    new: bool,
    session: str | None,
    frame: str | None,
    as_json: bool,
    **how: Any,
) -> None:
    """Open a frame under the current one, and print its id.

    \b
    Example:
      evs push "Find the cause" --criteria "A failing test"
      evs push --start f2
    """
    if len([given for given in (title, start, resume) if given and given.strip()]) != 1:
        raise click.UsageError("Give one of TITLE, --start and --resume.")
    opened = open_session(session, frame, start=bool(title), new=new)
    if snapshot:
        opened.track_files(open_session_workspace(opened))
    if start:
        inside = opened.start(start, **how)
    elif resume:
        inside = opened.resume(resume, brief, **how)
    else:
        inside = opened.push(title or "", criteria, scope=scope, brief=brief, **how)
    print_result(opened, as_json, inside.frame_id, **_get_fields(inside.info()))


@command
@click.argument("summary", required=False)
@click.option(
    "--status",
    type=click.Choice(["completed", "failed", "blocked"]),
    default="completed",
    show_default=True,
    help="A blocked frame can be resumed.",
)
@click.option("--results", default="", help="Exact output that the parent needs.")
@click.option("--artifact", "artifacts", multiple=True, help="Something made. May be repeated.")
@click.option("--decision", "decisions", multiple=True, help="A choice made. May be repeated.")
@_snapshot_option
@_write_options
@session_options
def pop(
    summary: str | None,
    snapshot: bool,
    session: str | None,
    frame: str | None,
    as_json: bool,
    **how: Any,
) -> None:
    """Close the current frame, and give its parent the summary.

    Without SUMMARY, evs writes one from the frame's log. `-` reads it from standard input.

    \b
    Example:
      evs pop "The token expires early: auth/jwt.py:41."
    """
    opened = open_session(session, frame)
    if snapshot:
        opened.track_files(open_session_workspace(opened))
    closed = opened.pop(read_text_argument(summary), **how)
    line = f"{closed.id} {closed.status}: {closed.summary}"
    print_result(opened, as_json, output.one_line(line, output.get_width()), **_get_fields(closed))


@command
@click.argument("titles", nargs=-1)
@click.option("--criteria", "-c", multiple=True, help="Success criteria, one for each title.")
@_scope_option
@click.option("--invalidate", metavar="ID", help="Give up this frame, and those planned below it.")
@click.option("--reason", default="", help="Why it is invalidated.")
@new_option
@_write_options
@session_options
def plan(
    titles: tuple[str, ...],
    criteria: tuple[str, ...],
    scope: Any,
    invalidate: str | None,
    reason: str,
    new: bool,
    session: str | None,
    frame: str | None,
    as_json: bool,
    **guards: Any,
) -> None:
    """Plan children of the current frame, and print their ids.

    \b
    Example:
      evs plan "Write the fix" "Update the docs"
      evs plan --invalidate f3 --reason "The docs are right."
    """
    if bool(titles) == bool(invalidate):
        raise click.UsageError("Give TITLES or --invalidate.")
    if criteria and len(criteria) != len(titles):
        raise click.UsageError("Give --criteria once for each title, or not at all.")
    opened = open_session(session, frame, start=bool(titles), new=new)
    if invalidate:
        ids = opened.invalidate(invalidate, reason, **guards)
    else:
        pairs = zip(titles, criteria or [""] * len(titles), strict=True)
        ids = opened.plan(*pairs, scope=scope, **guards)
    print_result(opened, as_json, "\n".join(ids), frames=[opened.info(name) for name in ids])


def _get_fields(value: Any) -> dict[str, Any]:
    return {name: getattr(value, name) for name in value.__struct_fields__}


@command
@session_argument
@click.option("--budget", type=TokenCount(), metavar="TOKENS", help="The size to stay within.")
@click.option("--focus", default="", metavar="TEXT", help="Add to the summariser's prompt.")
@click.option("--policies", "file", metavar="FILE", help="A TOML file of policies.")
@click.option("--dry-run", is_flag=True, help="Print the plan. Write nothing and call no model.")
@frame_option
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
    from evs.runtime.policies import Policies
    from evs.runtime.policies.runner import compact_session, preview_compaction

    policies = Policies.load(file) if file else Policies()
    log, stream = open_log(), find_stream(session)
    if dry_run:
        plan = preview_compaction(log, stream, policies, frame, budget)
        return output.show_result(plan, as_json, views.render_plan(plan))
    try:
        report = compact_session(log, stream, policies, frame, budget, focus)
    except ReadOnlySession as error:
        raise ReadOnlySession(f"{error} --dry-run shows the plan.") from None
    if report is None:
        output.remark(views.NOTHING_TO_COMPACT)
    return output.show_result(report, as_json, views.render_compaction(report) if report else [])


@command
@options.session_argument
@click.option("--at", metavar="SEQ|TIME", help="The last event to keep. By default, all.")
@click.option("--call", type=int, metavar="N", help="Keep what went into this call.")
@click.option("--id", "name", metavar="ID", help="The new session's id.")
@click.option("--files", is_flag=True, help="Put the files back too, from the snapshot there.")
@click.option("--yes", "-y", is_flag=True, help="With --files: do it, after the preview.")
def fork(
    at: str | None,
    call: int | None,
    name: str | None,
    files: bool,
    yes: bool,
    session: str | None,
    as_json: bool,
) -> None:
    """Start a session from any point of another, even an imported one, and print its id.

    \b
    Example:
      export EVS_SESSION=$(evs fork fix-auth --call 12)
    """
    if at is not None and call is not None:
        raise click.UsageError("Give --at or --call, not both.")
    parent = open_session(session, None)
    if at is not None:
        seq = options.resolve_point(options.open_history(parent.id), at)
    else:
        seq = parent.head if call is None else parent.context(call=call).seq
    if files and not _restore_files(parent, seq, name, yes):
        return
    made = parent.fork(seq, id=name)
    print_result(made, as_json, made.id, parent=parent.id, at=seq, frame=made.current.id)


def _restore_files(parent: "Session", seq: int, name: str | None, yes: bool) -> bool:
    from evs.cli.views.snapshot import confirm_restore
    from evs.runtime.workspace.steps import preview_at

    if name and options.open_log().find(name):
        raise click.ClickException(f"There is a session {name} already. Choose another id.")
    workspace, history = open_session_workspace(parent), options.open_history(parent.id)
    planned = preview_at(workspace, history, history.record(seq).seq)
    if not planned.changes:
        workspace.restore(planned)  # so that the snapshot is kept for the fork
        return True
    # Standard output is for the fork's id.
    with redirect_stdout(sys.stderr):
        return confirm_restore(workspace, planned, yes, as_json=False)
