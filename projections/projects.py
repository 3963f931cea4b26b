"""Which sessions are one project: a repository, whatever its worktrees and checkouts."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cache

from msgspec import Struct

from evs._repository import Checkout, find_checkout, list_parents, resolve_folder
from evs.projections.catalog import SessionSummary

_KEY_BYTES = 8


class Project(Struct, frozen=True):
    key: str
    """A digest of `name`, and so the same in everyone's dataset."""
    name: str | None
    """The repository's name, or its origin if another has that name. None if it was left out."""
    by_name: bool = False
    """A guess: nothing but the name of their folders joins some of its checkouts."""


def find_projects(summaries: Iterable[SessionSummary]) -> dict[str, Project]:
    """Return each session's project. A session whose log names no folder has none."""
    return join_checkouts(find_checkouts(summaries))


def find_checkouts(summaries: Iterable[SessionSummary]) -> dict[str, Checkout]:
    """Return where each session ran. A subfolder counts as the known repository above it."""
    locate = cache(find_checkout)
    placed = [(s, locate(resolve_folder(s.folder), s.remote)) for s in summaries if s.folder]
    roots = {c.folder: c for s, c in placed if c.origin is None and c.folder != s.folder}
    roots |= {c.folder: c for _, c in placed if c.origin and c.origin != c.folder}

    @cache
    def lift(checkout: Checkout) -> Checkout:
        above = () if checkout.origin else list_parents(checkout.folder)
        return next((roots[folder] for folder in above if folder in roots), checkout)

    return {summary.id: lift(checkout) for summary, checkout in placed}


def join_checkouts(checkouts: Mapping[str, Checkout]) -> dict[str, Project]:
    """Return the project of each checkout, under the same keys.

    Checkouts with one origin are one project. One whose origin is unknown takes that of another
    session in its folder, or else joins the only repository of its name.
    """
    distinct = set(checkouts.values())
    known: dict[str, set[Checkout]] = defaultdict(set)
    for checkout in distinct:
        if checkout.origin:
            known[checkout.folder].add(checkout)
    settled = {checkout: _settle(checkout, known[checkout.folder]) for checkout in distinct}
    namesakes: dict[str, set[Checkout]] = defaultdict(set)
    for checkout in settled.values():
        namesakes[checkout.name].add(checkout)
    projects = {c: p for name, some in namesakes.items() for c, p in _split(name, some).items()}
    return {key: projects[settled[checkout]] for key, checkout in checkouts.items()}


def _settle(checkout: Checkout, in_folder: Collection[Checkout]) -> Checkout:
    if checkout.origin or len({other.name for other in in_folder}) != 1:
        return checkout
    return min(in_folder)


def _split(name: str, checkouts: set[Checkout]) -> dict[Checkout, Project]:
    """Tell apart the repositories of one name. Two origins in one folder are a moved repository."""
    leaders: dict[str, str] = {}

    def lead(origin: str) -> str:
        while (leader := leaders.setdefault(origin, origin)) != origin:
            origin = leader
        return origin

    first_in: dict[str, str] = {}
    for each in checkouts:
        if each.origin:
            one, other = sorted(
                (lead(each.origin), lead(first_in.setdefault(each.folder, each.origin)))
            )
            leaders[other] = one
    repositories = {lead(origin) for origin in leaders}
    unknown = sum(each.origin is None for each in checkouts)
    if len(repositories) <= 1:
        return dict.fromkeys(checkouts, _name_project(name, unknown + len(repositories) > 1))
    rest = _name_project(name, unknown > 1)
    return {c: _name_project(lead(c.origin), False) if c.origin else rest for c in checkouts}


def _name_project(name: str, by_name: bool) -> Project:
    text = name.encode("utf-8", "surrogatepass")
    key = hashlib.blake2b(text, digest_size=_KEY_BYTES, person=b"evs project").hexdigest()
    return Project(key, name, by_name)
