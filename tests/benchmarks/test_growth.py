"""Every command at two sizes: ten times the input may take twelve times the CPU time and memory."""

import contextlib
import json
import random
import shlex
import shutil
import subprocess
import sys

import pytest

import evs
from evs.cli.main import COMMANDS
from tests.benchmarks.meter import measure
from tests.support.agent_logs import gemini, header, user
from tests.support.claude_code_logs import Records, use
from tests.support.imports import write_lines

GROWTH_MAX = 12

# These read no session, or serve until they are stopped. `test_viewer` has the viewer's routes,
# the MCP tools run the code of `search`, `pin` and `push`, and `run` that of importing requests.
NOT_MEASURED = {"completion", "doctor", "install", "uninstall", "serve", "mcp", "run"}


def words(chance, count):
    return " ".join(f"w{chance.getrandbits(12):x}" for _ in range(count))


def write_log(folder, turns, session="log"):
    """A Claude Code log with four tool calls to a turn, and a compaction every 20 turns."""
    chance, log = random.Random(session), Records(session)
    for turn in range(turns):
        log.user(f"Now mend part_{turn}. Never edit lock_{turn}.json.")
        for step in range(4):
            call, path = f"{session}_{turn}_{step}", f"/project/part_{turn}_{step % 2}.py"
            prompt = 5_000 + (turn % 20 * 4 + step) * 400
            log.reply(use(call, ("Read", "Edit")[step // 2], file_path=path), call, prompt)
            log.result(call, words(chance, 150))
        log.reply(f"Mended part_{turn}.", f"{session}_{turn}", prompt + 400)
        if turn % 20 == 9:
            log.boundary()
            log.user(f"Summary: {words(chance, 200)}", isCompactSummary=True)
    return log.write(folder)


def long_log(folder, size):
    evs.import_logs(write_log(folder / "logs", 60 * size))


def many_logs(folder, size):
    for number in range(15 * size):
        write_log(folder / "logs", 10, f"log{number}x")
    evs.import_logs(folder / "logs")


def live_session(folder, size):
    chance = random.Random(0)
    with evs.open() as store:
        session = store.session("live")
        for number in range(50 * size):
            session.push(f"Step {number}")
            session.append({"role": "user", "content": words(chance, 50)})
            session.pop("Done.")
            session.extend(
                {"role": role, "content": words(chance, 50)} for role in ("user", "assistant")
            )
        session.push("Open", scope="inherit")
        return {"pin": session.pin("Never push.").id}


def saved_handoff(folder, size):
    live_session(folder, size)
    measure(folder, ["handoff", "save", "live"])


def write_files(folder, size, version):
    for number in range(200 * size):
        (folder / f"file{number}.txt").write_text(f"{version} {number}\n" * 20)


def project_files(folder, size):
    subprocess.run(["git", "init", "-q", folder], check=True)
    for version in ("old", "new"):
        write_files(folder, size, version)
        measure(folder, ["snapshot", "capture"])
    listing = [sys.executable, "-m", "evs", "snapshot", "list", "--json"]
    found = json.loads(subprocess.run(listing, cwd=folder, capture_output=True).stdout)
    return {"old": found[-1]["id"], "new": found[0]["id"]}


def failed_frame(folder, size):
    subprocess.run(["git", "init", "-q", folder], check=True)
    steps = {"old": "push Edit --snapshot --new", "new": "pop No --status failed --snapshot"}
    for version, step in steps.items():
        write_files(folder, size, version)
        measure(folder, [*step.split(), "--session", "work"])


def long_request(folder, size):
    pair = [{"role": "user", "content": "Go on."}, {"role": "assistant", "content": "Done."}]
    body = {"model": "claude-test", "max_tokens": 9, "messages": (pair * 1000 * size)[:-1]}
    (folder / "request.json").write_text(json.dumps(body))


def response_chain(folder, size):
    def exchange(number):
        text = [{"type": "output_text", "text": f"Reply {number}"}]
        output = [{"type": "message", "id": f"m{number}", "role": "assistant", "content": text}]
        response = {"id": f"r{number}", "object": "response", "status": "completed"}
        request = {"model": "gpt-5", "input": f"Question {number}"}
        request |= {"previous_response_id": f"r{number - 1}"} if number else {}
        return {"request": request, "response": response | {"output": output}}

    write_lines(folder / "chain.jsonl", map(exchange, range(300 * size)))


def rewritten_document(folder, size):
    chance, messages = random.Random(0), []
    for turn in range(20 * size):
        messages += [user(f"u{turn}", "Go on."), gemini(f"g{turn}", words(chance, 300))]
        document = header(lastUpdated=f"{turn:05}", messages=messages)
        (folder / "session-1.json").write_text(json.dumps(document, indent=2))
        if turn < 20 * size - 1:
            evs.import_logs(folder / "session-1.json")


WORK = {
    long_log: [
        "import logs --store new.db",
        "replay log",
        "replay log --timeline",
        "replay log --diff --from 1",
        "audit log",
        "audit log --html report.html",
        "why part_3 log",
        "remind log",
        "status log",
        "search mend log",
        "log log",
        "show log 9",
        "source log files",
        "dump log",
        "stats log",
        "export dataset",
        "sql 'FROM pressure'",
        "simulate log --policy summary --budget 20000",
        "simulate log --policy frames+mask --budget 20000",
        "fork log --call 9",
        "boot log",
        "handoff save log",
        "verify",
        "rebuild",
        "copy copy.db",
        "secrets",
        "erase mend --yes",
        "delete log --yes",
    ],
    many_logs: [
        "import logs --store new.db",
        "import logs",  # the copy has other file times, so each log is compared
        "sessions",
        "stats --no-import",
        "search unheard --all",
        "export dataset",
        "verify",
    ],
    live_session: [
        "tree live",
        "append Hello --session live",
        "push Next --session live",
        "pop Done --session live",
        "plan Later --session live",
        "pin Always --session live",
        "unpin {pin} --session live",
        "compact live --budget 8000",
    ],
    saved_handoff: ["handoff load"],
    project_files: [
        "snapshot capture",
        "snapshot list",
        "snapshot diff {old} {new} --patch",
        "snapshot preview {old}",
        "snapshot restore {old} --yes",
        "snapshot clean --keep 1",
    ],
    failed_frame: ["snapshot undo --session work --yes"],
    long_request: ["lint request.json"],
    response_chain: ["import chain.jsonl"],
    rewritten_document: ["import session-1.json", "verify", "secrets", "erase 'Go on' --yes"],
}


@pytest.fixture(scope="module")
def prepared():
    return {}


@pytest.fixture
def run_on(prepared, tmp_path_factory, monkeypatch):
    """Measure a command on a fresh copy of an input, at the path where the input was made."""

    def run(make, size, command):
        root = tmp_path_factory.getbasetemp() / f"{make.__name__}-{size}"
        original, folder = root.with_suffix(".original"), root / "project"
        monkeypatch.setenv("EVS_STORE", str(root / "evs.db"))
        monkeypatch.setenv("XDG_DATA_HOME", str(root / "data"))
        if root in prepared:
            shutil.rmtree(root)
            shutil.copytree(original, root)
        else:
            shutil.rmtree(root, ignore_errors=True)
            folder.mkdir(parents=True)
            with contextlib.chdir(folder):
                prepared[root] = make(folder, size) or {}
            shutil.copytree(root, original)
        return measure(folder, shlex.split(command.format(**prepared[root])))

    return run


@pytest.mark.parametrize(
    ("make", "command"), [(make, command) for make in WORK for command in WORK[make]]
)
def test_ten_times_the_input(bench, run_on, full, make, command):
    taken = {10: [], 1: []}
    actions = {
        size: lambda size=size: taken[size].append(run_on(make, size, command)) for size in taken
    }
    bench.race(actions, 5 if full else 2, warm_up=False)
    work = f"`evs {command}`, {make.__name__.replace('_', ' ')}"
    for index, (name, unit) in enumerate([(work, "s"), ("Its memory", "B")]):
        large, small = (min(figures[index] for figures in taken[size]) for size in taken)
        bench.report(name, large, "a tenth of it", small, GROWTH_MAX, unit)


def test_no_command_is_left_out():
    measured = {command.split()[0] for commands in WORK.values() for command in commands}
    assert measured | NOT_MEASURED == {name for group in COMMANDS.values() for name in group}
