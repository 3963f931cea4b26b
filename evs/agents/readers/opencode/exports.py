"""Files from `opencode export`. Each holds one session, so a family is found in its folder."""

import json
import re
from functools import lru_cache
from pathlib import Path

from evs.agents.readers import files
from evs.agents.readers.fields import optional_text
from evs.agents.readers.opencode import storage
from evs.agents.readers.transcript import SHAPE_ERRORS
from evs.errors import EvsError, UnreadableLog
from evs.eventstore.source_text import read_file, to_utf8

_HEAD_BYTES = 64 * 1024
# OpenCode announces an export on stderr, which `2>&1` puts into the file.
_ANNOUNCEMENT = re.compile(rb"\s*(Exporting session: [\w-]+\s*)?")
_FIRST_KEY = re.compile(rb'\{\s*"(info|messages)"\s*:\s*')
_SIGNATURE = re.compile(rb'"sessionID"\s*:|"id"\s*:\s*"ses_')
_SPILL = re.compile(rb'"outputPath"\s*:\s*"([^"]*)"')


def _json(text: bytes) -> bytes:
    announcement = _ANNOUNCEMENT.match(text)
    return text[announcement.end() :] if announcement else text


def is_export(beginning: bytes) -> bool:
    return bool(_FIRST_KEY.match(_json(beginning)) and _SIGNATURE.search(beginning))


def parse(text: bytes) -> files.JsonRecord:
    export = files.parse_document(_json(text))
    match export:
        case {"info": dict(), "messages": list()}:
            return dict(export)
    if storage.is_piece([export]):
        raise UnreadableLog(storage.ALONE)
    raise UnreadableLog("it is no OpenCode export, which has `info` and a list `messages`.")


def find_spill_paths(path: Path) -> list[str]:
    """Where OpenCode saved the outputs that it cut."""
    found = _SPILL.findall(to_utf8(read_file(path)))
    return [name.decode("utf-8", "replace") for name in found]


def neighbours(folder: Path) -> dict[Path, tuple[str, str | None]]:
    """The session id and the parent's id of each export in a folder."""
    return _neighbours(folder, folder.stat().st_mtime_ns)


@lru_cache(maxsize=4)
def _neighbours(folder: Path, _version: int) -> dict[Path, tuple[str, str | None]]:
    found = {}
    for path in sorted(folder.glob("*.json*")):
        try:
            if path.is_file() and (info := _info(path)):
                found[path] = str(info["id"]), optional_text(info.get("parentID"))
        except (OSError, EvsError, *SHAPE_ERRORS):
            continue  # reported if it is imported itself
    return found


def _info(path: Path) -> files.JsonRecord | None:
    with path.open("rb") as file:
        head = _json(to_utf8(file.read(_HEAD_BYTES), _HEAD_BYTES))
    first = _FIRST_KEY.match(head)
    if first is None or not is_export(head):
        return None
    if first[1] == b"info":
        try:
            rest = head[first.end() :].decode("utf-8", "replace")
            return dict(json.JSONDecoder().raw_decode(rest)[0])
        except (json.JSONDecodeError, RecursionError):
            pass
    return dict(parse(to_utf8(read_file(path)))["info"])
