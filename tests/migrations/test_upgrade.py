import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from evs.errors import NewerRelease
from evs.eventstore.db import schema
from evs.eventstore.log import Log
from evs.migrations import triggers, upgrade
from tests.support.postgres import sql
from tests.support.stores import Child, become_the_next_release, said, texts

pytestmark = pytest.mark.usefixtures("location")


@pytest.fixture
def old_store(location):
    with Log() as log:
        log.start("s", [said("a"), said("b")])
    return location


def test_the_revisions_make_the_tables_that_the_code_expects(log):
    assert max(upgrade.known_revisions()) == schema.REVISION
    options = {"version_table": "evs_version", "compare_server_default": True}
    with log.snapshot(), log.database.core_connection() as connection:
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, schema.metadata) == []


def test_concurrent_openers_upgrade_once_and_the_guards_survive(old_store, monkeypatch):
    def open_and_write(number):
        with Log() as log:
            log.append(log.find("s"), [said(str(number))])

    with monkeypatch.context() as release:
        become_the_next_release(release)
        for child in [Child(open_and_write, number) for number in range(6)]:
            child.result()
        with Log() as log:
            assert sorted(texts(log, "s")) == list("012345ab")
            with log.snapshot(), log.database.core_connection() as connection:
                assert triggers.find_missing(connection) == []
    assert sql(old_store, "SELECT count(added) FROM events") == [(0,)]
    with pytest.raises(Exception, match="events cannot be changed"):
        sql(old_store, "DELETE FROM events")
    with pytest.raises(NewerRelease):
        Log()


def test_an_upgrade_that_fails_leaves_the_old_store(old_store, monkeypatch):
    with monkeypatch.context() as release:
        become_the_next_release(release)
        release.setattr(triggers, "install", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            Log()
    with pytest.raises(Exception, match="added"):
        sql(old_store, "SELECT added FROM events")
    with Log() as log:
        assert texts(log, "s") == ["a", "b"]
