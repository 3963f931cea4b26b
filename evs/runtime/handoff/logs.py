"""The history layer: every message of a session, in a file that only grows."""

import re
import textwrap
from pathlib import Path

from evs._secrets import mask_all
from evs.eventstore.events import MessageAdded
from evs.projections.activity import searchable_text
from evs.projections.history import History
from evs.runtime.handoff.folder import hash_text, safe_path

PAGE_MESSAGES = 1000

_ENTRY = re.compile(rb"^## (\d+) ", re.MULTILINE)


def append_log(history: History, folder: Path) -> list[Path]:
    """Add the messages that the file lacks. Gives the file if it grew."""
    stream = history.stream
    stem = re.sub(r"[^\w-]", "-", stream.session)[:60]
    if stem != stream.session or stream.generation > 1:
        stem += "-" + hash_text(f"{stream.session}/{stream.generation}")
    path = safe_path(folder, f"logs/{stem}.md")
    done = max(map(int, _ENTRY.findall(path.read_bytes())), default=0) if path.exists() else 0
    new = [(r, r.event) for r in history.state.records[done:] if type(r.event) is MessageAdded]
    if not new:
        return []
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
        for start in range(0, len(new), PAGE_MESSAGES):
            page = new[start : start + PAGE_MESSAGES]
            texts = mask_all(
                [searchable_text(m) for m in history.originals([r.seq for r, _ in page])]
            )
            for (record, added), text in zip(page, texts, strict=True):
                # Indented, it is a code block, and cannot pass for the next entry.
                body = textwrap.indent(text or "", "    ")
                file.write(f"## {record.seq} {added.origin}, {added.kind} in {record.frame}\n\n")
                file.write(f"{body}\n\n")
    return [path]
