"""The prediction for a session as it was recorded."""

import pytest
from msgspec import structs

from evs.eventstore import events as ev
from evs.eventstore.bodies import Epoch
from evs.eventstore.messages import Text, Thinking
from evs.eventstore.records import Draft, draft_epoch, draft_mask
from evs.projections.history import History
from evs.runtime import simulation
from tests.support.simulated_agent import CLAUDE, GPT, SimulatedAgent


def test_each_request_reads_the_one_before_and_writes_the_rest(log):
    agent = SimulatedAgent(log)
    agent.turn()
    found = agent.under("recorded")
    assert found.prompts == [call.usage.prompt for call in agent.state.calls.values()]
    assert found.cache_read_tokens == sum(found.prompts[:-1])
    assert found.cache_write_tokens == found.peak_prompt_tokens == found.prompts[-1]
    dollars = (0.3 * sum(found.prompts[:-1]) + 3.75 * found.prompts[-1] + 15 * 60) / 1e6
    assert found.cost == pytest.approx(dollars)


def test_a_cache_without_writes_is_read_in_blocks(log):
    agent = SimulatedAgent(log, model=GPT)
    agent.turn()
    found = agent.under("recorded")
    assert found.cache_write_tokens == 0
    assert found.cache_read_tokens == sum(size // 128 * 128 for size in found.prompts[:-1])


def test_a_gateway_that_caches_by_itself_charges_for_no_writes(log):
    agent = SimulatedAgent(log)
    agent.provider = "github-copilot"
    agent.turn()
    found = agent.under("recorded")
    assert found.cache_write_tokens == 0 < found.cache_read_tokens


@pytest.mark.parametrize(
    ("model", "unlogged", "cached"),
    [(CLAUDE, 100, False), (CLAUDE, 3_000, True), ("claude-opus-4-5", 3_000, False)],
)
def test_a_prompt_below_its_models_minimum_is_not_cached(log, model, unlogged, cached):
    agent = SimulatedAgent(log, model=model, unlogged=unlogged)
    agent.turn(output=50)
    found = agent.under("recorded")
    assert found.input_tokens == (0 if cached else found.prompt_tokens)


@pytest.mark.parametrize(
    ("pause_s", "started", "life_s", "cold"),
    [
        (305, {}, None, False),
        (320, {}, None, True),
        (400, {"model": GPT}, None, False),
        (500, {"model": GPT}, None, True),
        (320, {}, 3_600, False),
        (3_700, {}, 3_600, True),
        (320, {"agent": "claude-code", "agent_version": "2.1.7"}, None, True),
        (320, {"agent": "claude-code", "agent_version": "2.1.100"}, None, False),
        (320, {"agent": "claude-code", "agent_version": "2.1.100"}, 300, True),
    ],
)
def test_the_cache_expires_in_a_pause(log, pause_s, started, life_s, cold):
    agent = SimulatedAgent(log, **started)
    agent.turn(steps=0)
    agent.wait(pause_s)
    agent.turn(steps=0)
    found = agent.under("recorded", cache_life_s=life_s)
    assert found.cache_read_tokens == pytest.approx(0 if cold else found.prompts[0], abs=128)


@pytest.mark.parametrize("change", ["model", "system"])
def test_another_model_or_system_text_reads_nothing(log, change):
    agent = SimulatedAgent(log)
    agent.put(draft_epoch(Epoch(("It is Monday.",))))
    agent.turn(steps=0)
    if change == "model":
        agent.model = "claude-opus-4-5"
    else:
        agent.put(draft_epoch(Epoch(("It is Friday.",))))
    agent.turn(steps=0)
    assert agent.under("recorded").cache_read_tokens == 0


@pytest.mark.parametrize(("steps_after", "only_the_opening"), [(2, False), (15, True)])
def test_a_mask_leaves_an_earlier_request_if_it_is_near_enough(log, steps_after, only_the_opening):
    agent = SimulatedAgent(log)
    agent.turn()
    masked = agent.use()
    agent.turn(steps=steps_after)
    before = agent.under("recorded")
    agent.put(draft_mask({masked: "gone"}, trigger="pressure"))
    agent.turn(steps=0)
    read = agent.under("recorded").cache_read_tokens - before.cache_read_tokens
    assert read == (5_000 if only_the_opening else before.prompts[6])


def test_the_prediction_ignores_how_the_provider_split_each_prompt(log):
    agent = SimulatedAgent(log)
    agent.turn()
    agent.wait(400)
    agent.turn()
    drafts, history = [], History(log, agent.stream)
    for record in history.state.records:
        event, body = record.event, history.any_body(record)
        if isinstance(event, ev.UsageReported):
            parts = {"input": 7, "cache_read": event.prompt - 907, "cache_write": 900}
            event = structs.replace(event, **parts, cache_write_1h=900, cost=5.0)
        drafts.append(Draft(event, body, time=record.time))
    other = log.start("other", drafts, writer="import")
    plain, split = (
        list(simulation.simulate(log, [stream], simulation.variants()))
        for stream in (agent.stream, other)
    )
    assert plain[0].checks["cost"].reported != split[0].checks["cost"].reported == 60
    for one, two in zip(plain, split, strict=True):
        assert one == structs.replace(two, session=one.session, checks=one.checks)


def test_an_unknown_model_has_no_cost_and_a_failed_call_does_not_count(log):
    agent = SimulatedAgent(log, model="home-made")
    agent.turn(steps=1)
    agent.put(Draft(ev.UsageReported(agent.put(Draft(ev.ModelCalled("home-made"))))))
    found = agent.under("recorded")
    assert (found.cost, found.calls, found.unpriced_calls) == (None, 2, 2)


@pytest.mark.parametrize(
    ("model", "sheds"), [("claude-sonnet-4-5", True), ("claude-opus-4-5", False)]
)
def test_older_claude_models_lose_the_cache_from_the_last_turns_thinking(log, model, sheds):
    agent = SimulatedAgent(log, model=model)
    agent.hear("Begin.")
    agent.reply(Thinking("Hm."), Text("Done."))
    agent.hear("Go on.")
    agent.reply(Thinking("Hm."))
    agent.use()
    agent.hear("And on.")
    agent.reply(Thinking("Hm."))
    found = agent.under("recorded")
    first, second, third, _ = found.prompts
    assert found.cache_read_tokens == first + second + (second if sheds else third)


@pytest.mark.parametrize(
    ("model", "switch"), [("claude-opus-4-5", True), ("claude-opus-4-6", False)]
)
def test_switching_thinking_on_keeps_only_the_opening(log, model, switch):
    agent = SimulatedAgent(log, model=model)
    agent.turn(steps=1)
    agent.hear("Think it over.")
    agent.reply(Thinking("Hm."))
    agent.use()
    found = agent.under("recorded")
    first, second, third, _ = found.prompts
    assert found.cache_read_tokens == first + (5_000 if switch else second) + third
