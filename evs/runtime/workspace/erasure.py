"""Finding a text in the snapshots of every project, and removing the snapshots that hold it."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial

from msgspec import Struct, structs

from evs._files import data_folder
from evs._project import list_project_roots
from evs.errors import EvsError, WorkspaceError
from evs.runtime.maintenance.erasure import is_in_file, make_redactor
from evs.runtime.workspace.git import Git, iter_objects
from evs.runtime.workspace.snapshots import SnapshotStore

_TREE_ENTRY = re.compile(rb"\d+ ([^\0]+)\0(.{20})", re.DOTALL)


class HoldingSnapshot(Struct, frozen=True):
    id: str
    time: int
    project: str | None
    """Where its project was last seen, if that is known."""
    file: str
    """One that has the text in its content or its name, already redacted."""


class SnapshotFindings(Struct):
    holding: list[HoldingSnapshot] = []
    """Their files stay as they were, since a redacted file could not be restored."""
    labels: list[str] = []
    """The snapshots whose labels have the text."""
    unsearched: list[str] = []
    """The repositories that could not be read, with the reason."""


def erase_in_snapshots(texts: set[str], *, confirmed: bool, detected: bool) -> SnapshotFindings:
    """Find the snapshots whose files hold a text. If `confirmed`, redact it in all else."""
    found = SnapshotFindings()
    if not (texts and (stores := _list_stores())):
        return found
    redactor = make_redactor(texts, detected)
    holds, redact = partial(is_in_file, redactor), redactor.text
    roots = {}
    with suppress(EvsError):  # without the list of projects, the snapshots still have their ids
        roots = list_project_roots()
    for store in stores:
        root = roots.get(store.repository.parent.name)
        project = redact(str(root)) if root else None
        try:
            with store.locked():
                matches, trees = _search(store.git, holds)
                snapshots = store.all()
                labelled = [one for one in snapshots if redact(one.label) != one.label]
                find_file = _make_file_finder(matches, trees, holds)
                for one in snapshots if matches else ():
                    listed = [*one.skipped, *one.files.manifest.modes]
                    named = (path for path in listed if holds(os.fsencode(path)))
                    if file := find_file(one.files.tree) or next(named, None):
                        held = HoldingSnapshot(one.id, one.time, project, redact(file))
                        found.holding.append(held)
                found.labels += [one.id for one in labelled]
                if confirmed and (matches or labelled):
                    for one in labelled:
                        store.replace(structs.replace(one, label=redact(one.label)))
                    store.purge([])
        except (WorkspaceError, OSError) as error:
            found.unsearched.append(f"the snapshots in {store.repository}, unsearched: {error}")
    return found


def remove_snapshots(ids: Iterable[str]) -> list[str]:
    """Remove the snapshots with these whole ids, of whichever projects. Return the ids found."""
    wanted, removed, failure = set(ids), [], None
    for store in _list_stores():
        with store.locked():
            try:
                own = [name for name in store.list_ids() if name in wanted]
            except WorkspaceError as error:
                own, failure = [], WorkspaceError(f"Cannot read {store.repository}. {error}")
            if own:
                store.purge(own)
                removed += own
    if failure and not wanted.issubset(removed):
        raise failure
    return removed


def _list_stores() -> list[SnapshotStore]:
    """Return each project's snapshots. The project's folder may be gone."""
    repositories = sorted(data_folder().resolve().glob("snapshots/*/objects.git"))
    return [SnapshotStore(Git.own(each, each.parent), each) for each in repositories]


def _search(git: Git, holds: Callable[[bytes], bool]) -> tuple[set[str], dict[str, bytes]]:
    """Return the objects that hold the text, and every tree. Each object is read once."""
    matches, trees = set(), {}
    for name, kind, data in iter_objects(git):
        if kind == "tree":
            trees[name] = data
        if holds(data):
            matches.add(name)
    return matches, trees if matches else {}


def _make_file_finder(
    matches: set[str], trees: dict[str, bytes], holds: Callable[[bytes], bool]
) -> Callable[[str], str | None]:
    @cache
    def find_file(tree: str) -> str | None:
        for name, binary_id in _TREE_ENTRY.findall(trees.get(tree, b"")):
            child, path = binary_id.hex(), os.fsdecode(name)
            if child in trees and (inner := find_file(child)):
                return f"{path}/{inner}"
            if (child in matches and child not in trees) or (tree in matches and holds(name)):
                return path
        return None

    return find_file
