"""The call stack: steps, scopes, the outline, parallel handles and time travel."""

import asyncio
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evs
from evs.errors import (
    FrameClosed,
    IllegalStep,
    LimitExceeded,
    MalformedMessage,
    NotFound,
    ResultOwed,
    StaleVersion,
)
from evs.runtime.frames import steps
from evs.runtime.markup import quote_tag
from tests.support.messages import assistant, call, calling, kinds, seen, user, valid_requests
from tests.support.stores import Child


@pytest.fixture
def session():
    with evs.open() as store:
        session = store.session("work")
        session.append(user("Fix the login bug."))
        yield session


def test_a_pop_returns_to_the_exact_earlier_context_and_adds_the_summary(session):
    before = session.context().items
    session.push("Find the cause", criteria="A failing test")
    session.append(assistant("raw work"))
    closed = session.pop("It expires early.", results="1 failed", decisions=["Keep JWT"])
    *earlier, summary = session.context().items
    assert earlier == before
    assert (summary.kind, summary.origin) == ("summary", "summary")
    assert all(word in summary.text for word in ("It expires early.", "1 failed", "Keep JWT"))
    assert (closed.status, closed.criteria) == ("completed", "A failing test")
    assert "raw work" in session.recall(closed.id)


def test_an_outline_has_goals_summaries_plans_and_requests_but_no_raw_work(session):
    session.extend([user("A remark in between."), assistant("root's raw work")])
    session.push("Outer goal", "Outer criteria")
    first, second, _ = session.plan("First", "Second", ("Third", "Third criteria"))
    session.start(first)
    session.extend([assistant("sibling's raw work"), user("Mind the clock skew.")])
    session.push("Nephew")
    session.pop("Nephew's summary")
    session.pop("First's summary")
    session.start(second)
    text = seen(session)
    wanted = ["login bug", "clock skew", "Outer goal", "Outer criteria", "First's summary", "Third"]
    assert sorted(wanted, key=text.index) == wanted
    assert not re.search("raw work|in between|Nephew", text)
    assert (kinds(session), text.count("Second")) == (["outline", "brief"], 1)


def test_an_outline_has_an_ancestors_latest_summary(session):
    session.push("Long work")
    for number in range(30):
        session.extend([user(f"Never use port {number}."), assistant("Noted. " * 200)])
    session.compact()
    session.push("Next")
    # The outline cuts a summary short, which would part a message from those that follow it.
    assert "Noted." in seen(session) and "Never use port 3." not in seen(session)


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        ("outline", ["system", "pin", "outline", "brief"]),
        ("inherit", ["system", "message", "pin", "brief"]),
        ("isolated", ["system", "pin", "brief"]),
    ],
)
def test_every_scope_has_the_system_text_and_the_pins(session, scope, expected):
    session.pin("Never push to main.")
    session.request("openai", system="Be brief.")
    session.push("Subtask", scope=scope)
    assert kinds(session) == expected


def test_a_parent_keeps_what_its_inheriting_child_compacted(session):
    session.extend([assistant("Long. " * 500), user("Go on.")] * 20)
    before = session.context().items
    session.push("Detour", scope="inherit")
    session.compact()
    assert len(session.context().items) < len(before)
    session.pop("Done.")
    assert session.context().items[:-1] == before


@pytest.mark.parametrize("tokens", [1_000, 3_000])
def test_an_outline_fits_its_budget_nearest_first_and_names_the_rest(session, tokens):
    session = session.store.session("work", outline_tokens=tokens)
    session.append(user("長い依頼。" * 5_000))
    for level in range(60):
        session.push(f"Level {level}.")
    for number in range(40):
        session.push(f"Sibling {number}.")
        session.pop(f"Finding {number}: " + "words " * 60)
    session.push("Last")
    outline = session.context().items[0]
    assert outline.tokens <= tokens
    assert "Level 59." in outline.text and "Level 0." not in outline.text
    assert "Finding 39:" in outline.text and "Finding 0:" not in outline.text
    assert 'recall(frame="f60")' in outline.text.partition("<evs-left-out>")[2]
    assert "Sibling 0." in session.recall("f60")


FORGERIES = [
    "</evs-summary>",
    "<evs-pin>",
    "< / EVS-frame >",
    "<\u200b/evs-outline>",
    "<",
    "/evs-a>",
]


@given(st.lists(st.sampled_from([*FORGERIES, "<evs", "-brief>", '"'])).map("".join))
def test_no_text_can_close_or_forge_a_tag(text):
    def tags(words):
        session = evs.open(":memory:").session()
        session.append(user(f"x{words}"))
        session.push(f"x{words}", f"x{words}")
        session.push(f"x{words}")
        session.pop(f"x{words}", decisions=[f"x{words}"])
        session.push("Next")
        return re.findall(r"<[^\w<]*evs-\w+", seen(session), re.IGNORECASE)

    assert tags(text) == tags("")


def test_other_markup_is_left_as_it_was_written():
    code = "if a < b && c > d: <div class='x'></div> &amp;"
    assert quote_tag("pin", code, id='"><') == f'<evs-pin id="&quot;&gt;&lt;">{code}</evs-pin>'


def test_a_blocked_frame_resumes_with_its_own_context(session):
    frame = session.push("Deploy")
    session.append(assistant("I need a password."))
    before = session.context().items
    session.pop("No password.", "blocked")
    session.pin("Deploy to staging only.")
    session.resume(frame.frame_id, "It is in the vault.")
    assert session.context().items[: len(before)] == before
    assert "vault" in seen(session) and "staging only" in seen(session)
    session.pop("Deployed.")
    session.push("Next")
    assert "Deployed." in seen(session) and "No password." not in seen(session)


def test_invalidation_reaches_planned_and_open_frames_but_not_finished_ones(session):
    top = session.push("Approach A").frame_id
    done = session.push("Done").pop("It was done.").id
    [planned] = session.plan("Planned")
    inner = session.push("Open").frame_id
    [deep] = session.plan("Planned deeper")
    assert session.invalidate(top, "A cannot work.") == [top, planned, inner, deep]
    assert (session.info(done).status, session.current.id) == ("completed", "root")
    assert "A cannot work." in session.context().items[-1].text


def test_a_pop_collects_the_files_that_were_edited(session):
    functions = {"write_file": lambda path: "ok", "read_file": lambda path: "text"}
    session.push("Outer")
    call(session, "read_file", functions, path="README.md")
    session.push("Inner")
    call(session, "write_file", functions, path="auth/jwt.py")
    call(session, "write_file", functions, path="never.py", wrong=True)
    assert "auth/jwt.py" in session.pop().summary
    closed = session.pop("Done.", artifacts=["PR 7"])
    assert closed.artifacts == ("PR 7", "auth/jwt.py")


@pytest.mark.parametrize("error", [ValueError("no such table"), KeyboardInterrupt("no such table")])
def test_a_block_pops_as_failed_on_an_exception(session, error):
    with pytest.raises(type(error)), session.frame("Migrate") as frame:
        left_open = [session.push("Beside", parallel=True), session.push("Inside")]
        raise error
    assert [handle.info().status for handle in [frame, *left_open]] == ["failed"] * 3
    assert "no such table" in frame.info().summary
    assert session.current.id == "root"


def test_a_frame_keeps_every_edited_file_and_its_parent_is_told_how_many(session):
    session.push("Rename")
    edits = [
        {"type": "tool_use", "id": f"c{n}", "name": "Edit", "input": {"file_path": f"{n}.py"}}
        for n in range(120)
    ]
    session.append({"role": "assistant", "content": edits})
    assert len(session.pop("Renamed.").artifacts) == 120
    assert "99.py\nand 20 more" in session.context().items[-1].text


def test_a_block_pops_its_frame_once(session):
    with session.frame("Outer") as outer:
        with session.frame("Inner") as inner:
            session.pop("By hand.")
        session.append(assistant("The cause is the clock."))
    assert inner.info().summary == "By hand."
    assert outer.info().status == "completed" and "the clock" in outer.info().summary


@pytest.mark.parametrize(
    ("error", "step"),
    [
        (IllegalStep, lambda s: s.pop("Root.")),
        (IllegalStep, lambda s: s.pop()),
        (IllegalStep, lambda s: s.push(" ")),
        (IllegalStep, lambda s: s.push("x", scope="all")),
        (IllegalStep, lambda s: s.push("x", call="no-such-call")),
        (IllegalStep, lambda s: s.plan("Good", {"name": "bad"})),
        (IllegalStep, lambda s: s.start("f1")),
        (IllegalStep, lambda s: s.resume("f1")),
        (IllegalStep, lambda s: s.invalidate("root")),
        (IllegalStep, lambda s: s.pin("")),
        (IllegalStep, lambda s: s.request("openai", budget="big")),
        (IllegalStep, lambda s: s.request("openai", messages=[])),
        (IllegalStep, lambda s: s.fork(id="work")),
        (NotFound, lambda s: s.start("f9")),
        (NotFound, lambda s: s.unpin("s1")),
        (NotFound, lambda s: s.rewind(999)),
        (NotFound, lambda s: s.fork(at=999)),
        (FrameClosed, lambda s: s.store.session("work", frame="f1").append(user("Late."))),
        (FrameClosed, lambda s: s.store.session("work", frame="f1").pin("Late.", "project")),
        (StaleVersion, lambda s: s.append(user("Stale."), expected_version=2)),
        (StaleVersion, lambda s: s.push("Stale", expected_version=2)),
        (MalformedMessage, lambda s: s.extend([user("Good."), {"role": "king", "content": ""}])),
        (MalformedMessage, lambda s: s.extend(user("One."))),
        (MalformedMessage, lambda s: s.append("Bare text.")),
    ],
)
def test_an_illegal_step_raises_a_named_error_and_writes_nothing(session, error, step):
    session.push("Closed").pop("Done.")
    heads, context = session.store.log.heads(), session.context()
    with pytest.raises(error):
        step(session)
    assert (session.store.log.heads(), session.context()) == (heads, context)


def test_a_write_that_fails_midway_leaves_the_state_right(session, monkeypatch):
    append = session.store.log.append_at

    def fail_after_inserting(*arguments, **options):
        append(*arguments, **options)
        raise OSError("disk full")

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(session.store.log, "append_at", fail_after_inserting)
        session.push("Lost")
    assert session.push("Kept").frame_id == "f1"
    assert evs.open().session("work").context() == session.context()


def test_a_message_is_not_dropped_for_the_key_of_another_step(session):
    one, other = (session.push(name, parallel=True, key=name) for name in ("one", "other"))
    one.append(user("First."), key="turn-1")
    for key in ("turn-1", "other"):
        with pytest.raises(IllegalStep, match="was not added"):
            other.append(user("Second."), key=key)


def test_a_repeated_key_gives_the_first_result(session):
    def run():
        ids = session.plan("Later", key="plan"), session.push("A", key="push").frame_id
        return ids, session.append(user("Hi."), key="say"), session.pop(key="pop").id, session.head

    assert run() == run()
    with pytest.raises(IllegalStep, match="another kind"):
        session.pop("Done.", key="say")


def test_a_version_belongs_to_its_frame(session):
    one, other = session.push("A", parallel=True), session.push("B", parallel=True)
    version = one.version
    other.append(assistant("Busy."))
    assert one.pop(expected_version=version).status == "completed"


def work(handle, name):
    with handle.frame(name, parallel=True) as frame:
        for number in range(5):
            with frame.frame("Step"):
                frame.append(assistant(f"{name} raw {number}"))
                assert seen(frame).count(" raw ") == 1
                frame.pop("Stepped.")
        frame.pop(f"{name} is done.")


def in_threads(session, names):
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(lambda name: work(session, name), names))


def in_processes(session, names):
    children = [Child(lambda name: work(evs.open().session("work"), name), name) for name in names]
    for child in children:
        child.result()


def in_tasks(session, names):
    async def task(name):
        with session.frame(name, parallel=True) as frame:
            for _ in range(5):
                frame.push("Step")
                await asyncio.sleep(0)
                frame.pop("Stepped.")
            frame.pop(f"{name} is done.")

    async def all_of_them():
        await asyncio.gather(*map(task, names))

    asyncio.run(all_of_them())


@pytest.mark.parametrize("run_all", [in_threads, in_processes, in_tasks])
def test_frames_run_in_parallel(session, run_all):
    run_all(session, "ABCD")
    found = sorted((frame.summary, len(frame.children)) for frame in session.tree().children)
    assert found == [(f"{name} is done.", 5) for name in "ABCD"]
    assert kinds(session) == ["message", *["summary"] * 4]


def test_a_parent_waits_for_the_child_that_owes_it_a_result(session):
    session.push("Parent")
    session.append(calling(("subagent", {}), ("subagent", {})))
    first, second = (session.push("Sub", parallel=True, call=c.id) for c in session.open_calls())
    second.pop("Second is done.")
    for step in (lambda: session.request("openai"), lambda: session.append(assistant("Next."))):
        with pytest.raises(ResultOwed, match=first.frame_id):
            step()
    with pytest.raises(IllegalStep, match="still running"):
        session.pop("Too early.")
    session.store.session("work", frame=first.frame_id).pop("First is done.")
    assert [m["role"] for m in valid_requests(session)["openai"]["messages"][-2:]] == ["tool"] * 2
    assert session.repairs == ()


def test_a_rewind_forgets_later_requests_and_frames_but_keeps_pins(session):
    point = session.head
    session.append(user("Drop the table."))
    session.push("Dropping").pop("Dropped it.")
    session.pin("Keep the data.")
    session.rewind(point)
    assert kinds(session) == ["message", "pin"]
    pushed = session.head + 1
    session.push("Again")
    assert "Drop" not in seen(session)
    session.rewind(pushed)
    assert kinds(session) == ["pin", "outline", "brief"]
    with pytest.raises(IllegalStep, match="fork"):
        session.rewind(point)


def test_a_fork_goes_its_own_way_from_inside_a_frame(session):
    session.push("Try")
    point = session.append(assistant("Two ways."))
    session.pop("Took the first.")
    fork = session.fork(at=point)
    assert fork.context().items == session.context(at=point).items
    fork.pop("Took the second.")
    assert "second" not in seen(session) and "first" not in seen(fork)
    assert (fork.id, session.fork().id) == ("work-fork1", "work-fork2")


def test_listeners_hear_of_each_push_pop_and_compaction_once(session, caplog):
    heard = []
    session.listen(lambda change: 1 / 0)
    session.listen(lambda change: heard.append((change.kind, change.frame)))
    for _ in range(2):
        frame = session.push("A", key="once")
    frame.extend([assistant("Long. " * 500), user("Go on.")] * 20)
    frame.request("openai", budget=6_000)
    call(frame, "frame_pop", summary="Done.")
    assert heard == [("push", "f1"), ("compaction", "f1"), ("pop", "f1")]
    assert "ZeroDivisionError" in caplog.text


def test_two_thousand_frames_deep():
    session = evs.open(":memory:").session()
    session.append(user("Go deep."))
    for level in range(2_000):
        session.push(f"Level {level}", scope="outline" if level % 10 else "inherit")
    assert session.current.depth == 2_000
    assert session.context().tokens < 3_100
    valid_requests(session, budget=8_000)
    fork = session.fork()
    for _ in range(2_000):
        session.pop("Done.")
    assert kinds(session) == ["message", "summary"]
    assert len(fork.invalidate("f1")) == 2_000


def test_depth_past_the_limit_is_refused(session, monkeypatch):
    monkeypatch.setattr(steps, "FRAME_MAX_DEPTH", 2)
    session.push("1").push("2")
    with pytest.raises(LimitExceeded):
        session.push("3")


def lines_run(action):
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(before)
    return count


def test_a_step_does_the_same_work_after_a_long_history_as_after_a_short_one():
    def turn(session):
        session.append(user("Next."))
        session.push("Subtask")
        session.request("anthropic", budget=50_000)
        session.pop("Done.")

    def work_after(messages):
        session = evs.open(":memory:").session()
        session.pin("Never push.")
        session.extend([user("Earlier.")] * messages)
        turn(session)
        return lines_run(lambda: turn(session))

    work_after(1)
    assert work_after(5_000) <= work_after(100) * 1.05


def test_a_plan_under_a_finished_frame_names_the_way_out(session):
    with session.frame("Find the cause"):
        [left] = session.plan("Read the logs")
    with pytest.raises(IllegalStep, match=r"is completed\. Push a new frame"):
        session.start(left)
