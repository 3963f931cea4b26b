"""Cost, peak, compactions and tokens read again, by agent, project, tool or tag."""

from collections.abc import Iterable, Mapping
from datetime import date
from typing import Any

from msgspec import Struct, structs

from evs.errors import EvsError
from evs.eventstore.log import Log, OnDamage
from evs.projections.catalog import SessionSummary, iter_summaries
from evs.projections.projects import Project, find_projects
from evs.projections.selection import ALL_SESSIONS, Selection
from evs.projections.stats import (
    LOADS_SHOWN,
    Breakdown,
    CallStats,
    Stats,
    ToolStats,
    load_breakdowns,
    sum_stats,
)
from evs.providers.models import ModelCatalog

GROUPINGS = ("agent", "project", "tool")
TAG_PREFIX = "tag:"

SessionDays = tuple[SessionSummary, Mapping[date, Breakdown]]
"""A session with its figures for each day."""


class Group(Struct, kw_only=True):
    """The sessions of one agent, project or tag, or the results of one tool."""

    name: str | None
    """None for the sessions with no folder or no such tag, and if a dataset has only `key`."""
    key: str | None = None
    """A project's opaque key."""
    by_name: bool = False
    """A guess: only the name of their folders joins some of a project's checkouts."""
    sessions: int
    calls: int
    """For a tool, those whose prompt held its results."""
    cost: float | None
    """For a tool, its results' share of what those prompts cost."""
    cost_at_least: bool
    cost_estimated: bool = False
    peak_prompt_tokens: int | None
    """For a tool, the most that its results took of one prompt."""
    compactions: int
    """For a tool, those that removed results of its."""
    reread_tokens: int
    results: int | None = None
    carried_tokens: int | None = None


class GroupedStats(Struct):
    by: str
    groups: list[Group]
    """The dearest first."""
    whole: Stats

    def to_json(self, top: int = LOADS_SHOWN) -> dict[str, Any]:
        groups = [structs.asdict(group) for group in self.groups]
        return {"by": self.by, "groups": groups, **self.whole.to_json(top)}


def parse_grouping(by: str) -> str:
    """Return `by` if it is one of `GROUPINGS` or `tag:KEY`, and raise `EvsError` if not."""
    if by in GROUPINGS or (by.startswith(TAG_PREFIX) and by != TAG_PREFIX):
        return by
    raise EvsError(f"Cannot group by {by!r}. Choose {', '.join(GROUPINGS)} or {TAG_PREFIX}KEY.")


def compute_groups(
    log: Log,
    models: ModelCatalog,
    by: str,
    selection: Selection = ALL_SESSIONS,
    on_damage: OnDamage | None = None,
    *,
    project_key: str | None = None,
) -> GroupedStats:
    """Return the selected sessions of a store in groups. A filter never changes their projects.

    `project_key` narrows the selection to one project.
    """
    parse_grouping(by)
    summaries = {s.id: s for _, s in iter_summaries(log, on_damage=lambda *_: None)}
    projects = find_projects(summaries.values()) if by == "project" or project_key else {}
    streams = selection.streams(log, on_damage)
    if project_key:
        members = {name for name, project in projects.items() if project.key == project_key}
        streams = [stream for stream in streams if stream.session in members]
    loaded = load_breakdowns(log, models, streams, on_damage)
    sessions = ((summaries[s.session], days) for s, days in loaded if s.session in summaries)
    return group_sessions(sessions, by, selection, projects)


def group_sessions(
    sessions: Iterable[SessionDays], by: str, selection: Selection, projects: Mapping[str, Project]
) -> GroupedStats:
    """Add up each group over the selected days. `projects` is by session."""
    members: dict[Project | str | None, int] = {}
    totals: dict[Project | str | None, CallStats] = {}

    def note(summary: SessionSummary, days: Mapping[date, Breakdown]) -> Mapping[date, Breakdown]:
        parts = [part for day, part in days.items() if selection.overlaps(day, day)]
        if by == "tool":
            for tool in {tool for part in parts for tool in (*part.tools, *part.tool_costs)}:
                members[tool] = members.get(tool, 0) + 1
        elif parts or not days:
            label = projects.get(summary.id) if by == "project" else _find_label(summary, by)
            members[label] = members.get(label, 0) + 1
            total = totals.setdefault(label, CallStats())
            for part in parts:
                total.add(part.total)
        return days

    whole = sum_stats((note(*session) for session in sessions), selection, None)
    groups = [
        _describe_tool(str(label), count, whole.breakdown)
        if by == "tool"
        else _describe_sessions(label, count, totals[label])
        for label, count in members.items()
    ]
    groups.sort(key=lambda g: (-round(g.cost or 0, 9), -g.calls, g.name or g.key or ""))
    return GroupedStats(by, groups, whole)


def _find_label(summary: SessionSummary, by: str) -> str | None:
    return summary.agent if by == "agent" else summary.tags.get(by.removeprefix(TAG_PREFIX))


def _describe_sessions(label: Project | str | None, sessions: int, total: CallStats) -> Group:
    project = label if isinstance(label, Project) else None
    return Group(
        name=label.name if isinstance(label, Project) else label,
        key=project.key if project else None,
        by_name=bool(project and project.by_name),
        sessions=sessions,
        calls=total.calls,
        cost=total.cost,
        cost_at_least=total.cost_at_least,
        peak_prompt_tokens=total.peak_prompt_tokens or None,
        compactions=total.compactions,
        reread_tokens=total.reread_tokens,
    )


def _describe_tool(tool: str, sessions: int, whole: Breakdown) -> Group:
    costs, load = whole.tool_costs.get(tool, ToolStats()), whole.tools.get(tool)
    return Group(
        name=tool,
        sessions=sessions,
        calls=costs.calls,
        cost=costs.cost,
        cost_at_least=costs.cost is not None and costs.unpriced_calls > 0,
        cost_estimated=True,
        peak_prompt_tokens=costs.peak_tokens or None,
        compactions=costs.compactions,
        reread_tokens=costs.reread_tokens,
        results=load.results if load else 0,
        carried_tokens=load.carried_tokens if load else 0,
    )
