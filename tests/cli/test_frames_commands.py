"""A shell script drives frames."""

import json

import pytest

import evs
from tests.support.messages import assistant, calling, kinds, seen, user


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def opened(name="job"):
    return evs.open().session(name)


def test_a_script_plans_pushes_blocks_resumes_and_pops(run, monkeypatch):
    monkeypatch.setenv("EVS_SESSION", "job")
    assert run("append", "Upgrade it.").stdout == "2\n"
    assert run("plan", "A", "B", "-c", "a", "-c", "b").stdout == "f1\nf2\n"
    assert run.json("push", "--start", "f1")["criteria"] == "a"
    assert (
        run("pop", "-", "--status", "blocked", input="No key.\n").stdout == "f1 blocked: No key.\n"
    )
    run("push", "--resume", "f1")
    worker = run("push", "Beside", "--parallel").stdout.strip()
    run("append", "--role", "assistant", "--frame", worker, "All is well.")
    assert "All is well." in run.json("pop", "--frame", worker)["summary"]
    assert run.json("pop", "Done.", "--artifact", "a.py")["artifacts"] == ["a.py"]
    assert run.json("plan", "--invalidate", "f2")["frames"][0]["status"] == "invalidated"
    assert "root frame cannot be popped" in run("pop", status=1).stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", ["lines", "list", "request"])
def test_append_reads_json_as_people_save_it(run, encoding, form):
    messages = [user("Café?"), calling(("read", {})), assistant("Yes.")]
    text = {
        "lines": "\n".join(json.dumps(message, ensure_ascii=False) for message in messages),
        "list": json.dumps(messages, indent=2),
        "request": json.dumps({"model": "m", "messages": messages}),
    }[form]
    run("append", "-s", "job", input=text.replace("\n", "\r\n").encode(encoding))
    assert kinds(opened()) == ["message", "tool_call", "message"] and "Café?" in seen(opened())


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b'{"role": "user", "content": "a"}\n{"role": "us', "line 2"),
        (b'[{"role": "user", "content": "a"}, {"role": "king"}]', "Message 2"),
        (b"caf\x81", "not UTF-8"),
        (b"[" * 100_000, "levels"),
    ],
    ids=["empty", "cut off", "wrong role", "no text", "too deep"],
)
def test_bad_input_is_named_and_starts_no_session(run, data, cause):
    assert cause in run("append", "-s", "job", input=data, status=1).stderr
    assert evs.open().sessions() == []


def test_versions_and_keys_guard_a_retry(run):
    for _ in range(2):
        assert run("append", "-s", "job", "--key", "k", "Once.").stdout == "2\n"
    assert "version 2, not 1" in run("push", "A", "-s", "job", "--expect", 1, status=1).stderr


def test_a_prefix_is_announced_and_a_scripts_session_is_never_one(run, monkeypatch):
    run("append", "-s", "run10", "A")
    assert "Writing to session run10" in run("append", "-s", "run", "B").stderr
    run("append", "-s", "ru", "--new", "C")
    monkeypatch.setenv("EVS_SESSION", "run1")
    run("append", "D")
    assert [seen(opened(name)) for name in ("run10", "ru", "run1")] == ["A\nB", "C", "D"]


def test_a_project_has_pins_before_it_has_a_session(run):
    assert run("pin", "Old rule.", "--scope", "project").stdout == "p1\n"
    run("pin", "Never push.", "--scope", "project")
    run("unpin", "p1")
    run("append", "-s", "job", "Go.")
    own = run.json("pin", "Be brief.")
    assert [pin["text"] for pin in run.json("pin")] == ["Never push.", "Be brief."]
    assert "Never push." in seen(opened()) and "Old rule." not in seen(opened())
    run("unpin", own["id"])
    assert "Be brief." not in run("pin").stdout


def test_fork_at_an_event_or_at_a_call(run):
    session = opened()
    session.extend([user("One."), user("Two.")])
    session.request("openai")
    session.append(assistant("Three."))
    assert seen(opened(run("fork", "job", "--at", 2).stdout.strip())) == "One."
    assert run.json("fork", "job", "--call", 1, "--id", "retry")["at"] == 3
    assert seen(opened("retry")) == "One.\nTwo."
    assert "no event 99" in run("fork", "job", "--at", 99, status=1).stderr


def test_lint_reads_a_pipe_without_being_told(run):
    request = '{"messages": [{"role": "user", "content": "Hello."}]}'
    assert run.json("lint", input=request)["valid"]
