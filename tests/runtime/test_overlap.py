"""Steps that overlap: two dispatches, a message during a reply, a request built to look at."""

import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import evs
from evs.providers.lint import lint

FORMATS = ("anthropic", "openai", "responses")
PNG = "iVBORw0KGgo" + "A" * 41
URL = f"data:image/png;base64,{PNG}"
USE = {"type": "tool_use", "id": "t1", "name": "tool", "input": {}}


def user(text):
    return {"role": "user", "content": text}


def reply(*blocks, model="m"):
    content = list(blocks) or [{"type": "text", "text": "ANSWER"}]
    usage = {"input_tokens": 9, "output_tokens": 2}
    return {"id": "r", "role": "assistant", "model": model, "content": content, "usage": usage}


@pytest.fixture
def session(tmp_path):
    with evs.open(tmp_path / "agent.db") as store:
        session = store.session("s")
        session.append(user("FIRST"))
        yield session


def test_dispatches_through_several_stores_run_a_tool_once(location):
    runs, together = [], threading.Barrier(3)

    def dispatch(_):
        with evs.open(location) as store:
            together.wait()
            count = store.session("s").dispatch({"tool": lambda: runs.append(time.sleep(0.1))})
            return count, store.session("s").open_calls()

    with evs.open(location) as store:
        store.session("s").extend([user("Pay."), reply(USE)])
        assert sorted(ThreadPoolExecutor(3).map(dispatch, range(3))) == [(0, []), (0, []), (1, [])]
    assert len(runs) == 1


@pytest.mark.slow
def test_a_call_waits_for_another_process_and_is_free_once_that_dies(location):
    code = "import evs; evs.open().session('s').dispatch({'tool': lambda: input('!')})"
    with evs.open(location) as store:
        session = store.session("s")
        session.extend([user("Pay."), reply(USE)])
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", code], **pipes) as other:
            assert other.stdout.read(1) == b"!"
            ours = ThreadPoolExecutor().submit(session.dispatch, {"tool": lambda: "paid"})
            with pytest.raises(TimeoutError):
                ours.result(0.2)
            other.kill()
        assert ours.result(20) == 1


def test_a_tool_may_dispatch_in_its_own_frame_but_not_its_own_call(session):
    def tool():
        with pytest.raises(evs.IllegalStep, match="its own"):
            session.dispatch({"tool": tool})
        with session.frame("Subagent", parallel=True) as inside:
            inside.append(reply(USE))
            return inside.dispatch({"tool": lambda: "inner"})

    session.append(reply(USE))
    assert session.dispatch({"tool": tool}) == 1
    assert session.context().items[-1].text == "1"


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("blocks", [(), (USE,)])
def test_a_message_during_a_reply_comes_after_it(session, fmt, blocks):
    sent = session.request("anthropic", model="m")
    session.append(user("SECOND"))
    session.request("anthropic")
    session.append(reply(*blocks))
    assert session.dispatch({"tool": lambda: "RESULT"}) == len(blocks)
    body = session.request(fmt, model="m", max_tokens=9)
    text = json.dumps(body)
    assert text.index("FIRST") < text.index("RESULT" if blocks else "ANSWER") < text.index("SECOND")
    assert lint(body, fmt) == []
    assert (session.replay(1), session.context(call=1).exact) == (sent, True)
    assert evs.audit_session(session).reductions == []


def test_a_summary_made_during_a_reply_stays_in_front(session):
    for n in range(9):
        session.extend([{"role": "assistant", "content": "word " * 900}, user(f"Step {n}.")])
    session.request("anthropic", model="m")
    session.append(user("SECOND"))
    assert session.compact()
    session.extend([reply(), user("THIRD")])
    assert [item.text for item in session.context().items[-3:]] == ["ANSWER", "SECOND", "THIRD"]


@pytest.mark.parametrize("before", [True, False])
@pytest.mark.parametrize(
    ("look", "exact"),
    [
        ({}, True),
        ({"fmt": "openai", "model": "m"}, True),
        ({"model": "other"}, True),
        ({"model": "m", "temperature": 0.2}, True),
        ({"model": "m", "temperature": 0.9}, False),
        ({"model": "m", "temperature": 0.2, "cache": None}, False),
    ],
)
def test_a_replay_is_what_was_sent_or_is_not_called_exact(session, look, exact, before):
    def build_to_look(times):
        for _ in range(times):
            session.request(**{"fmt": "anthropic"} | look)

    build_to_look(3 * before)
    sent = session.request("anthropic", model="m", temperature=0.2)
    build_to_look(3 * (not before))
    session.append(reply(model="m-20260101"))
    assert session.context(call=1).exact == exact
    assert (session.replay(1) == sent) == (exact or before)


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize(
    "picture",
    [
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}},
        {"type": "image_url", "image_url": {"url": URL}},
        {"type": "input_image", "image_url": URL},
        {"type": "image", "data": PNG, "mimeType": "image/png"},
    ],
)
def test_a_picture_stays_a_picture(session, picture, fmt):
    for value in (picture, ["Taken.", picture, {"width": 3}]):
        session.append(reply(USE))
        session.dispatch({"tool": lambda value=value: value})
    texts = [item.text for item in session.context().items if item.kind == "tool_result"]
    assert texts == ["[image: image/png]", 'Taken.\n[image: image/png]\n{"width": 3}']
    body = session.request(fmt, model="m", max_tokens=9)
    assert json.dumps(body).count(PNG) == 2
    assert lint(body, fmt) == []


def test_a_listing_that_names_files_and_images_stays_json(session):
    listing = [{"type": "file", "name": "a.py"}, {"type": "image", "name": "b.png"}]
    session.append(reply(USE))
    session.dispatch({"tool": lambda: listing})
    assert json.loads(session.context().items[-1].text) == listing
