"""Which sessions go in which files, and which files an export has to write."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from evs.parquet.folder import ManifestEntry

PART_MAX_EVENTS = 250_000
EMPTY_PART = "month=none/part-00000.parquet"
"""Stands in while there are no sessions, since a glob without a file is an error in DuckDB."""

Parts = dict[str, dict[str, ManifestEntry]]


@dataclass(frozen=True)
class PartRewrite:
    part: str
    kept: frozenset[str]
    """Sessions whose rows are copied from the part's present files."""
    fresh: tuple[str, ...]
    """Sessions whose rows are made from the store."""


def assign_parts(
    before: Parts, wanted: Mapping[str, ManifestEntry], month_of: Callable[[str], str]
) -> Parts:
    """Give each session a part. It keeps that for good, so no two files ever hold its rows."""
    parts = {
        part: {session: wanted[session] for session in held if session in wanted}
        for part, held in before.items()
    }
    placed = {session for held in parts.values() for session in held}
    sizes = {part: sum(h.events for h in held.values()) for part, held in parts.items()}
    latest = {part.partition("/")[0]: part for part in sorted(parts)}
    number = max((int(re.findall(r"\d+", part)[-1]) for part in parts), default=0)
    for session, held in wanted.items():
        if session in placed:
            continue
        month = f"month={month_of(session)}"
        part = latest.get(month)
        if part is None or (sizes[part] and sizes[part] + held.events > PART_MAX_EVENTS):
            number += 1
            part = latest[month] = f"{month}/part-{number:05}.parquet"
            parts[part], sizes[part] = {}, 0
        parts[part][session] = held
        sizes[part] += held.events
    return {part: held for part, held in parts.items() if held} or {EMPTY_PART: {}}


def plan_rewrites(
    before: Parts, after: Parts, is_whole: Callable[[str], bool]
) -> list[PartRewrite]:
    """The parts that change, those that give up calls before those that may take them over."""
    found = []
    for part in before | after:
        old, new = before.get(part, {}), after.get(part, {})
        whole = part in before and is_whole(part)
        if old != new or not whole or part not in after:
            kept = frozenset(s for s, held in new.items() if whole and old.get(s) == held)
            found.append(PartRewrite(part, kept, tuple(s for s in new if s not in kept)))

    def gives_up_calls(rewrite: PartRewrite) -> bool:
        new = after.get(rewrite.part, {})
        return any(
            session not in new or new[session].repeated_calls > held.repeated_calls
            for session, held in before.get(rewrite.part, {}).items()
        )

    return sorted(found, key=lambda rewrite: (not gives_up_calls(rewrite), rewrite.part))


def interim_parts(before: Parts, after: Parts, changing: list[PartRewrite]) -> Parts:
    """What is true of the files at every moment of an export, and so after a kill."""
    parts = dict(before)
    for rewrite in changing:
        either = after.get(rewrite.part, {}) | before.get(rewrite.part, {})
        parts[rewrite.part] = {
            session: held
            if session in rewrite.kept
            else ManifestEntry("", held.events, held.repeated_calls)
            for session, held in either.items()
        }
    return parts
