"""Choosing sessions by project, agent and date."""

import os
from dataclasses import dataclass
from datetime import date, datetime

from evs.eventstore.cache import OnDamage
from evs.eventstore.log import Log
from evs.eventstore.records import Stream
from evs.projections.catalog import SessionSummary, is_in_project, iter_summaries


@dataclass(frozen=True)
class Selection:
    """The sessions that meet every condition given. Days are local, and both ends count."""

    project: str | os.PathLike[str] | None = None
    agent: str | None = None
    since: date | None = None
    until: date | None = None
    session: str | None = None

    def streams(self, log: Log, on_damage: OnDamage | None = None) -> list[Stream]:
        streams = [stream for stream in log.sessions() if self.session in (None, stream.session)]
        if not (self.project or self.agent or self.since or self.until):
            return streams
        return [
            s for s, summary in iter_summaries(log, streams, on_damage) if self.matches(summary)
        ]

    def overlaps(self, first: date, last: date) -> bool:
        return last >= (self.since or date.min) and first <= (self.until or date.max)

    def matches(self, summary: SessionSummary) -> bool:
        return (
            self.agent in (None, summary.agent)
            and (not self.project or is_in_project(summary, self.project))
            and self.overlaps(local_day(summary.started), local_day(summary.ended))
        )


ALL_SESSIONS = Selection()


def local_day(time: int) -> date:
    try:
        return datetime.fromtimestamp(time // 1_000_000).date()
    except (ValueError, OverflowError, OSError):  # a log's clock can say anything
        return date.max if time > 0 else date.min
