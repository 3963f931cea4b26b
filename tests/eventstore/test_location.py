import pytest

import evs


@pytest.mark.parametrize(
    "location",
    ["file:a b.db", "file:a%20b.db?mode=rwc", "sqlite:///file:a b.db?uri=true", "file://{}/a b.db"],
)
def test_a_file_uri_opens_the_file_that_it_names(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with evs.open("a b.db") as store:
        store.session("kept")
    with evs.open(location.format(tmp_path)) as store:
        assert [stream.session for stream in store.log.sessions()] == ["kept"]
    assert not list(tmp_path.glob("file*"))


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("file:a.db?mode=ro", "`mode`"),
        ("sqlite:///file:a.db?mode=ro&uri=true", "`mode`"),
        ("sqlite:///a.db?immutable=1", "`immutable`"),
        ("file://elsewhere/a.db", "host"),
    ],
)
def test_what_a_uri_asks_for_is_refused_rather_than_dropped(location, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(evs.StoreError, match=cause):
        evs.open(location)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("location", ["file::memory:", "file:a.db?mode=memory"])
def test_a_memory_uri_makes_no_file(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with evs.open(location) as store:
        store.session("passing")
    assert not list(tmp_path.iterdir())
