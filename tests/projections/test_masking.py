"""Whatever is made to be shared holds no piece of a key, wherever the key stood."""

import json
import random
import re
import string
from contextlib import nullcontext
from urllib.parse import quote

import pyarrow.parquet as pq
import pytest

from evs.agents.importer.batch import import_paths
from evs.agents.importer.merge import merge_store
from evs.agents.judge.prompt import collect_material
from evs.errors import DamagedStore
from evs.eventstore import events as ev
from evs.eventstore.bodies import Note, Remark, SessionInfo
from evs.eventstore.log import Log
from evs.eventstore.messages import Message, Thinking
from evs.eventstore.records import Draft, draft_message
from evs.projections.history import History
from evs.projections.masking import mask_history
from evs.runtime.maintenance.erasure import delete
from evs.runtime.maintenance.verification import verify
from tests.support.session_builder import DialogueBuilder
from tests.support.stores import claude_log

PIECE_CHARS = 8
ALPHANUMERIC = string.ascii_letters + string.digits


def make_key(rng):
    """A key, and a text in which it can be recognised."""

    def noise(length, alphabet=ALPHANUMERIC):
        return "".join(rng.choices(alphabet, k=length))

    if rng.random() < 0.2:
        body = "\n".join(noise(64, ALPHANUMERIC + "+/") for _ in range(6))
        edge = "-----{} PRIVATE KEY-----"
        return body, f"{edge.format('BEGIN')}\n{body}\n{edge.format('END')}"
    setting = rng.choice([
        "ACME_API_KEY={}", "(password: {})", "https://acme.test/?token={}&page=2",
        "login --password {}", '{{"client_secret": "{}"}}', "postgres://app:{}@db/shop",
        "SECRET_KEY = '{}'", "ENV NPM_TOKEN {}", "my api key is {}", "docker login -p {}",
        "machine acme.test login bob password {}\n", "<token>{}</token>", "next=%3Ftoken%3D{}",
    ])  # fmt: skip
    key = noise(rng.randint(16, 60))
    if "'" in setting:
        key += f"{rng.choice(['. ', '!', '$(', '&']).strip()}{noise(12)}"
    return key, setting.format(key)


def plant(rng, log):
    """A session in which each key stands bare, and is recognisable once, there or in another."""
    story, keys = DialogueBuilder(log), dict(make_key(rng) for _ in range(6))
    elsewhere, *named = keys.values()
    DialogueBuilder(log).person(elsewhere)
    texts = [*named, *keys, *keys, *keys, *keys]
    rng.shuffle(texts)
    for text in texts:
        words = "Always check the build. "[: rng.randrange(24)] + "and so on " * rng.randrange(45)
        text = f"{words} {text}{rng.choice(['', '.', ', then stop.', chr(10)])}"
        word = max(text.split(), key=len)
        match rng.randrange(12):
            case 0:
                story.person(text).model("Ok.")
            case 1:
                story.model(f"{text} Shall I go on?").person("Yes.")
            case 2:
                for _ in range(2):
                    story.tool("Bash", {"command": text}, f"Error: {text}", error=True)
            case 3:
                story.tool("Edit", {"file_path": f"/project/{text}"})
            case 4:
                story.push(text).model("Working.").pop(text)
            case 5:
                story.tool("Bash", {"command": "env"}, text).truncate(text[:-12] + "…")
            case 6:
                story.compact(text)
            case 7:
                story.add(draft_message(Message("assistant", (Thinking(text),))))
            case 8:
                story.tool(word, {"nested": [{text: text}]}, json.dumps({"out": quote(text)}))
            case 9:
                story.add(Draft(ev.Pinned(), Remark(text))).say("user", text, kind="pin")
            case 10:
                story.add(Draft(ev.NoteRecorded(), Note(f"tag:{word}", text)))
            case 11:
                story.add(Draft(ev.SessionDescribed(), SessionInfo(title=text, branch=text)))
    return story.compact("Some work was done.").model("Next."), keys


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_no_shared_output_holds_a_piece_of_a_planted_key(seed, log, run, tmp_path):
    story, keys = plant(random.Random(seed), log)
    out = tmp_path / "out"
    run("export", out / "data")
    run("handoff", "save", story.name, "--dir", out / "handoff", "--logs")
    material = collect_material(story.history)
    head = story.history.state.head
    whole, moments = ("--from", head - 6, "--full"), range(head // 4, head, head // 4)
    shared = {
        "html": run("audit", story.name, "--html", "-").stdout,
        "markdown": run("audit", story.name, "--markdown").stdout,
        "all": run("audit", story.name, "--markdown", "--all").stdout,
        "detail": run("audit", story.name, "--markdown", "--compaction", "1").stdout,
        "transcript": run("replay", story.name, "--markdown", *whole).stdout,
        "cut transcript": run("replay", story.name, "--markdown", *whole[:-1]).stdout,
        "contexts": "".join(
            run("replay", story.name, "--markdown", "--at", seq).stdout for seq in moments
        ),
        "parquet": read_dataset(out),
        "manifest": (out / "data" / "_manifest.json").read_text(),
        "file names": str(list(out.rglob("*"))),
        "boot": run("boot", story.name).stdout,
        "handoff": "".join(p.read_text() for p in (out / "handoff").rglob("*") if p.is_file()),
        "judge": str([material.remained, *material.messages]),
    }
    pieces = {key[at : at + PIECE_CHARS] for key in keys for at in range(len(key) - PIECE_CHARS)}
    assert {name: [p for p in pieces if p in text][:3] for name, text in shared.items()} == {
        name: [] for name in shared
    }
    assert all("[secret: " in shared[name] for name in ("html", "all", "parquet", "handoff"))
    assert "[secret: " in shared["contexts"]
    shown = run("audit", story.name, "--markdown", "--all", "--show-secrets").stdout
    assert any(piece in shown for piece in pieces)


def test_masking_changes_neither_the_store_nor_a_gate(log, run):
    key = "".join(random.Random(1).choices(ALPHANUMERIC, k=30))
    story = DialogueBuilder(log).person(f"Use API_KEY={key} here.")
    assert mask_history(story.history).originals([2])[0].text == (
        "Use API_KEY=[secret: assigned-secret] here."
    )
    assert key not in run("audit", story.name, "--markdown", "--require", key).output
    assert key in story.history.originals([2])[0].text


def read_dataset(folder):
    return str([pq.read_table(path).to_pydict() for path in folder.rglob("*.parquet")])


def test_a_key_that_one_session_names_is_masked_in_the_others(log, run, tmp_path):
    key, out = "".join(random.Random(2).choices(ALPHANUMERIC, k=30)), tmp_path / "out"
    bare = DialogueBuilder(log).person(f"Never restart postgres, and try {key}.").model("Ok.")
    other = DialogueBuilder(log).person("Never restart postgres.")
    handoff = ("handoff", "save", bare.name, "--dir", tmp_path / "handoff", "--logs")
    run(*handoff)
    run("export", out)
    assert key in read_dataset(out)

    DialogueBuilder(log).person(f"ACME_API_KEY={key} postgres://app:postgres@db")
    assert run.json("export", out)["written"] == 2
    run(*handoff)
    shared = [
        read_dataset(out),
        run("sql", "SELECT text FROM messages", "--csv").stdout,
        run("replay", bare.name, "--markdown").stdout,
        "".join(p.read_text() for p in (tmp_path / "handoff").rglob("*") if p.is_file()),
    ]
    assert not any(key[:8] in text for text in shared)
    assert all("Never restart postgres, and try [secret: " in text for text in shared)

    # A key that no other session holds changes no other rows.
    other.person(f"OTHER_API_KEY={key[::-1]}")
    assert run.json("export", out)["written"] == 1
    assert run.json("export", out)["written"] == 0
    run("erase", "--secret", "all", "--yes")
    assert bare.history.originals([2])[0].text == f"Never restart postgres, and try {'█' * 30}."
    run("verify")


@pytest.mark.parametrize("seed", range(4))
def test_a_key_stays_masked_when_the_sessions_that_told_of_it_are_deleted(seed, log, run):
    key, setting = make_key(random.Random(seed))
    naming = DialogueBuilder(log).person(setting)
    first = DialogueBuilder(log).person(f"Try {key} on staging.")
    second = DialogueBuilder(log).person(f"Now {quote(key)} on staging.").model(f"Is {key} new?")
    last = DialogueBuilder(log).person(f"It began with {key[:16]} I think.")

    def check(*stories):
        shown = [run("replay", story.name, "--markdown").stdout for story in stories]
        assert all("[secret: " in text and key[:PIECE_CHARS] not in text for text in shown)

    run("delete", naming.name, "--yes")
    check(first, second, last)
    assert first.history.originals([2])[0].text == f"Try {key} on staging."
    run("erase", "on staging", "--yes")
    run("rebuild")
    check(first, second, last)
    run("delete", first.name, "--yes")
    check(second, last)
    run("delete", second.name, "--yes")
    check(last)
    run("verify")
    run("erase", "--secret", "all", "--yes")
    assert key[:PIECE_CHARS] not in run("replay", last.name).stdout


def test_a_key_that_a_deleted_session_named_stays_masked_in_a_merge(log, tmp_path):
    key, setting = make_key(random.Random(0))
    with Log(theirs := str(tmp_path / "theirs.db")) as other:
        naming = DialogueBuilder(other).person(setting)
        using = DialogueBuilder(other).person(f"Try {key} on staging.")
        delete(other, naming.name, confirmed=True)
    for _ in range(2):
        merge_store(log, theirs)
    [message] = mask_history(History(log, log.find(using.name))).originals([2])
    assert re.fullmatch(r"Try \[secret: [\w-]+] on staging.", message.text)
    assert len(log.list_erasures()) == 1 and verify(log).problems == []


def test_a_masked_report_gives_the_reasons_of_its_gate_masked(log, run):
    key = "".join(random.Random(3).choices(ALPHANUMERIC, k=30))
    story = DialogueBuilder(log).person(f"Always deploy with API_KEY={key}.").compact("Work.")
    shown = run("audit", story.name, "--markdown", "--fail-on", "lost-rule", status=1)
    assert 'lost rule: "Always deploy with API_KEY=[secret: ' in shown.stderr
    assert key not in shown.output


@pytest.mark.parametrize(
    "command",
    [
        ("audit", "logged", "--markdown"),
        ("replay", "logged", "--markdown"),
        ("handoff", "save", "logged"),
        ("sql", "FROM messages"),
        ("secrets",),
        ("erase", "--secret", "all"),
    ],
)
def test_a_command_shows_how_far_the_search_has_come(command, log, run, tmp_path, monkeypatch):
    import_paths(log, [claude_log(tmp_path / "a.jsonl", "Hello.")])
    shown = set()

    def show_progress(label, **_):
        return nullcontext(lambda done, total: shown.add((label, done <= total)))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("evs.cli.output.show_progress", show_progress)
    run(*command)
    assert shown == {("Finding secrets", True)}


def test_damage_refuses_only_the_sessions_whose_own_secrets_it_could_hide(log, monkeypatch):
    key = "".join(random.Random(1).choices(ALPHANUMERIC, k=32))
    sound = DialogueBuilder(log).person(f"Try {key}").history
    damaged = DialogueBuilder(log).person("Broken.").person(f"API_KEY={key}").history
    read = log.contents

    def contents(ids):
        if damaged.record(2).content in ids:
            raise DamagedStore("Content is missing.")
        return read(ids)

    monkeypatch.setattr(log, "contents", contents)
    assert mask_history(sound).originals([2])[0].text == "Try [secret: assigned-secret]"
    with pytest.raises(DamagedStore):
        mask_history(damaged)
