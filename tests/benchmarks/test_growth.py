"""Every command at two sizes: ten times the input may take twelve times the CPU time and memory."""

import contextlib
import gzip
import json
import random
import shlex
import shutil
import subprocess
import sys

import pytest

import evs
from evs.cli.main import COMMANDS
from tests.benchmarks import chat_client
from tests.benchmarks.meter import measure
from tests.support.agent_logs import gemini, header, user
from tests.support.claude_code_logs import Records, use
from tests.support.imports import write_lines
from tests.support.mock_model import MockModel

GROWTH_MAX = 12

# These read no session.
NOT_MEASURED = {"completion", "install", "uninstall"}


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


def many_projects(folder, size):
    """Half of the sessions are this project's, and each of the others is that of another."""
    for number in range(20 * size):
        place = folder.with_name(f"other{number}") if number % 2 else folder
        place.mkdir(exist_ok=True)
        (place / "README.md").write_text(f"Project {number}")
        log = write_log(folder.with_name("logs"), 2, f"log{number}x")
        log.write_text(log.read_text().replace('"/project"', json.dumps(str(place))))
    evs.import_logs(folder.with_name("logs"))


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
        session.pin("Tabs", origin="model")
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


def rewritten_document(folder, size, encode=str.encode):
    chance, messages = random.Random(0), []
    for turn in range(20 * size):
        messages += [user(f"u{turn}", "Go on."), gemini(f"g{turn}", words(chance, 300))]
        document = header(lastUpdated=f"{turn:05}", messages=messages)
        (folder / "session-1.json").write_bytes(encode(json.dumps(document, indent=2)))
        if turn < 20 * size - 1:
            evs.import_logs(folder / "session-1.json")


def rewritten_archive(folder, size):
    rewritten_document(folder, size, lambda text: gzip.compress(text.encode("utf-16"), 1))


def rewritten_text(folder, size):
    chance, lines, log = random.Random(0), [], write_log(folder / "logs", 1)
    (results := log.with_suffix("") / "tool-results").mkdir(parents=True)
    for turn in range(20 * size):
        lines.append(words(chance, 300))
        (results / "notes.txt").write_text("\n".join([f"Turn {turn}", *lines]))
        evs.import_logs(log)


def model_calls(folder, size):
    client = shlex.join([sys.executable, chat_client.__file__])
    return {kind: f"-- {client} {kind} {100 * size}" for kind in ("window", "users")}


def recorded_run(folder, size):
    commands = model_calls(folder, size)
    measure(folder, shlex.split(f"run -s chat {commands['window']}"))
    return commands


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
        "mcp --all-projects -s log -- context_search query=mend",
        "mcp --all-projects -s log -- context_why term=part_3",
        "mcp --all-projects -s log -- recall frame=root",
        "serve session?session=log chart?session=log",
        "serve call?session=log&call=250",
        "serve audit?session=log",
        "serve search?session=log&q=mend why?session=log&q=part_3",
    ],
    many_logs: [
        "import logs --store new.db",
        "import logs",  # the copy has other file times, so each log is compared
        "sessions",
        "stats --no-import",
        "search unheard --all",
        "serve sessions stats",
        "serve search?q=unheard",
        "export dataset",
        "verify",
    ],
    many_projects: [
        "import ../logs --store new.db",
        "sessions --project .",
        "doctor",
        "mcp -- list_sessions",
        "mcp -- context_search query=unheard all_sessions=true",
    ],
    live_session: [
        "tree live",
        "audit live",
        "serve tree?session=live log?session=live",
        "append Hello --session live",
        "push Next --session live",
        "pop Done --session live",
        "plan Later --session live",
        "pin Always --session live",
        "unpin {pin} --session live",
        "compact live --budget 8000",
        "mcp -- frame_tree",
        "mcp -s live -- frame_push title=Next",
        "mcp -s live -- frame_pop summary=Done",
        "mcp -- context_pin text=Always",
        "mcp -- context_pins",
        "mcp -- context_unpin pin=Tabs",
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
    model_calls: ["run {window}", "run {users}", "run --budget 2k {window}"],
    recorded_run: ["run --replay chat {window}"],
    long_request: ["lint request.json"],
    response_chain: ["import chain.jsonl"],
    rewritten_document: ["import session-1.json", "verify", "secrets", "erase 'Go on' --yes"],
    rewritten_archive: ["import session-1.json", "verify", "secrets", "erase 'Go on' --yes"],
    rewritten_text: ["secrets", "erase Turn --yes"],
}


@pytest.fixture(scope="module")
def prepared():
    return {}


@pytest.fixture(autouse=True)
def upstream(monkeypatch):
    with MockModel(lambda request: f"Answer {request.number}. " * 30) as model:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)
        yield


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
