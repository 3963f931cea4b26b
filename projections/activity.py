"""What a tool call does, whichever agent made it: files read and edited, command, to-do items.

Agents name their tools differently, but with the same few verbs and argument names, so one table
serves Claude Code, pi, Codex, OpenCode, OpenHands, Gemini and most home-made agents.
"""

import re
import shlex
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any, Literal

from msgspec import Struct

from evs.eventstore.messages import Message, ToolCall, block_text

TodoStatus = Literal["pending", "in_progress", "completed", "cancelled"]
_Verb = Literal["read", "edit", "editor", "patch", "run", "todo", "other"]


class Todo(Struct, frozen=True):
    text: str
    status: TodoStatus = "pending"
    id: str | None = None


class Activity(Struct, frozen=True):
    reads: tuple[str, ...] = ()
    """Paths as the call gave them."""
    edits: tuple[str, ...] = ()
    command: str | None = None
    lines: tuple[int, int] | None = None
    """The first and the last line read, if the call asked for only part of a file."""
    todos: tuple[Todo, ...] | None = None
    """The whole to-do list, which replaces the one before."""
    todo_change: Todo | None = None
    """One item added (it has no id yet) or updated (its text may be empty)."""


NO_ACTIVITY = Activity()
LAST_LINE = 1 << 31

_PATH_KEYS = (
    "file_path", "filePath", "path", "absolute_path", "notebook_path", "target_file", "filepath",
    "filename", "file_name", "fileName", "file", "relative_path", "paths", "file_paths", "files",
)  # fmt: skip
_COMMAND_KEYS = ("command", "cmd", "commands", "keystrokes", "script", "code", "input")
_VERBS: tuple[tuple[_Verb, frozenset[str]], ...] = (
    ("todo", frozenset({"todo", "todos", "todowrite", "plan", "tracker"})),
    ("patch", frozenset({"patch", "diff"})),
    ("editor", frozenset({"editor", "filesystem"})),
    ("edit", frozenset({"edit", "multiedit", "write", "writefile", "replace", "create", "insert",
                        "append", "save", "delete", "modify", "update"})),
    ("read", frozenset({"read", "readfile", "view", "open", "cat", "load", "get", "show"})),
    ("run", frozenset({"bash", "shell", "sh", "powershell", "terminal", "exec", "execute", "run",
                       "command", "cmd"})),
)  # fmt: skip
_STATUS: dict[str, TodoStatus] = {
    "in_progress": "in_progress", "in-progress": "in_progress", "doing": "in_progress",
    "completed": "completed", "complete": "completed", "done": "completed",
    "cancelled": "cancelled", "canceled": "cancelled", "deleted": "cancelled",
}  # fmt: skip
_PATCHED = re.compile(
    r"^(?:\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+?)|\+\+\+ b/(.+?))\s*$", re.MULTILINE
)
_PAGERS = frozenset({"cat", "head", "tail", "nl", "less", "more", "bat", "sed", "Get-Content"})
_FILE_WORDS = re.compile(rf"\b(?:{'|'.join(_PAGERS)}|tee)\b|>")
_SED_RANGE = re.compile(r"\bsed -n ['\"]?(\d{1,9}),(\d{1,9})p")
_SHELL_PARSE_MAX_CHARS = 2_000
_COMMENT_OR_CONTINUATION = re.compile(r"^[ \t]*#.*|\\\n", re.MULTILINE)
_BEFORE_PROGRAM = re.compile(
    r"\w+=.*|-.*|[\d.]+[smh]?|[!{]|sudo|env|time|timeout|nice|nohup|exec|xargs|npx|uvx|bunx"
    r"|if|then|elif|else|while|until|do",
    re.DOTALL,
)
_PROGRAM = re.compile(r"(?:[\w.~/+-]*/)?[A-Za-z][\w.+-]{0,40}", re.ASCII)
_EVERYDAY_PROGRAMS = _PAGERS | {
    "awk", "base64", "basename", "bash", "break", "case", "cd", "chmod", "cmp", "comm", "command",
    "continue", "cp", "cut", "date", "df", "diff", "dirname", "done", "du", "echo", "esac", "eval",
    "exit", "export", "false", "fi", "file", "find", "for", "git", "grep", "kill", "ln", "local",
    "ls", "lsof", "mkdir", "mktemp", "mv", "od", "paste", "pgrep", "pkill", "popd", "printf", "ps",
    "pushd", "pwd", "read", "readlink", "realpath", "return", "rg", "rm", "rmdir", "seq", "set",
    "sh", "sleep", "sort", "source", "stat", "tee", "test", "touch", "tr", "trap", "tree", "true",
    "type", "uniq", "unset", "wait", "wc", "which", "xxd", "zsh",
}  # fmt: skip


def parse_activity(call: ToolCall) -> Activity:
    """What the call asks for. Whether it succeeded is for its result to say."""
    verb = _classify_tool(call.name)
    if verb == "other":
        return NO_ACTIVITY
    arguments = call.arguments()
    if verb == "todo":
        return _parse_todos(arguments)
    if verb == "run":
        return _parse_command(arguments)
    paths = _paths(arguments)
    if verb == "patch":
        return Activity(edits=_patched_paths("\n".join(_strings(arguments))) or paths)
    if verb == "editor":
        action = arguments.get("command") or arguments.get("action")
        verb = "read" if action in ("view", "read", "open") else "edit"
    if verb == "read":
        return Activity(reads=paths, lines=_lines(arguments))
    return Activity(edits=paths)


def is_todo_tool(name: str) -> bool:
    return _classify_tool(name) == "todo"


def searchable_text(message: Message) -> str:
    """A message's text with the arguments of its calls as they read, free of JSON's escapes."""
    if not message.tool_calls:
        return message.text
    return "\n".join(
        " ".join([block.name, *_strings(block.arguments())])
        if type(block) is ToolCall
        else block_text(block)
        for block in message.blocks
    )


def list_programs(command: str) -> list[str]:
    """Return the programs that a command line starts, without those that every shell has."""
    if "<<" in command:  # what follows the first line is a here-document
        command = command.partition("\n")[0]
    if len(command) > _SHELL_PARSE_MAX_CHARS:
        return []
    names = []
    for words in _simple_commands(_COMMENT_OR_CONTINUATION.sub(" ", command)):
        name = next((word for word in words if not _BEFORE_PROGRAM.fullmatch(word)), "")
        if _PROGRAM.fullmatch(name) and name.rpartition("/")[2] not in _EVERYDAY_PROGRAMS:
            names.append(name.rpartition("/")[2])
    return list(dict.fromkeys(names))


def fold_todos(activities: Iterable[Activity]) -> list[Todo]:
    """The to-do list after these calls. Items added one at a time are numbered from 1."""
    todos: dict[str, Todo] = {}
    for done in activities:
        if done.todos is not None:
            todos = {str(number): todo for number, todo in enumerate(done.todos, 1)}
        elif change := done.todo_change:
            key = change.id or str(len(todos) + 1)
            if text := change.text or (todos[key].text if key in todos else ""):
                todos[key] = Todo(text, change.status, key)
    return list(todos.values())


@lru_cache(maxsize=1024)
def _classify_tool(name: str) -> _Verb:
    own_name = re.split(r"__|[./:]", name)[-1]
    words = {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", own_name)}
    if words in ({"task", "create"}, {"task", "update"}):
        return "todo"
    if words & {"dir", "directory", "stdin", "url", "info", "docs", "mode"}:
        return "other"
    return next((verb for verb, known in _VERBS if words & known), "other")


def _strings(value: Any) -> Iterator[str]:
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            waiting.extend(reversed(value.values()))
        elif isinstance(value, list):
            waiting.extend(reversed(value))
        elif value is not None:
            yield str(value)


def _first(arguments: dict[str, Any], *keys: str) -> Any:
    return next((arguments[key] for key in keys if arguments.get(key)), None)


def _paths(arguments: dict[str, Any]) -> tuple[str, ...]:
    value = _first(arguments, *_PATH_KEYS)
    values = value if isinstance(value, list) else [value]
    return tuple(path for path in values if isinstance(path, str) and path and "\n" not in path)


def _lines(arguments: dict[str, Any]) -> tuple[int, int] | None:
    first = _first(arguments, "offset", "start_line", "startLine") or 1
    last = _first(arguments, "end_line", "endLine")
    match arguments.get("view_range"), arguments.get("limit"), first:
        case [first, last], _, _:
            pass
        case _, int(limit), int():
            last = first + limit - 1
    if not isinstance(first, int):
        return None
    span = (first, last if isinstance(last, int) and last >= first else LAST_LINE)
    return None if span == (1, LAST_LINE) else span


def _patched_paths(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(ours or unified for ours, unified in _PATCHED.findall(text)))


def _parse_todos(arguments: dict[str, Any]) -> Activity:
    for key in ("todos", "plan", "task_list", "tasks", "items"):
        if isinstance(items := arguments.get(key), list):
            return Activity(todos=tuple(todo for todo in map(_parse_todo, items) if todo.text))
    if "subject" in arguments or "taskId" in arguments:
        todo, key = _parse_todo(arguments), str(arguments.get("taskId") or "")
        return Activity(todo_change=Todo(todo.text, todo.status, key or None))
    return NO_ACTIVITY


def _parse_todo(item: Any) -> Todo:
    if not isinstance(item, dict):
        return Todo(item if isinstance(item, str) else "")
    text = _first(item, "content", "step", "subject", "title", "text", "task", "description")
    return Todo(str(text or ""), _STATUS.get(str(item.get("status")).lower(), "pending"))


def _parse_command(arguments: dict[str, Any]) -> Activity:
    command = _first(arguments, *_COMMAND_KEYS)
    if isinstance(command, list):
        words = list(_strings(command))
        wrapped = len(words) == 3 and words[1] in ("-c", "-lc", "-Command")
        command = words[2] if wrapped else " ".join(words)
    if not isinstance(command, str) or not (command := command.strip()):
        return NO_ACTIVITY
    if "*** Begin Patch" in command:
        return Activity(edits=_patched_paths(command))
    reads, edits = _shell_files(command)
    span = _SED_RANGE.search(command) if len(reads) == 1 else None
    return Activity(reads, edits, command, (int(span[1]), int(span[2])) if span else None)


def _shell_files(command: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The files that a command line plainly prints, and those that it plainly writes."""
    if "<<" in command:  # what follows the first line is a here-document
        command = command.partition("\n")[0]
    if len(command) > _SHELL_PARSE_MAX_CHARS or not _FILE_WORDS.search(command):
        return (), ()
    reads: list[str] = []
    edits: list[str] = []
    for words in _simple_commands(command):
        redirected = next((i for i, word in enumerate(words) if word[:1] in "<>&"), len(words))
        written = [b for a, b in pairwise(words) if a in (">", ">>")]
        program, operands = words[0], [w for w in words[1:redirected] if not w.startswith("-")]
        in_place = program == "sed" and any(word.startswith(("-i", "--in-p")) for word in words)
        if program == "sed":
            operands = [word for word in operands if word][1:]
        if program == "tee" or in_place:
            written += operands
        elif program in _PAGERS and not any(map(_is_file, written)):
            reads += filter(_is_file, operands)
        edits += filter(_is_file, written)
    return tuple(dict.fromkeys(reads)), tuple(dict.fromkeys(edits))


_SHELL_WORD = re.compile(r"""(?:[^\s'"\\|&;<>()]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+|[<>&]+|[|;()\n]""")


def _simple_commands(command: str) -> Iterator[list[str]]:
    words: list[str] = []
    for word in [*_SHELL_WORD.findall(command), ";"]:
        if word in ("|", ";", "(", ")", "\n", "&&", "&"):
            if words:
                yield words
            words = []
        elif unquoted := "".join(shlex.split(word)) if "'" in word or '"' in word else word:
            words.append(word if unquoted[0] in "<>&" else unquoted)  # quoted, it is no operator


def _is_file(word: str) -> bool:
    plain = not word.startswith("/dev/") and not re.search(r"[$*`\n{]", word)
    return plain and not word.lstrip("+").isdigit()
