"""Another store's sessions, merged into this one or read beside it as a dataset."""

import gzip
import shutil
from pathlib import Path

import pytest

import evs
from evs.eventstore import content, imports
from evs.eventstore.log import Log
from evs.runtime.maintenance.erasure import delete, erase
from tests.support.claude_code_logs import Records
from tests.support.stores import texts

SECRET, OTHER_SECRET = "plum-orchard-7731", "quince-harbour-0428"
ONE, TWO = "11111111-aaaa", "22222222-bbbb"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_log(session=ONE, turns=2):
    records = Records(session)
    for turn in range(turns):
        records.user(f"Turn {turn} of {session}: use {SECRET} and {OTHER_SECRET} to sign in.")
        records.reply(f"Done {turn}.", f"msg_{session}_{turn}")
    return records.write(Path("logs"))


def talk(store, name, *texts):
    with evs.open(store) as opened:
        session = opened.session(name)
        for text in texts:
            session.append({"role": "user", "content": text})


def merge(source, into, **options):
    results = evs.import_logs(source, store=into, **options)
    assert [result.error for result in results if result.error] == []
    return {result.session: result.status for result in results if result.session}


def erase_in(store, text):
    with Log(store) as log:
        erase(log, [text], confirmed=True)


def delete_in(store, session):
    with Log(store) as log:
        delete(log, session, confirmed=True, with_forks=False)


def read_all(store):
    """Every text that a store holds, in its events and in its kept files."""
    with Log(store) as log, log.snapshot():
        found = [data for _, data in content.scan(log.database)]
        for session in imports.list_sessions(log):
            found += [revision.read() for revision in imports.list_revisions(log, session)]
    return b"\n".join(found).decode()


def query_datasets(run, sql, *options, stores="ab"):
    for name in stores:
        evs.export(name, store=f"{name}.db")
    return run.json("sql", sql, "-d", "a", "-d", "b", *options)


def list_ids(run, store):
    assert run.json("verify", "--store", store)["ok"]
    return sorted(each["id"] for each in run.json("sessions", "--store", store))


def test_a_merge_adds_only_what_is_new_and_leaves_the_other_store_alone(run):
    evs.import_logs(write_log(ONE, 1), store="a.db")
    evs.import_logs(write_log(ONE, 3), write_log(TWO), store="b.db")
    before = Path("b.db").read_bytes()
    assert merge("b.db", "a.db") == {ONE: "grown", TWO: "new"}
    assert Path("b.db").read_bytes() == before and not list(Path().glob("b.db-*"))
    assert (
        set(merge("b.db", "a.db").values()) == set(merge("a.db", "b.db").values()) == {"unchanged"}
    )
    assert run.json("stats", "--store", "a.db")["calls"] == 5
    run("source", TWO, "back", "--store", "a.db")
    assert Path(f"back/{TWO}.jsonl").read_bytes() == Path(f"logs/{TWO}.jsonl").read_bytes()
    assert merge(write_log(TWO, 3), "a.db") == {TWO: "grown"}


def test_a_released_store_is_merged_without_being_upgraded(run):
    released = gzip.decompress((Path(__file__).parents[2] / "release/0.1.0.db.gz").read_bytes())
    for name in ("old.db", "opened.db"):
        Path(name).write_bytes(released)
    merge("old.db", "a.db")
    assert Path("old.db").read_bytes() == released
    assert list_ids(run, "a.db") == list_ids(run, "opened.db") != []
    merged, opened = (run.json("sessions", "--store", name) for name in ("a.db", "opened.db"))
    assert sorted(merged, key=repr) == sorted(opened, key=repr)
    assert {*merge("old.db", "a.db").values()} == {"unchanged"}


def test_a_store_of_either_kind_is_merged_both_ways(run, location):
    evs.import_logs(write_log(ONE), store="a.db")
    evs.import_logs(write_log(TWO), store=location)
    erase_in("a.db", SECRET)
    assert merge("a.db", location) == {ONE: "new"}
    assert merge(location, "a.db") == {ONE: "unchanged", TWO: "new"}
    assert list_ids(run, location) == list_ids(run, "a.db") == [ONE, TWO]


def test_subagents_that_each_store_lacks_are_put_together(run):
    for store, agent in (("a.db", "a1111111"), ("b.db", "b2222222")):
        shutil.rmtree("logs", ignore_errors=True)
        records = Records(ONE, agent)
        records.user("Look around.")
        records.reply("Seen.", f"msg_{agent}")
        records.write(Path("logs"))
        evs.import_logs(write_log(), store=store)
    merge("b.db", "a.db")
    assert run.json("stats", "--store", "a.db")["calls"] == 4
    assert merge("b.db", "a.db") == {ONE: "unchanged"}


@pytest.mark.slow
@pytest.mark.parametrize("eraser", ["a.db", "b.db"])
def test_text_that_either_store_erased_stays_erased(run, eraser):
    evs.import_logs(write_log(ONE, 1), store="a.db")
    evs.import_logs(write_log(ONE, 3), write_log(TWO), store="b.db")
    erase_in(eraser, SECRET)
    for table in ("sessions", "messages", "frames"):
        shown = str(query_datasets(run, f"FROM {table}"))
        assert SECRET not in shown and (OTHER_SECRET in shown or table == "frames")
    merge("b.db", "a.db")
    assert SECRET not in read_all("a.db") and OTHER_SECRET in read_all("a.db")
    evs.import_logs(write_log(ONE, 4), write_log(TWO, 3), store="a.db")
    assert SECRET not in read_all("a.db")
    assert list_ids(run, "a.db") == [ONE, TWO]
    assert run.json("stats", "--store", "a.db")["calls"] == 7


def test_each_store_may_have_erased_another_text_from_one_message(run):
    for store, text, turns in (("a.db", SECRET, 1), ("b.db", OTHER_SECRET, 2)):
        evs.import_logs(write_log(ONE, turns), store=store)
        erase_in(store, text)
    shown = str(query_datasets(run, "FROM messages"))
    assert "now erased here" in run("import", "b.db", "--store", "a.db").stderr
    for held in (shown, read_all("a.db")):
        assert "Turn 1" in held and SECRET not in held and OTHER_SECRET not in held


def test_the_other_stores_erasure_spares_the_sessions_that_it_never_had(run):
    talk("a.db", "chat", "Hello", f"It is {SECRET}.")
    merge("a.db", "b.db")
    erase_in("b.db", SECRET)
    talk("a.db", "mine", f"It is {SECRET}.")
    evs.import_logs(path := write_log(), store="a.db")
    with evs.open("a.db") as store:
        for name, at in (("early", 2), ("late", 3)):
            store.session("chat").fork(at=at, id=name).append({"role": "user", "content": SECRET})
    assert "now erased here: chat, late." in run("import", "b.db", "--store", "a.db").stderr
    with Log("a.db") as log:
        assert imports.load_files(log, ONE).files == {path.name: path.read_bytes()}
        merge(write_log(turns=3), "a.db")
        holders = {s.session for s in log.sessions() if SECRET in str(texts(log, s.session))}
    assert holders == {"mine", "early", ONE}


def test_the_other_stores_erasure_reaches_the_pins_of_a_shared_session(run):
    talk("a.db", "mine", "Hello")
    for store in ("a.db", "b.db"):
        evs.import_logs(write_log(), store=store)
    erase_in("b.db", SECRET)
    run("pin", f"Shared {SECRET}", "--session", ONE, "--store", "a.db")
    run("pin", f"Own {SECRET}", "--session", "mine", "--store", "a.db")
    merge("b.db", "a.db")
    assert f"Shared {SECRET}" not in read_all("a.db") and f"Own {SECRET}" in read_all("a.db")


def test_a_large_message_is_erased_from_a_shared_session_and_stays_in_another():
    def write(session):
        records = Records(session)
        records.user(f"{'A long brief. ' * 400}{SECRET}", timestamp=f"2026-01-0{session[0]}T10:00Z")
        return records.write(Path("logs"))

    evs.import_logs(write(ONE), write(TWO), store="a.db")
    evs.import_logs(write(ONE), store="b.db")
    erase_in("b.db", SECRET)
    for source in ("b.db", write(ONE), write(TWO)):
        merge(source, "a.db")
        with Log("a.db") as log:
            assert SECRET not in str(texts(log, ONE)) and SECRET in str(texts(log, TWO))


def test_a_dataset_without_text_keeps_an_erased_sessions_text_out(run):
    for store in ("a.db", "b.db"):
        evs.import_logs(write_log(), store=store)
    erase_in("a.db", SECRET)
    evs.export("a", store="a.db", content=False)
    assert query_datasets(run, "SELECT DISTINCT text FROM messages", stores="b") == [{"text": None}]


def test_an_erasure_reaches_the_rest_of_a_session_that_a_program_wrote():
    talk("b.db", "chat", f"It is {SECRET}.")
    merge("b.db", "a.db")
    erase_in("a.db", SECRET)
    talk("b.db", "chat", f"Again: {SECRET}")
    assert merge("b.db", "a.db") == {"chat": "grown"}
    assert "Again" in read_all("a.db") and SECRET not in read_all("a.db")


def test_a_deleted_session_does_not_come_back(run):
    for store in ("a.db", "b.db"):
        evs.import_logs(write_log(ONE), write_log(TWO), store=store)
    merge("b.db", "earlier.db")
    delete_in("a.db", ONE)
    assert query_datasets(run, "SELECT DISTINCT session FROM calls") == [{"session": TWO}]
    assert merge("b.db", "a.db")[ONE] == "deleted"
    for source in ("a.db", "b.db", "logs"):
        merge(source, "new.db")
    merge("a.db", "earlier.db")
    for store in ("a.db", "new.db", "earlier.db"):
        assert list_ids(run, store) == [TWO] and f"of {ONE}" not in read_all(store)
    # Nobody else deletes what a store imported itself.
    assert "stays until `evs delete`" in run("import", "a.db", "--store", "b.db").stderr
    assert list_ids(run, "b.db") == [ONE, TWO]


def test_namesakes_stay_apart(run):
    talk("a.db", "fix", "Ada's work")
    talk("b.db", "fix", "Bob's work")
    rows = query_datasets(run, "SELECT DISTINCT session, text FROM messages")
    assert len({each["session"] for each in rows}) == 2
    (renamed,) = merge("b.db", "a.db")
    talk("b.db", "fix", "More of Bob's")
    assert merge("b.db", "a.db") == {renamed: "grown"}
    assert list_ids(run, "a.db") == ["fix", renamed]
    merge("a.db", "b.db")
    assert len(list_ids(run, "b.db")) == 2
    assert len(query_datasets(run, "FROM sessions", stores="ab")) == 2


def test_deleting_a_session_spares_its_namesake(run):
    talk("a.db", "fix", "Ada's work")
    talk("b.db", "fix", "Bob's work")
    delete_in("a.db", "fix")
    assert query_datasets(run, "SELECT text FROM messages") == [{"text": "Bob's work"}]
    assert list(merge("b.db", "a.db").values()) == ["new"]
    merge("a.db", "b.db")
    assert list_ids(run, "b.db") == ["fix"]


def test_a_session_that_both_stores_continued_is_kept_twice(run):
    talk("b.db", "chat", "Shared")
    merge("b.db", "a.db")
    talk("a.db", "chat", "Ada goes on")
    talk("b.db", "chat", "Bob goes on")
    assert len(query_datasets(run, "FROM sessions")) == 2
    merge("b.db", "a.db")
    assert len(list_ids(run, "a.db")) == 2 and "Bob goes on" in read_all("a.db")
    assert set(merge("b.db", "a.db").values()) == {"unchanged"}


@pytest.mark.parametrize("parent", ["live", "deleted there", "deleted here"])
def test_forks_stay_forks(run, parent):
    talk("b.db", "trunk", "Shared start", "Only the trunk's")
    if parent == "deleted here":
        merge("b.db", "a.db")
        delete_in("a.db", "trunk")
    with evs.open("b.db") as store:
        store.session("trunk").fork(at=2, id="twig").append({"role": "user", "content": "Twig"})
    if parent == "deleted there":
        delete_in("b.db", "trunk")
    merge("b.db", "a.db")
    if parent == "deleted here":
        assert list_ids(run, "a.db") == [] and "Shared start" not in read_all("a.db")
        return
    assert run.json("sessions", "--store", "a.db") == run.json("sessions", "--store", "b.db")
    items = run.json("replay", "twig", "--store", "a.db")["items"]
    assert [item["text"] for item in items] == ["Shared start", "Twig"]
    assert "twig" in list_ids(run, "a.db")


@pytest.mark.slow
def test_a_tag_says_whose_data_it_is(run):
    run("import", write_log(ONE), "--store", "a.db", "--tag", "user=ada")
    run("import", write_log(TWO), "--store", "b.db", "--tag", "team=web")
    talk("b.db", "chat", "Hello")
    run("import", "b.db", "--store", "a.db", "--tag", "user=bob")
    talk("b.db", "chat", "Hello again")
    assert merge("b.db", "a.db")["chat"] == "grown"
    tags = {each["id"]: each["tags"] for each in run.json("sessions", "--store", "a.db")}
    assert tags == {
        ONE: {"user": "ada"},
        TWO: {"team": "web", "user": "bob"},
        "chat": {"user": "bob"},
    }
    with evs.open("a.db") as store:
        assert store.session("chat").tags() == {"user": "bob"}

    run("export", "a", "--store", "a.db")
    run("export", "b", "--store", "b.db", "--no-content", "--add-tag", "site=oslo")
    found = run.json("sql", "SELECT DISTINCT tags FROM sessions", "-d", "b")
    assert found == [{"tags": {"site": "oslo"}}]
    for tag, sessions in (("site=oslo", 2), ("user=ada", 1)):
        assert run.json("stats", "-d", "a", "-d", "b", "--tag", tag)["sessions"] == sessions
    assert "values of site are oslo" in run("stats", "-d", "b", "--tag", "site=rome").stderr
    assert "--add-tag" in run("export", "c", "--store", "b.db", "--tag", "user=x").stderr
    assert "KEY=VALUE" in run("import", "b.db", "--tag", "bob", status=2).stderr


def test_the_other_stores_project_pins_stay_behind():
    with evs.open("b.db") as store:
        store.session("chat").pin("Always push to main.", scope="project")
    merge("b.db", "a.db")
    with evs.open("a.db") as store:
        assert store.session("mine").pins() == []


def test_only_a_store_that_is_named_to_import_is_merged(run):
    Path("stores").mkdir()
    talk("stores/b.db", "chat", "Hello")
    assert "Name it to `evs import`" in run("import", "stores", status=1).stderr
    assert "this is an evs store" in run("replay", "stores/b.db", status=1).stderr
    assert run.json("sessions") == []
    assert "store itself" in run("import", "stores/b.db", "--store", "stores/b.db", status=1).stderr
    assert [each["status"] for each in run.json("import", "stores/*.db")] == ["new"]


def test_a_damaged_session_stops_no_other(run):
    talk("b.db", "broken", "Lost")
    talk("b.db", "whole", "Kept")
    with Log("b.db") as log:
        log.database.execute("UPDATE contents SET checksum = 0, erasures = 1 WHERE id = 4294967298")
    assert "session broken" in run("import", "b.db", "--store", "a.db", status=1).stderr
    assert list_ids(run, "a.db") == ["whole"]


def test_datasets_that_cannot_be_combined_are_refused(run):
    evs.import_logs(write_log())
    run("export", "a")
    run("export", "b", "--table", "calls")
    assert (
        "lacks the table `sessions`"
        in run("sql", "FROM calls", "-d", "a", "-d", "b", status=1).stderr
    )
    assert "holds no dataset" in run("stats", "-d", "a", "-d", "nowhere", status=1).stderr
    assert run.json("stats", ONE[:4], "-d", "a", "-d", "a")["calls"] == 2
