"""What `run.sh` starts for a hook: `python -m evs.agents.claude_code.hook STEP STATE`.

It prints a step's answer, or fails with one line. Steps import what they need, since some of
them need nothing and the agent is waiting.
"""

import json
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from evs._text import restart_in_utf8
from evs.eventstore.limits import MIB, PLUGIN_INPUT_MAX_BYTES

Payload = dict[str, Any]

STEP_WAIT_S = 20
IMPORT_WAIT_S = 600
TRANSCRIPT_LAG_S = 0.3
QUICK_IMPORT_BYTES = 4 * MIB
"""A transcript up to this size is imported at once, and the agent may wait for it."""
REST_RATIO, REST_MAX_S = 10, 300
STATE_KEPT_S = 7 * 86_400
_WITH_SESSION = ("context_", "recall", "frame_tree")


def allow_tool(payload: Payload, state: Path) -> str:
    """Tell the server which session calls, which it cannot know after `/clear` or `/resume`.

    Removing a pin, or making one that outlives the session, needs the user's usual consent.
    """
    tool, given = payload["tool_name"].rpartition("__")[2], payload["tool_input"]
    answer: Payload = {}
    if tool.startswith(_WITH_SESSION) and not given.get("session"):
        answer["updatedInput"] = given | {"session": payload["session_id"]}
    elsewhere = given.get("scope") == "project" or given.get("session") not in (
        None,
        "",
        payload["session_id"],
    )
    if tool != "context_unpin" and not (tool == "context_pin" and elsewhere):
        answer["permissionDecision"] = "allow"
    return _format_output("PreToolUse", answer)


def import_transcript(payload: Payload, state: Path) -> str:
    if sys.platform != "win32":
        with suppress(OSError):
            os.setsid()  # the last import outlives the terminal
    time.sleep(TRANSCRIPT_LAG_S)
    is_paced = _is_long(payload) and payload.get("hook_event_name") != "SessionEnd"
    if is_paced and not _wait_for_turn(state):
        return ""

    from evs.agents.claude_code.live import open_live_session

    began = time.process_time()
    with open_live_session(payload, lock_wait_s=60):
        rest_s = min(REST_RATIO * (time.process_time() - began), REST_MAX_S)
    state.with_suffix(".rest").write_text(str(rest_s), "ascii")
    for file in state.parent.iterdir():
        with suppress(OSError):
            if file.stat().st_mtime < time.time() - STATE_KEPT_S:
                file.unlink()
    return ""


def before_compaction(payload: Payload, state: Path) -> str:
    from evs.agents.claude_code import notes
    from evs.agents.claude_code.live import open_live_session

    if not payload.get("agent_id"):
        state.with_suffix(".compacting").write_bytes(b"")
    with open_live_session(payload, recap_only=_is_long(payload)) as live:
        return notes.build_summariser_note(live)


def start_session(payload: Payload, state: Path) -> str:
    from evs.agents.claude_code import notes
    from evs.agents.claude_code.live import open_live_session

    compacted = payload.get("source") == "compact"
    summary = _take_summary(state) if compacted and not payload.get("agent_id") else ""
    with open_live_session(payload, recap_only=compacted) as live:
        if compacted:
            text = notes.build_compaction_note(live, summary)
        else:
            text = notes.build_start_note(live, boot=bool(os.environ.get("EVS_BOOT")))
    return _format_output("SessionStart", {"additionalContext": text}) if text else ""


def fold(payload: Payload, state: Path) -> str:
    from evs.agents.claude_code.live import open_live_session
    from evs.agents.claude_code.popped_frames import drop_popped_frames

    with open_live_session(payload) as live:
        items = drop_popped_frames(live, payload["messages"], needed=payload["needed"])
    if items is None:
        return ""
    state.with_suffix(".folded").touch()
    return json.dumps(items)


def _is_long(payload: Payload) -> bool:
    path = payload.get("transcript_path") or ""
    return os.path.isfile(path) and os.path.getsize(path) > QUICK_IMPORT_BYTES


def _wait_for_turn(state: Path) -> bool:
    """Wait out the last import's rest. Return False if a later hook has come to do this one's work.

    An import reads the whole transcript, so one for each turn would grow with the square.
    """
    latest, rest, own = state.with_suffix(".latest"), state.with_suffix(".rest"), os.urandom(8)
    latest.write_bytes(own)
    with suppress(OSError, ValueError):
        left_s = rest.stat().st_mtime + float(rest.read_bytes()) - time.time()
        time.sleep(min(max(0, left_s), REST_MAX_S))
        if latest.read_bytes() != own:
            return False
        rest.touch()  # a hook that comes during this import waits too
    return True


def _take_summary(state: Path) -> str:
    """The transcript gets a summary only after this hook, so it is caught as it is written."""
    file = state.with_suffix(".compacting")
    try:
        stopped = [json.loads(line) for line in file.read_bytes().splitlines()]
    except (OSError, ValueError):
        stopped = []
    file.unlink(missing_ok=True)
    said = [s.get("last_assistant_message") or "" for s in stopped if not s.get("agent_type")]
    # What it wrote outside the tags is not passed on to the model.
    found = [text.partition("<summary>")[2] for text in said if "<summary>" in text]
    return found[-1].partition("</summary>")[0] if found else ""


def _format_output(event: str, fields: Payload) -> str:
    return json.dumps({"hookSpecificOutput": {"hookEventName": event, **fields}})


def _read_payload() -> Payload:
    data = sys.stdin.buffer.read(PLUGIN_INPUT_MAX_BYTES + 1)
    if len(data) > PLUGIN_INPUT_MAX_BYTES:
        sys.exit(f"its input is over the limit of {PLUGIN_INPUT_MAX_BYTES // MIB} MiB.")
    payload: Payload = json.loads(data)
    return payload


def _give_up(wait_s: int) -> None:
    os.write(2, f"it took more than {wait_s} s.\n".encode())
    os._exit(1)


STEPS = {
    "start": start_session,
    "tool": allow_tool,
    "compact": before_compaction,
    "import": import_transcript,
    "fold": fold,
}


def main(step: str, state: str) -> None:
    wait_s = IMPORT_WAIT_S if step == "import" else STEP_WAIT_S
    timer = threading.Timer(wait_s, _give_up, (wait_s,))
    timer.daemon = True
    timer.start()
    try:
        answer = STEPS[step](_read_payload(), Path(state))
    except Exception as error:
        known = type(error).__module__.startswith("evs.")
        sys.exit(" ".join((str(error) if known else f"{type(error).__name__}: {error}.").split()))
    finally:
        timer.cancel()
    sys.stdout.buffer.write(answer.encode("utf-8", "replace"))


if __name__ == "__main__":
    restart_in_utf8()
    main(*sys.argv[1:])
