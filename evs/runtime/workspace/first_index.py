"""A head start for the first capture: the project's index, and the objects that it names.

The project's objects are an alternate for this one step. They are copied into a pack, still
compressed, so that no snapshot depends on them, and git never refreshes their times.
"""

import os
import shutil
from pathlib import Path

from evs.errors import WorkspaceError
from evs.runtime.workspace.git import Git, join_nul, split_nul

_CONVERTING = ("filter", "ident", "working-tree-encoding")


def borrow_index(project: Git, own: Git, index: Path, objects: Path, file_max_bytes: int) -> None:
    """Start `index` as the project's, less each entry whose blob may not be the file's bytes."""
    places = project.line("rev-parse", "--git-path", "index", "--git-path", "objects")
    their_index, their_objects = (project.folder / line for line in places.split("\n"))
    staging = index.with_suffix(".borrowed")
    lender = own.setting(
        GIT_INDEX_FILE=staging,
        GIT_ALTERNATE_OBJECT_DIRECTORIES='"{}"'.format(
            str(their_objects).replace("\\", "\\\\").replace('"', '\\"')
        ),
    )
    try:
        # With its time kept, git still doubts the entries that are as new as the index.
        shutil.copy2(their_index, staging)
        blobs, doubtful = _sort_entries(project, lender, file_max_bytes)
        if not blobs:
            return
        lender("update-index", "-z", "--force-remove", "--stdin", given=join_nul(doubtful))
        wanted = "".join(f"{blob}\n" for blob in blobs).encode()
        lender("pack-objects", "-q", "--window=0", str(objects / "pack" / "pack"), given=wanted)
        staging.replace(index)
    except (WorkspaceError, FileNotFoundError):
        return  # no index yet, a split one, or another hash function: every file is read instead
    finally:
        staging.unlink(missing_ok=True)


def _sort_entries(project: Git, lender: Git, file_max_bytes: int) -> tuple[set[str], set[str]]:
    """The blobs that are worth copying, and the paths that must be read from the disk."""
    entries, doubtful = {}, set()
    for entry in split_nul(lender("ls-files", "-z", "--stage", "-v")):
        facts, path = entry.split("\t", 1)
        tag, mode, blob, stage = facts.split()
        # Other tags mark entries that git does not compare with the disk.
        if tag == "H" and stage == "0" and mode != "160000":
            entries[path] = blob
        else:
            doubtful.add(path)

    fields = split_nul(
        project("check-attr", "-z", "--stdin", *_CONVERTING, given=join_nul(entries))
    )
    for path, value in zip(fields[::3], fields[2::3], strict=True):
        if value not in ("unspecified", "unset"):
            doubtful.add(path)

    asked = "".join(f"{blob}\n" for blob in entries.values()).encode()
    sizes = lender("cat-file", "--batch-check=%(objectsize)", "--buffer", given=asked).splitlines()
    for path, size in zip(entries, sizes, strict=True):
        # Converted line ends show as a different size.
        if not size.isdigit() or not _read_size(lender.folder, path) == int(size) <= file_max_bytes:
            doubtful.add(path)
    return {blob for path, blob in entries.items() if path not in doubtful}, doubtful


def _read_size(folder: Path, path: str) -> int | None:
    try:
        return os.lstat(os.path.join(folder, path)).st_size
    except OSError:
        return None
