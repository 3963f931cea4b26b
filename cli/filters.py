"""`--project`, `--agent`, `--tag`, `--since`, `--until` and `--limit`, alike everywhere."""

import os
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

import click

from evs.cli import output
from evs.cli.options import F, open_log

if TYPE_CHECKING:
    from evs.eventstore.records import Stream
    from evs.projections.catalog import SessionSummary
    from evs.projections.selection import Selection

TagFilters = tuple[tuple[str, str | None], ...]

_NAMED_DAYS = {"today": "0d", "yesterday": "1d"}
_AGO = re.compile(r"(\d+)([dw])")


def _parse_moment(
    _: click.Context, option: click.Parameter, value: str | None, *, times: bool
) -> datetime | None:
    """A local day as its first moment, or for `--until` as its last. With `times`, a moment too."""
    if value is None:
        return None
    text = value.strip()
    try:
        if times and ":" in text:
            moment = datetime.fromisoformat(text)
        else:
            moment = datetime.combine(
                _parse_day(text), time.max if option.name == "until" else time.min
            )
        return moment.astimezone()
    except (ValueError, OverflowError, OSError):
        forms = "2026-01-31, 2026-01-31T14:05" if times else "2026-01-31"
        raise click.BadParameter(
            f"{text!r} is no day. Write {forms}, today, yesterday, 7d or 2w."
        ) from None


def _parse_day(text: str) -> date:
    if ago := _AGO.fullmatch(_NAMED_DAYS.get(text.lower(), text.lower())):
        return date.today() - timedelta(days=int(ago[1]) * (7 if ago[2] == "w" else 1))
    return date.fromisoformat(text)


def _parse_tags(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> TagFilters:
    tags = []
    for text in given:
        key, equals, value = text.partition("=")
        if not key or (equals and not value):
            raise click.BadParameter(f"{text!r} is no tag. Write KEY=VALUE, or KEY for any value.")
        tags.append((key, value or None))
    return tuple(tags)


def _parse_new_tags(
    _: click.Context, __: click.Parameter, given: tuple[str, ...]
) -> dict[str, str]:
    pairs = [text.partition("=") for text in given]
    for text, (key, _equals, value) in zip(given, pairs, strict=True):
        if not (key.strip() and value):
            raise click.BadParameter(f"{text!r} is no tag. Write KEY=VALUE, such as user=ada.")
    return {key: value for key, _equals, value in pairs}


def new_tags_option(flag: str, help: str) -> Callable[[F], F]:
    """Add `new_tags`: those to set, where the filter `tags` chooses."""
    return click.option(
        flag, "new_tags", multiple=True, callback=_parse_new_tags, metavar="KEY=VALUE", help=help
    )


def filter_options(*, times: bool = False) -> Callable[[F], F]:
    """Add `project`, `agent`, `tags`, `since` and `until`."""
    metavar, noun = ("DAY|TIME", "day or time") if times else ("DAY", "day")
    options = (
        click.option("--project", metavar="DIR", help="Only sessions in or below this folder."),
        click.option("--agent", metavar="NAME", help="Only this agent's sessions, such as codex."),
        click.option(
            "--tag",
            "tags",
            multiple=True,
            callback=_parse_tags,
            metavar="KEY[=VALUE]",
            help="Only sessions with this tag. Repeat it to require several.",
        ),
        click.option(
            "--since",
            callback=partial(_parse_moment, times=times),
            metavar=metavar,
            help=f"From this {noun} on: 2026-01-31, yesterday, 7d.",
        ),
        click.option(
            "--until",
            callback=partial(_parse_moment, times=times),
            metavar=metavar,
            help=f"Up to and including this {noun}.",
        ),
    )

    def add(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return add


def check_order(since: datetime | None, until: datetime | None) -> None:
    if since and until and since > until:
        raise click.UsageError("--since is after --until.")


def selection_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the filters, and pass them to the command as one `selection`."""

    @filter_options()
    @wraps(command)
    def with_selection(
        project: str | None,
        agent: str | None,
        tags: TagFilters,
        since: datetime | None,
        until: datetime | None,
        **others: Any,
    ) -> None:
        from evs._project import notice_projects
        from evs.projections.selection import Selection

        notice_projects([project and os.path.abspath(os.path.expanduser(project))])
        check_order(since, until)
        first, last = (moment.date() if moment else None for moment in (since, until))
        command(selection=Selection(project, agent, first, last, tags=tags), **others)

    return with_selection


def limit_option(help: str) -> Callable[[F], F]:
    return click.option("--limit", "-n", type=click.IntRange(min=0), metavar="N", help=help)


def warn_of_damage(stream: "Stream", error: Exception) -> None:
    output.warn(f"{stream.session}: {error}")


def report_no_match(selection: "Selection", known: "list[SessionSummary] | None" = None) -> None:
    """Say so, with what is `known`, or in the store, where a filter seems to be misspelt."""
    from evs.projections.catalog import iter_summaries
    from evs.projections.selection import has_tag, ran_under

    if known is None:
        known = [summary for _, summary in iter_summaries(open_log(), on_damage=lambda *_: None)]
    agents, project, hint = sorted({summary.agent for summary in known}), selection.project, ""
    if selection.agent and selection.agent not in agents:
        hint = f" The agents are {', '.join(agents)}."
    elif project and not any(summary.folder for summary in known):
        hint = " None has a folder, which --no-content leaves out of a dataset."
    elif project and not any(ran_under(summary, project) for summary in known):
        hint = f" None ran in or below {os.path.abspath(os.path.expanduser(project))}."
        folders = {summary.folder or "" for summary in known}
        if named := sorted(f for f in folders if os.path.basename(f.rstrip("/")) == project):
            hint += f" --project takes a path, such as {named[0]}."
    elif missing := [tag for tag in selection.tags if not any(has_tag(s, *tag) for s in known)]:
        key = missing[0][0]
        values = sorted({summary.tags[key] for summary in known if key in summary.tags})
        names = values or sorted({name for summary in known for name in summary.tags})
        listed = output.one_line(", ".join(names), 200)
        hint = f" The {f'values of {key}' if values else 'tags'} are {listed}."
        hint = hint if names else " None has a tag."
    output.remark(f"No session matches.{hint}" if known else "No sessions yet. Run `evs import`.")
