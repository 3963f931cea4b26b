"""Programs and stores made with 0.1.0 keep working. The data files here only ever gain lines."""

import gzip
import inspect
import json
import pkgutil
import re
import subprocess
import sys
import tarfile
from importlib.util import find_spec
from pathlib import Path

import pytest

import evs
from evs.agents.readers.claude_code.reader import ClaudeCode
from evs.runtime.policies import HookResult
from tests.release import surface

HERE = Path(__file__).parent
API = [line for line in (HERE / "api.txt").read_text().splitlines() if line.startswith("evs")]
_, *PAGES = re.split(r"^## ", (HERE / "examples.md").read_text(), flags=re.MULTILINE)


def recorded(name):
    return json.loads((HERE / f"{name}.json").read_text())


@pytest.fixture
def old_store(home, tmp_path, monkeypatch):
    """Make the default store one that 0.1.0 wrote.

    It holds two imported sessions with their files, project pins for `/project` and
    `/project/api`, a fork, a compaction, an erased password and a deleted session.
    """
    (home / "evs.db").write_bytes(gzip.decompress((HERE / "0.1.0.db.gz").read_bytes()))
    monkeypatch.chdir(tmp_path)


def signature_problem(line):
    """Return why a call that fits the line's signature would fail today, or None."""
    name, bracket, parameters = line.partition("(")
    target = pkgutil.resolve_name(name)
    if not bracket:
        return None
    old = inspect.signature(eval(f"lambda {parameters[:-1]}: None")).parameters.values()
    new = inspect.signature(target)
    this = [None] if "self" in new.parameters else []
    positional = [p.name for p in old if p.kind is p.POSITIONAL_OR_KEYWORD]
    if list(new.parameters)[len(this) :][: len(positional)] != positional:
        return f"{line} is now {new}"
    named = [p for p in old if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    extra = [None for p in old if p.kind is p.VAR_POSITIONAL]
    try:
        new.bind(*this, *positional, *extra, **{p.name: 0 for p in named[len(positional) :]})
        new.bind(*this, **{p.name: 0 for p in named if p.default is p.empty})
    except TypeError as error:
        return f"{line}: {error}"
    return None


def test_python_names_and_parameters():
    assert [problem for problem in map(signature_problem, API) if problem] == []


def test_errors_keep_their_bases():
    names = "StoreError NotFound LimitExceeded StaleVersion IllegalStep MalformedMessage"
    for name in [*names.split(), "NoValidRequest", "BudgetTooSmall", "FileChanged"]:
        assert issubclass(getattr(evs, name), evs.EvsError), name
    for error in evs.FrameClosed, evs.ResultOwed, evs.ReadOnlySession:
        assert issubclass(error, evs.IllegalStep)


def test_fields_of_what_callbacks_are_given():
    seen, changes = {}, []

    def hook(conversation):
        seen["hook"] = (conversation.session, conversation.frame, conversation.seq > 0)
        seen["fork"] = conversation.fork("Why?")[0], conversation.context().items[0].text
        seen["answer"] = conversation.ask("Why?")
        return HookResult(prompt="Be brief.")

    def summariser(request):
        seen["summariser"] = "Go on." in request.transcript and "Be brief." in request.prompt
        return "Short."

    with evs.open() as store:
        policies = evs.Policies(summariser=summariser, pre_compaction=[hook])
        session = store.session("s", policies=policies)
        session.listen(changes.append)
        for _ in range(20):
            session.append({"role": "user", "content": "Go on."})
            session.request("anthropic")
            session.append({"role": "assistant", "content": "A long answer. " * 100})
        session.compact(budget=4_000)
        use = {"type": "tool_use", "id": "c", "name": "read", "input": {"path": "a"}}
        session.append({"role": "assistant", "content": [use]})
        (call,) = session.open_calls()
        assert (call.id, call.name, call.arguments()) == ("c", "read", {"path": "a"})
        assert session.current.parent is None
    assert seen == {
        "hook": ("s", "root", True),
        "fork": ("anthropic", "Go on."),
        "answer": "Short.",
        "summariser": True,
    }
    assert [(c.kind, c.session, c.frame, c.seq > 0) for c in changes] == [
        ("compaction", "s", "root", True)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.split()[0])
def test_the_manuals_examples_run(page, tmp_path):
    code = "\n".join(re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL))
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert code and done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize(
    "module", ["evs.agents.sample", "evs.agents.claude_code.hook", "evs.agents.opencode.sidecar"]
)
def test_modules_that_the_makefile_and_installed_plugins_start(module):
    spec = find_spec(module)
    if spec.submodule_search_locations:
        assert find_spec(f"{module}.__main__")
    else:
        assert '__name__ == "__main__"' in Path(spec.origin).read_text()


def missing(section, today):
    gone = {
        name: sorted(set(words.split()) - today[name]) if name in today else "all of it"
        for name, words in recorded("surface")[section].items()
    }
    return {name: words for name, words in gone.items() if words}


def test_commands_and_flags():
    assert missing("flags", surface.flags()) == {}


@pytest.mark.parametrize("section", ["json_fields", "route_fields", "columns"])
def test_fields(section, old_store, run):
    assert missing(section, getattr(surface, section)(run)) == {}


def test_the_librarys_tools_are_the_same_byte_for_byte():
    assert surface.library_tools() == recorded("tools")["library"]


def accepts(new, old):
    """Return whether a schema still takes every value that the old one took."""

    def types(schema):
        options = schema.get("anyOf", [schema])
        return {option.get("type") or "string" for option in options} - {"null"}

    properties = new.get("properties", {})
    return (
        types(old) <= types(new)
        and set(new.get("required", ())) <= set(old.get("required", ()))
        and ("enum" not in new or set(old.get("enum", [None])) <= set(new["enum"]))
        and ("items" not in old or accepts(new.get("items", {}), old["items"]))
        and all(
            name in properties and accepts(properties[name], schema)
            for name, schema in old.get("properties", {}).items()
        )
    )


@pytest.mark.parametrize("client", ["mcp", "opencode"])
def test_other_tools_gain_only_optional_fields(client):
    new, old = getattr(surface, f"{client}_schemas")(), recorded("tools")[client]
    assert [name for name in old if name not in new or not accepts(new[name], old[name])] == []


def test_the_old_store_reads_as_it_did(old_store, run):
    assert surface.stored_sessions(run) == recorded("store")
    run("verify")


def test_the_old_stores_project_pins_reach_new_sessions(old_store):
    with evs.open() as store:
        root, below = (store.session(folder=folder) for folder in ("/project", "/project/api"))
        assert "Prices are in cents." in [pin.text for pin in root.pins()]
        assert "Keep the routes stable." in [pin.text for pin in below.pins()]


def test_the_old_stores_compaction_is_carried_into_the_next(old_store):
    with evs.open() as store:
        session = store.session("shop")
        for _ in range(10):
            session.append({"role": "assistant", "content": "A long answer. " * 100})
            session.append({"role": "user", "content": "Go on."})
        assert session.compact(budget=4_000)
        (summary,) = (item.text for item in session.context().items if item.kind == "summary")
        assert "/project/part0.py" in summary


def test_the_old_stores_logs_import_again_with_the_erasure_kept(old_store, run):
    def totals():
        return {s["id"]: (s["calls"], s["input_tokens"]) for s in run.json("sessions")}

    before = totals()
    run("source", surface.CLAUDE, "logs")
    log = Path("logs", f"{surface.CLAUDE}.jsonl")
    assert "█" * 11 in log.read_text()
    log.write_text(log.read_text().replace("█" * 11, "swordfish42"))
    run("import", log)
    assert totals() == before
    assert "swordfish42" not in run("dump", surface.CLAUDE).stdout


def test_a_better_reader_keeps_the_old_stores_pins_forks_and_erasure(old_store, run, monkeypatch):
    run("pin", "Keep the cents.", "-s", surface.CLAUDE)
    run("fork", surface.CLAUDE, "--call", 2, "--id", "branch")
    pins, fork = run.json("pin", "-s", surface.CLAUDE), run.json("replay", "branch")
    read = ClaudeCode.read

    def read_better(self, files):
        transcript = read(self, files)
        transcript.start("claude-code", "better", transcript.drafts[0].body)
        return transcript

    monkeypatch.setattr(ClaudeCode, "read", read_better)
    monkeypatch.setattr(ClaudeCode, "version", ClaudeCode.version + 1)
    statuses = {result["session"]: result["status"] for result in run.json("import")}
    assert statuses[surface.CLAUDE] == "superseded"
    assert (run.json("pin", "-s", surface.CLAUDE), run.json("replay", "branch")) == (pins, fork)
    assert "█" * 11 in run("dump", surface.CLAUDE).stdout
    run("verify")


@pytest.mark.parametrize("flags", ["default", "options"])
@pytest.mark.parametrize(
    ("agent", "name", "old", "new"),
    [
        ("opencode", ".config/opencode/plugins/evs.js", "STARTS_MAX = 4", "STARTS_MAX = 9"),
        ("opencode", ".config/opencode/plugins/evs.js", '"env": {', '"env": {"MY": "own", '),
        ("claude-code", ".claude/skills/evs/hooks/hooks.json", "30", "90"),
        ("claude-code", ".claude/skills/evs/installed.sh", "data=", "export MY=own\ndata="),
    ],
)
def test_its_plugins_are_replaced_unless_edited(run, home, flags, agent, name, old, new):
    with tarfile.open(HERE / "plugins.tar.gz") as archive:
        for member in archive:
            if member.name.startswith(flags):
                path = home / Path(member.name).relative_to(flags)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(archive.extractfile(member).read())
    released = (home / name).read_text()
    (home / name).write_text(edited := released.replace(old, new))
    for verb in "install", "uninstall":
        assert "has been edited" in run(verb, agent, status=1).stderr
    assert (home / name).read_text() == edited
    (home / name).write_text(released, newline="\r\n")
    run("install", agent, "--no-fold")
    run("uninstall", agent)
    assert not (home / name).exists()
