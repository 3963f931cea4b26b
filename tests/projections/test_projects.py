"""One repository is one project, whatever its worktrees and checkouts."""

import shutil
import subprocess
from types import SimpleNamespace

import pytest

from evs._repository import parse_remote
from evs.projections.projects import find_projects


def find(*places):
    """The project of each folder, or of each pair of a folder and its logged remote."""
    pairs = [place if isinstance(place, tuple) else (str(place), None) for place in places]
    sessions = [SimpleNamespace(id=n, folder=f, remote=r) for n, (f, r) in enumerate(pairs)]
    found = find_projects(sessions)
    return [found.get(session.id) for session in sessions]


def names(*places):
    return [project.name for project in find(*places)]


def git(folder, *words):
    identity = ("-c", "user.name=A", "-c", "user.email=a@example.com")
    subprocess.run(["git", "-C", folder, *identity, *words], check=True, capture_output=True)


def make_repository(folder, **remotes):
    folder.mkdir(parents=True)
    git(folder, "init")
    git(folder, "commit", "--allow-empty", "-m", "Start")
    for name, url in remotes.items():
        git(folder, "remote", "add", name, url)
    return folder


@pytest.mark.parametrize("remotes", [{}, {"origin": "git@example.com:team/shop.git"}])
def test_worktrees_clones_and_subfolders_on_this_disk(tmp_path, remotes):
    main = make_repository(tmp_path / "shop", **remotes)
    git(main, "worktree", "add", tmp_path / "hotfix")
    git(tmp_path, "clone", main, "second")
    (tmp_path / "hotfix/src").mkdir()
    gone = main / ".worktrees/removed"
    (project,) = set(find(main, tmp_path / "hotfix/src", tmp_path / "second", gone, main / "old"))
    assert (project.name, project.by_name) == ("shop", False)


def test_a_fork_belongs_to_its_upstream(tmp_path):
    team = make_repository(tmp_path / "a", origin="https://example.com/Team/shop")
    fork = make_repository(
        tmp_path / "b", origin="git@example.com:me/shop", upstream="git@example.com:team/shop.git"
    )
    assert names(team, fork) == ["shop", "shop"]


def test_repositories_of_one_name_stay_apart_where_that_is_known(tmp_path):
    one, other = (make_repository(tmp_path / side / "api") for side in "ab")
    assert names(one, other) == [str(one), str(other)]
    logged = ("/x/api", "example.com/a/api"), ("/y/api", "example.com/b/api")
    assert names(*logged, "/y/api", "/z/api") == [r for _, r in logged] + [logged[1][1], "api"]


def test_a_worktree_whose_repository_is_gone(tmp_path):
    main = make_repository(tmp_path / "old/shop")
    git(main, "worktree", "add", tmp_path / "shop-worktrees/fix")
    shutil.rmtree(main)
    assert names(tmp_path / "shop-worktrees/fix") == ["shop"]


def test_folders_of_other_machines_are_joined_by_name_and_marked():
    own = ["/Users/a/shop/", "/Users/a/shop/.worktrees/a/fix", "/Users/a/shop.worktrees/fix"]
    own += [
        "/Users/a/shop/.claude/worktrees/x/src",
        "/Users/a/shop-worktrees/1",
        "/Users/a/shop/ui",
    ]
    assert [(p.name, p.by_name) for p in set(find(*own))] == [("shop", False)]
    others = ["C:\\code\\Shop", "/h/.codex/worktrees/a1b2/shop/ui", "/h/.cursor/worktrees/shop/xyz"]
    assert [(p.name, p.by_name) for p in set(find(*own, *others))] == [("shop", True)]


def test_a_folder_of_repositories_does_not_swallow_them():
    assert names("/Users/a", "/Users/a/shop", "/Users/a/blog") == ["a", "shop", "blog"]


def test_a_logged_remote_names_its_folder_and_may_move():
    places = ("/w/copy", "example.com/old/shop"), ("/w/copy", "example.com/new/shop"), "/w/copy"
    assert names(*places) == ["shop"] * 3
    assert names(("/w", "example.com/a/shop"), ("/w", "example.com/a/blog")) == ["shop", "blog"]


def test_the_key_is_the_same_in_every_store():
    (alone,), (_, among, nowhere) = find("/a/shop"), find("/b/blog", "/b/shop", (None, None))
    assert (alone.key, nowhere) == (among.key, None)
    assert "shop" not in alone.key
    assert len({project.key for project in find("/a/shop", "/a/blog", "\0", "/\ud800")}) == 4


@pytest.mark.parametrize(
    ("url", "remote"),
    [
        ("https://me:p@ss@example.com:8443/Team/shop.git/?token=1", "example.com/team/shop"),
        ("ssh://git@example.com/team/shop", "example.com/team/shop"),
        ("git@example.com:team/shop.git", "example.com/team/shop"),
        ("file:///srv/shop.git", None),
        ("C:\\code\\shop", None),
        ("../shop", None),
    ],
)
def test_a_remote_is_kept_without_its_credentials(url, remote):
    assert parse_remote(url) == remote
