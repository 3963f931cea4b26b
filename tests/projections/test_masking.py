"""Whatever is made to be shared holds no piece of a key, wherever the key stood."""

import random
import string

import pyarrow.parquet as pq
import pytest

from evs.agents.judge.prompt import collect_material
from evs.projections.masking import mask_history
from tests.support.session_builder import DialogueBuilder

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
        "SECRET_KEY = '{}'",
    ])  # fmt: skip
    key = noise(rng.randint(16, 60))
    if "'" in setting:
        key += f"{rng.choice(['. ', '!', '$(', '&']).strip()}{noise(12)}"
    return key, setting.format(key)


def plant(rng, log):
    """A session in which each key is recognisable once, and stands bare elsewhere."""
    story, keys = DialogueBuilder(log), dict(make_key(rng) for _ in range(6))
    texts = [*keys.values(), *keys, *keys, *keys]
    rng.shuffle(texts)
    for text in texts:
        words = "Always check the build. "[: rng.randrange(24)] + "and so on " * rng.randrange(45)
        text = f"{words} {text}{rng.choice(['', '.', ', then stop.', chr(10)])}"
        match rng.randrange(7):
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
        "parquet": str([pq.read_table(path).to_pydict() for path in out.rglob("*.parquet")]),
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
