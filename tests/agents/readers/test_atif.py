from evs.agents.importer.batch import import_paths
from evs.projections.context import context_at
from tests.support.agent_logs import imported, save, seen, step, texts, trajectory

CALL = {"tool_call_id": "c", "function_name": "dig", "arguments": {}}
REPLACE = {"context_management": {"type": "compaction", "boundary": "replace"}}
STORY = [
    step("system", "Garden."),
    step("user", "Weed."),
    step("agent", "", [{"source_call_id": "c", "content": "nettles"}], tool_calls=[CALL]),
    step("agent", "Done.", [{"content": "$"}]),
]
CHILD = trajectory(step("user", "Count snails."), step("agent", "Nine."), trajectory_id="kid")


def read(log, folder, *steps, status=None, **more):
    return imported(
        log, save(folder / "trajectory.json", trajectory(*steps, **more)), status=status
    )


def delegating(**reference):
    observed = [{"source_call_id": "c", "content": "9", "subagent_trajectory_ref": [reference]}]
    return step("agent", "", observed, tool_calls=[CALL])


def test_steps_become_calls_messages_and_the_system_text(log, tmp_path):
    read(log, tmp_path, *STORY[:3])
    history = read(log, tmp_path, *STORY, status="grown")
    assert [origin for origin, _ in seen(history)] == ["person", "model", "tool", "model", "tool"]
    assert context_at(history).epoch.system == ("Garden.",)
    assert [(c.usage.input, c.usage.cache_read) for c in history.turns()] == [(30, 20)] * 2


def test_runs_that_share_an_id_are_different_sessions(log, tmp_path):
    save(tmp_path / "a.json", trajectory(*STORY))
    save(tmp_path / "b.json", trajectory(*STORY[:2], step("agent", "No.")))
    assert len({result.session for result in import_paths(log, [tmp_path])}) == 2


def test_a_boundary_replaces_the_context_with_its_observation(log, tmp_path):
    marked = [one | {"is_copied_context": True} for one in STORY]
    boundary = step("system", "Compacted.", [{"content": "We weeded."}], extra=REPLACE)
    history = read(log, tmp_path, *marked, boundary, step("agent", "Next."))
    assert seen(history, 3) == [("summary", "We weeded.")]


def test_a_summary_that_is_not_logged_is_unknown(log, tmp_path):
    history = read(log, tmp_path, *STORY, step("system", "Compacted.", extra=REPLACE))
    assert history.state.reductions[0].record.event.opaque


def test_a_continuation_shows_the_summary_and_is_a_session_of_its_own(log, tmp_path):
    said = [("user", "Weed."), ("user", "Take over."), ("agent", "Why?"), ("user", "We weeded.")]
    copied = [step(*pair, is_copied_context=True) for pair in said]
    later = trajectory(*copied, step("agent", "Next."))
    later["agent"]["extra"] = {"continuation_index": 1}
    path = save(tmp_path / "z.json", later)
    boundary = step("system", "Compacted.", extra=REPLACE)
    first = read(log, tmp_path, *STORY, boundary, continued_trajectory_ref="z.json")
    assert [r.status for r in import_paths(log, [tmp_path])] == ["unchanged", "new"]
    second = imported(log, path)
    assert [origin for origin, _ in seen(first)] == ["person", "harness", "model", "summary"]
    assert (seen(second, 1), len(second.turns())) == (seen(first), 1)


def test_an_embedded_run_is_a_frame(log, tmp_path):
    history = read(log, tmp_path, delegating(trajectory_id="kid"), subagent_trajectories=[CHILD])
    assert seen(history, 1, "kid") == [("model", "Count snails.")]
    assert history.summary(history.frame("kid")) == "Nine."


def test_a_subagents_file_yields_its_parent(log, tmp_path):
    parent = trajectory(delegating(session_id="kid", trajectory_path="kid.json"))
    save(tmp_path / "trajectory.json", parent)
    assert texts(imported(log, save(tmp_path / "kid.json", CHILD)), 1, "kid") == ["Count snails."]


def test_a_reference_does_not_reach_outside_the_folder(log, tmp_path):
    save(tmp_path / "kid.json", CHILD)
    history = read(log, tmp_path / "a", delegating(session_id="kid", trajectory_path="../kid.json"))
    assert texts(history, frame="kid") == []


def test_a_step_without_a_model_call_is_no_call(log, tmp_path):
    assert not read(log, tmp_path, step("agent", "Scripted.", llm_call_count=0)).turns()


def test_the_usage_of_several_calls_is_not_one_prompts_size(log, tmp_path):
    history = read(log, tmp_path, step("agent", "One."), step("agent", "Many.", llm_call_count=9))
    assert [(c.usage.prompt, c.reported_tokens) for c in history.turns()] == [(50, 50), (50, None)]


def test_times_without_a_zone_are_said_to_be_read_as_utc(log, tmp_path):
    for name, time in (("a", "2026-06-01T09:00:00"), ("b", "2026-06-01T09:00:00-05:00")):
        steps = [step("user", name, timestamp=time), step("agent", "Yes.", timestamp=time)]
        save(tmp_path / f"{name}.json", trajectory(*steps))
    naive, zoned = import_paths(log, [tmp_path])
    assert naive.notices == [f"{naive.session}: its times name no zone, so they were read as UTC."]
    assert not zoned.notices
