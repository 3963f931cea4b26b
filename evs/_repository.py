"""Which repository a logged folder belongs to. The folder may be gone, or on another machine."""

import configparser
import os
import re
from pathlib import Path
from typing import NamedTuple

from evs._files import read_text
from evs._project import find_project_root, is_local_path
from evs.errors import EvsError

GIT_FILE_MAX_BYTES = 1 << 20
CLONES_MAX = 8
"""How long a chain of local clones is followed."""

_REMOTE = re.compile(
    r"(?:[a-z][a-z+]*://(?:[^/]*@)?(?P<host>[^/:]+)(?::\d+)?/"
    r"|(?:[^/]*@)?(?P<ssh>[^/\\:]{2,}):(?!//))"
    r"(?P<path>[^?#]+)",
    re.IGNORECASE,
)
# Where agents and common habits put worktrees: under the home folder, in the checkout or beside it.
_AGENT_WORKTREE = re.compile(r".*?/(?:\.codex/worktrees/[^/]+|\.cursor/worktrees)/[^/]+")
_WORKTREE = re.compile(r"(.*?[^/])(?:/\.claude/worktrees|/\.worktrees?|[-.]worktrees)/.")


class Checkout(NamedTuple):
    folder: str
    """Its root. For a worktree, that of the main checkout."""
    origin: str | None = None
    """The remote as `host/path`. Without one, the folder, if it is here. None if it is unknown."""

    @property
    def name(self) -> str:
        last = re.split(r"[/\\]", self.origin or self.folder)[-1]
        return last.removesuffix(".git").lower() or self.folder


def find_checkout(folder: str, remote: str | None = None) -> Checkout:
    """Return the checkout that holds a folder, by the logged remote, the disk, or else the path."""
    root, origin = _guess_root(folder), None
    if found := _find_local_root(resolve_folder(folder)):
        root, origin = _read_checkout(found)
    return Checkout(root, remote or origin)


def resolve_folder(folder: str) -> str:
    """Return the folder if it is here, or else the checkout that its path suggests."""
    return folder if os.path.isdir(folder) else _guess_root(folder)


def parse_remote(url: str | None) -> str | None:
    """Return a git URL as `host/path`, without credentials. None if it names no host."""
    if not (match := _REMOTE.match((url or "").strip())):
        return None
    path = match["path"].strip("/").removesuffix(".git")
    return f"{match['host'] or match['ssh']}/{path}".lower()


def list_parents(folder: str) -> list[str]:
    """Return the folders above a checkout's, the nearest first."""
    return [folder[:at] for at in range(len(folder) - 1, 0, -1) if folder[at] == "/"]


def _guess_root(folder: str) -> str:
    path = folder.replace("\\", "/").rstrip("/") or "/"
    if match := _AGENT_WORKTREE.match(path):
        return match[0]
    return match[1] if (match := _WORKTREE.match(path)) else path


def _find_local_root(folder: str) -> Path | None:
    """Return the project's root, if the folder or a repository above it is on this disk."""
    root = find_project_root(folder) if is_local_path(folder) else None
    return root if root and os.path.isdir(root) else None


def _read_checkout(root: Path) -> tuple[str, str | None]:
    """Return the main checkout's folder and its origin. A local clone has its source's origin."""
    main = None
    for _ in range(CLONES_MAX):
        try:
            git = _find_git_folder(root)
            url = _read_remote_url(git)
        except (OSError, ValueError, EvsError, configparser.Error):
            if main is None and os.path.lexists(root / ".git"):  # such as a pruned worktree
                return _guess_root(str(root)), None
            break
        root = git.parent if git.name in (".git", ".bare") else git
        main = main or root
        if remote := parse_remote(url):
            return str(main), remote
        if not url or "\0" in url:
            break
        root = Path(os.path.realpath(root / url.removeprefix("file://")))
    return str(main or root), str(root)


def _find_git_folder(root: Path) -> Path:
    """Return the folder that a repository's worktrees share."""
    git = root / ".git"
    if git.is_file():
        git = root / read_text(git, GIT_FILE_MAX_BYTES).removeprefix("gitdir:").strip()
        if (git / "commondir").is_file():
            git /= read_text(git / "commondir", GIT_FILE_MAX_BYTES).strip()
    elif (root / "HEAD").is_file():  # a bare repository
        git = root
    return Path(os.path.realpath(git))


def _read_remote_url(git: Path) -> str | None:
    """A fork names what it was forked from `upstream`, which is what a team has in common."""
    config = configparser.RawConfigParser(strict=False, allow_no_value=True)
    lines = read_text(git / "config", GIT_FILE_MAX_BYTES, warn=False).splitlines()
    config.read_file(line.strip() for line in lines)
    remotes = sorted(name for name in config.sections() if name.startswith("remote "))
    names = ('remote "upstream"', 'remote "origin"', *remotes)
    urls = (config.get(name, "url", fallback=None) for name in names)
    return next((url.strip('"') for url in urls if url), None)
