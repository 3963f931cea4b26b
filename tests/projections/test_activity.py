import pytest

from evs.eventstore.messages import Message, ToolCall
from evs.projections.activity import NO_ACTIVITY, Todo, fold_todos, parse_activity, searchable_text

PATCH = "*** Begin Patch\n*** Update File: a.py\n@@\n-x\n+y\n*** Add File: b.py\n+z\n*** End Patch"


def did(name, arguments):
    return parse_activity(ToolCall("1", name, arguments))


@pytest.mark.parametrize(
    ("name", "arguments", "reads", "edits"),
    [
        ("Read", {"file_path": "a.py"}, ["a.py"], []),
        ("read", {"filePath": "a.py"}, ["a.py"], []),
        ("read_many_files", {"paths": ["a.py", "b.py"]}, ["a.py", "b.py"], []),
        ("mcp__fs__read_text_file", '{"path": "a.py"}', ["a.py"], []),
        ("str_replace_editor", {"command": "view", "path": "a.py"}, ["a.py"], []),
        ("file_editor", {"command": "str_replace", "path": "a.py"}, [], ["a.py"]),
        ("MultiEdit", {"file_path": "a.py"}, [], ["a.py"]),
        ("replace", {"file_path": "a.py"}, [], ["a.py"]),
        ("apply_patch", PATCH, [], ["a.py", "b.py"]),
        ("apply_patch", {"patchText": PATCH}, [], ["a.py", "b.py"]),
        ("shell", {"command": ["apply_patch", PATCH]}, [], ["a.py", "b.py"]),
        ("shell", {"command": ["bash", "-lc", "cat 'a b.py' | head -n 5"]}, ["a b.py"], []),
        ("exec_command", {"cmd": "nl -ba a.py | sed -n '1,9p' 2>/dev/null"}, ["a.py"], []),
        ("Bash", {"command": "cat > a.py <<EOF\ncat b.py\nEOF"}, [], ["a.py"]),
        ("bash", {"command": "sed -i 's/a/b/' a.py && echo '>' done 2>&1"}, [], ["a.py"]),
        ("bash", {"command": "echo \"it's open"}, [], []),
    ],
)
def test_files(name, arguments, reads, edits):
    found = did(name, arguments)
    assert (list(found.reads), list(found.edits)) == (reads, edits)


def test_part_of_a_file():
    assert did("Read", {"file_path": "a", "offset": 10, "limit": 5}).lines == (10, 14)
    assert did("exec_command", {"cmd": "sed -n '3,8p' a"}).lines == (3, 8)
    assert did("Read", {"file_path": "a"}).lines is None


@pytest.mark.parametrize("name", ["Read", "Bash", "TodoWrite", "apply_patch", "editor", "Grep"])
@pytest.mark.parametrize(
    "arguments", [None, 5, "{", {"path": 3, "todos": 1, "view_range": [[], 2]}]
)
def test_odd_arguments_name_no_file(name, arguments):
    found = did(name, arguments)
    assert found.reads == found.edits == ()


def test_a_search_is_not_a_read():
    assert did("Grep", {"path": "src"}) is NO_ACTIVITY


def test_todo_lists_whole_and_by_item():
    plan = did("update_plan", {"plan": [{"step": "Parse", "status": "in_progress"}]})
    assert fold_todos([plan]) == [Todo("Parse", "in_progress")]
    added = [did("TaskCreate", {"subject": text}) for text in ("One", "Two")]
    done = did("TaskUpdate", {"taskId": "1", "status": "completed"})
    assert fold_todos([*added, done]) == [
        Todo("One", "completed", "1"),
        Todo("Two", "pending", "2"),
    ]


def test_arguments_read_without_escapes():
    call = ToolCall("1", "Bash", {"command": 'echo "a"\nls'})
    assert searchable_text(Message("assistant", (call,))) == 'Bash echo "a"\nls'
