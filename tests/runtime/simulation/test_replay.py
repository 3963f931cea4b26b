"""Sessions under other policies."""

import pytest

import evs
from evs.eventstore import events as ev
from evs.eventstore.bodies import Goal, Outcome
from evs.eventstore.log import Log
from evs.eventstore.messages import Text
from evs.eventstore.records import Draft
from evs.projections.history import History
from evs.runtime import simulation
from evs.runtime.policies import Collapse, Compact, Mask, Policies, Window
from tests.support.agent_loop import filler, reply, say, step
from tests.support.simulated_agent import SimulatedAgent


@pytest.fixture
def agent(log):
    return SimulatedAgent(log)


def test_with_nothing_to_change_a_replay_has_the_recorded_sizes(log):
    agent = SimulatedAgent(log, unlogged=20_000, scale=1.4)
    agent.hear(filler(2_000), origin="harness")
    agent.turn(steps=20)
    recorded, replayed = agent.under("recorded"), agent.under("none")
    assert replayed.prompts == pytest.approx(recorded.prompts, rel=0.005)
    assert replayed.cost == pytest.approx(recorded.cost, rel=0.005)


@pytest.mark.parametrize("policy", ["window", "truncate+summary", "frames+mask", "collapse+mask"])
def test_a_replay_gives_the_same_result_in_a_real_store(agent, policy, monkeypatch):
    for number in range(6):
        agent.turn(f"Mend part {number}.", output=3_000)
    quick = agent.under(policy, {"budget": 20_000})
    monkeypatch.setattr("evs.runtime.simulation.compare.ScratchLog", lambda: Log(":memory:"))
    assert quick == agent.under(policy, {"budget": 20_000})
    assert quick.peak_prompt_tokens <= 20_000


def test_the_agents_own_compaction_is_left_out_but_a_rewind_is_not(agent):
    kept = agent.turn()
    agent.turn()
    agent.put(Draft(ev.Rewound(kept)))
    agent.turn()
    agent.compact()
    agent.turn()
    assert agent.under("recorded").peak_prompt_tokens == pytest.approx(15_200, abs=100)
    found = agent.under("none")
    assert found.peak_prompt_tokens == pytest.approx(20_300, abs=100)
    assert (found.compactions, found.reread_calls) == (0, 0)


@pytest.mark.parametrize(
    ("policy", "layer"),
    [("window", Window), ("mask", Mask), ("summary", Compact), ("collapse", Collapse)],
)
def test_a_replay_sends_what_the_runtime_would_have(log, policy, layer):
    def run(name, layers, budget):
        session = evs.Store(log).session(name, policies=Policies(layers=layers))
        say(session, "Fix the login bug.")
        for number in range(1, 41):
            session.request("anthropic", budget=budget, system=filler(2_000))
            step(session, 900)
            if number % 13 == 0:
                say(session, "Now the next one.")
        return History(log, log.find(name))

    plain, live = run("plain", (), None), run("live", [layer()], 12_000)
    variants = simulation.variants([policy], {"budget": 12_000})
    [found] = simulation.simulate(log, [plain.stream], variants)
    assert live.state.reductions
    assert found.prompts == pytest.approx([call.estimated_tokens for call in live.turns()], abs=10)


def test_calls_that_a_policy_cannot_fit_are_counted(agent):
    agent.turn(steps=10)
    assert agent.under("none", {"budget": 12_500}).over_budget_calls == 3
    assert agent.under("mask", {"budget": 4_000}).over_budget_calls == 11
    assert agent.under("summary", {"budget": 12_500}).over_budget_calls == 0


def test_a_pause_is_as_long_as_it_was(agent):
    agent.turn(steps=10)
    assert agent.under("mask").masks == 0
    agent.wait(400)
    agent.turn()
    assert agent.under("mask").masks == 1


def test_each_turn_is_a_frame_that_keeps_the_standing_instructions(agent):
    agent.hear(filler(3_000), origin="harness")
    for _ in range(4):
        agent.turn(steps=10)
    found = agent.under("frames")
    assert found.frames == 4
    assert all(8_000 < first < 10_500 for first in found.prompts[::11])
    assert found.peak_prompt_tokens < 0.45 * agent.under("none").peak_prompt_tokens


@pytest.mark.parametrize("whole_list", [True, False])
def test_each_item_in_progress_is_a_frame(agent, whole_list):
    agent.hear("Do both.")
    for name in () if whole_list else "AB":
        agent.use("TaskCreate", "ok", subject=name)
    for states in (("in_progress", "pending"), ("completed", "in_progress"), ("completed",) * 2):
        if whole_list:
            todos = [{"content": n, "status": s} for n, s in zip("AB", states, strict=True)]
            agent.use("TodoWrite", "ok", todos=todos)
        for number, status in () if whole_list else enumerate(states, 1):
            agent.use("TaskUpdate", "ok", taskId=number, status=status)
        agent.use(output=8_000)
    agent.reply()
    found = agent.under("frames")
    assert found.frames == 3
    assert found.peak_prompt_tokens < 16_000 < 29_000 < agent.under("none").peak_prompt_tokens


def test_a_subagent_keeps_a_context_of_its_own_under_every_policy(agent):
    agent.turn(steps=1)
    agent.put(Draft(ev.FramePushed("root", "isolated", parallel=True), Goal("Look"), "sub"))
    agent.hear("Look around.", "sub", origin="harness", kind="brief")
    agent.use(output=20_000, frame="sub")
    agent.reply(frame="sub")
    agent.put(Draft(ev.FramePopped(), Outcome("Seen."), "sub"))
    agent.turn(steps=1)
    for policy in ("recorded", "none", "frames"):
        found = agent.under(policy)
        assert (found.calls - found.frame_calls, len(found.prompts)) == (6, 4)
        assert max(found.prompts) < 9_000 < 25_000 < found.peak_prompt_tokens


def test_a_session_with_frames_keeps_them_or_is_flattened(log):
    session = evs.Store(log).session("framed")
    say(session, "Fix both bugs.")
    for title in ("First", "Second"):
        with session.frame(title):
            session.request("anthropic")
            step(session, 10_000)
            session.request("anthropic")
            reply(session)
    variants = simulation.variants(["recorded", "none", "frames"])
    recorded, flat, framed = simulation.simulate(log, [log.find("framed")], variants)
    assert (recorded.frames, flat.frames, framed.frames) == (2, 0, 2)
    assert (recorded.frame_calls, framed.frame_calls, framed.summary_calls) == (0, 0, 2)
    assert framed.peak_prompt_tokens < 12_000 < 20_000 < flat.peak_prompt_tokens


def test_a_file_that_is_edited_after_it_left_is_read_again_once(agent):
    agent.hear("Look at main.")
    agent.use("Read", 4_000, file_path="/app/main")
    agent.reply()
    agent.hear("Now change it.")
    for _ in range(3):
        agent.use("Edit", "ok", file_path="main", old_string="a", new_string="b")
    framed, plain = agent.under("frames"), agent.under("none")
    assert (framed.reread_calls, plain.reread_calls) == (1, 0)
    assert framed.reread_tokens == pytest.approx(4_000, abs=20)
    assert framed.calls == plain.calls + framed.frame_calls + 1
    assert min(framed.prompts[2:]) > 9_000


@pytest.mark.parametrize(
    ("report", "command", "calls"),
    [
        ("Done.", "pytest -k test_refund", 1),
        ("It is test_refund that fails.", "pytest -k test_refund", 0),
        ("Done.", "pytest -k test_never_seen", 0),
        ("Done.", "echo failed", 0),
    ],
)
def test_a_name_is_recalled_if_nothing_in_the_context_has_it(agent, report, command, calls):
    agent.hear("Run the tests.")
    agent.use(output=filler(9_000) + " failed: test_refund " + filler(9_000))
    agent.reply(Text(report))
    agent.hear("Mend it.")
    agent.use(command=command)
    found = agent.under("frames")
    assert found.reread_calls == calls
    assert found.reread_tokens == pytest.approx(2_290 * calls, abs=10)


@pytest.mark.parametrize(
    ("policy", "settings"),
    [("mask", {"budget": 14_000}), ("window", {"budget": 14_000}), ("summary", {"budget": 14_000}),
     ("truncate", {"truncate.max_tokens": 200})],
)  # fmt: skip
def test_every_layer_pays_for_what_it_removed(agent, policy, settings):
    agent.hear("Find it.")
    agent.use(output=filler(500) + " 9f4c142aa " + filler(500))
    agent.turn(steps=12)
    agent.hear("Show it.")
    agent.use(command="git show 9f4c142aa")
    assert agent.under(policy, settings).reread_calls == 1


@pytest.mark.parametrize("policy", ["recorded", "summary"])
def test_a_summary_costs_a_call_whoever_compacted(agent, policy):
    for _ in range(2):
        agent.turn()
    agent.compact(filler(500))
    agent.turn()
    free = agent.under(policy, {"budget": 14_000}, model_summaries=False)
    paid = agent.under(policy, {"budget": 14_000})
    assert paid.calls - free.calls == paid.summary_calls == paid.compactions > 0
    assert paid.prompt_tokens - free.prompt_tokens > 12_000 * paid.compactions
    assert paid.output_tokens - free.output_tokens > 50 * paid.compactions
    assert (paid.prompts, paid.peak_prompt_tokens) == (free.prompts, free.peak_prompt_tokens)


def test_a_summariser_call_that_the_log_has_is_not_charged_twice(agent):
    agent.turn()
    call = agent.put(Draft(ev.ModelCalled(agent.model, purpose="summary")))
    agent.put(Draft(ev.UsageReported(call, input=10_000, output=500)))
    agent.compact()
    agent.turn()
    found = agent.under("recorded")
    assert (found.calls, found.summary_calls) == (13, 1)


def test_a_collapse_pays_for_its_summary_as_the_turn_ends_even_the_last(agent):
    agent.turn(steps=4, output=10_000)
    agent.wait(3_000)
    agent.turn(steps=4, output=10_000)
    paid, free = agent.under("collapse"), agent.under("collapse", model_summaries=False)
    assert (paid.compactions, paid.summary_calls) == (1, 2)
    assert paid.cache_read_tokens - free.cache_read_tokens > 2 * 45_000
    assert paid.cache_write_tokens - free.cache_write_tokens < 1_000


def test_collapse_ends_the_frames_of_a_log_lazily(log):
    session = evs.Store(log).session("framed")
    say(session, "Fix the bugs.")
    for number in range(5):
        session.push(f"Bug {number}")
        for _ in range(2):
            session.request("anthropic")
            step(session, 6_000)
        session.pop("Fixed.")
    [found] = simulation.simulate(log, [log.find("framed")], simulation.variants(["collapse"]))
    assert [round(tokens / 6_000) for tokens in found.prompts] == [0, 1, 2, 3, 4, 5, 1, 2, 3, 4]


def test_a_window_writes_no_summary_and_pays_for_none(agent):
    agent.turn(steps=12)
    found = agent.under("window", {"budget": 14_000})
    assert found.compactions and not found.summary_calls


def test_each_imposed_push_and_pop_costs_a_call(agent):
    for _ in range(3):
        agent.turn()
    paid, free = agent.under("frames"), agent.under("frames", model_summaries=False)
    assert (paid.frame_calls, free.frame_calls) == (5, 5)
    assert paid.calls == agent.under("none").calls + 5
    assert paid.output_tokens > free.output_tokens > agent.under("none").output_tokens


def test_a_pop_does_not_pay_for_the_pause_after_it(log):
    writes = []
    for name, pause_s in (("brisk", 1), ("slow", 3_000)):
        agent = SimulatedAgent(log, name)
        agent.turn(steps=4, output=10_000)
        agent.wait(pause_s)
        agent.turn(steps=0)
        writes.append(agent.under("frames").cache_write_tokens)
    assert 5_000 < writes[1] - writes[0] < 8_000  # the system text and tools, not the frame's work


def test_talk_from_before_the_log_began_can_be_removed_like_any_other(log):
    agent = SimulatedAgent(log, unlogged=65_000)
    agent.turn()
    agent.compact()
    agent.unlogged = 5_000
    agent.turn()
    assert agent.under("none").prompts[:6] == pytest.approx(
        agent.under("recorded").prompts[:6], rel=0.005
    )
    assert agent.under("summary", {"budget": 30_000}).over_budget_calls == 0


@pytest.mark.parametrize(
    ("summary", "steps", "predicted", "real"),
    [
        ("Done.", ["Read", "Edit"], 1, 1),
        ("Done.", ["Read", "Read"], 0, 1),
        ("Done.", ["Edit", "Edit"], 1, 0),
        ("Done.", ["Bash"], 1, 0),
        ("Look at parse_token.", ["Bash"], 0, 0),
    ],
)
def test_reading_again_is_checked_against_what_the_agent_did(
    agent, summary, steps, predicted, real
):
    text = f"def parse_token(): {filler(2_000)}"
    agent.hear("Look at main.")
    agent.use("Read", text, file_path="/app/main")
    agent.reply()
    agent.compact(summary)
    for tool in steps:
        arguments = {"command": "grep parse_token"} if tool == "Bash" else {"file_path": "main"}
        agent.use(tool, text if tool == "Read" else "ok", **arguments)
    checks = agent.under("recorded").checks
    assert checks["reread_calls"] == simulation.Prediction(predicted, real)
    assert checks["reread_tokens"].reported == pytest.approx(2_000 * real, abs=30)


def test_a_call_that_two_sessions_hold_counts_once_among_them(log):
    agents = [SimulatedAgent(log, name) for name in "ab"]
    for agent in agents:
        agent.hear("Hello.")
        agent.reply(key="same")
        agent.turn(steps=0)
    results = simulation.simulate(log, log.sessions(), simulation.variants(["recorded", "none"]))
    assert [total.calls for total in simulation.totals(results)] == [3, 3]
    assert agents[1].under("none").calls == 2
