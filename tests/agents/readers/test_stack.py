from evs.agents.importer.batch import import_default_locations
from evs.eventstore.bodies import Outcome
from tests.support.agent_logs import frame, imported, save, stack, texts

RESULTS = {"results": "Pulled nine.", "resultsCompacted": "Clear.", "artifacts": ["beds.txt"]}
STATE = stack(
    "busy",
    top=frame(1, "in_progress", successCriteria="No weeds"),
    done=frame(2, "completed", "top", **RESULTS),
    busy=frame(3, "in_progress", "top"),
    idle=frame(4, "in_progress", "busy"),
    next=frame(5, "planned", "top"),
    dropped=frame(6, "invalidated", "top", invalidationReason="Paved."),
    old=frame(7, "blocked", "gone", title=None, goal="Find the hoe"),
)


def test_the_tree_keeps_its_shape_statuses_and_results(log, tmp_path):
    history = imported(log, save(tmp_path / "state.json", STATE))
    tree = {f.id: (f.parent.id, f.status) for f in history.state.root.walk() if f.parent}
    assert tree == {
        "top": ("root", "active"),
        "done": ("top", "completed"),
        "busy": ("top", "active"),
        "idle": ("busy", "active"),
        "next": ("top", "planned"),
        "dropped": ("top", "invalidated"),
        "old": ("root", "blocked"),
    }
    assert history.state.current.id == "busy"
    assert history.outcome(history.frame("done")) == Outcome(
        "Clear.", "Pulled nine.", ("beds.txt",)
    )
    assert history.summary(history.frame("dropped")) == "Paved."
    assert history.goal(history.frame("old")).title == "Find the hoe"
    assert texts(history, frame="top") == ["Bed 1\nNo weeds", "Bed 2 (completed)\nClear."]


def test_frames_that_are_each_others_parents_are_all_kept(log, tmp_path):
    loop = stack("a", a=frame(1, "in_progress", "b"), b=frame(2, "in_progress", "a"))
    assert imported(log, save(tmp_path / "s.json", loop)).state.frames.keys() == {"root", "a", "b"}


def test_the_state_is_found_in_the_project(log, tmp_path):
    save(tmp_path / ".opencode" / "stack" / "state.json", STATE)
    assert [result.session for result in import_default_locations(log, tmp_path)] == ["stack-top"]
