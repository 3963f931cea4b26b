"""The `storage` folder that OpenCode kept before it had a database: one JSON file an object.

    session/<project>/<session>.json
    message/<session>/<message>.json
    part/<message>/<part>.json

As with the database, what the store keeps is each session in the form of `opencode export`.
"""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from evs.agents.readers import files
from evs.agents.readers.fields import optional_text
from evs.agents.readers.opencode.database import group_families, with_ids
from evs.agents.readers.opencode.messages import time_of
from evs.errors import UnknownLogFormat, UnreadableLog
from evs.eventstore import codec
from evs.eventstore.source_text import read_file, to_utf8

ALONE = (
    "this is one piece of an OpenCode session, and the rest is not beside it. "
    "Name OpenCode's whole `storage` folder, or a file from `opencode export`."
)


class StoredSession(NamedTuple):
    file: Path
    directory: str | None
    family: list[str]


def is_piece(records: list[files.JsonRecord]) -> bool:
    """Whether a file with these records is one session's description, one message or one part."""
    match records:
        case [{"id": str(session), "projectID": _}]:
            return session.startswith("ses_")
        case [{"id": str(name), "sessionID": str(session)}]:
            return name.startswith(("msg_", "prt_")) and session.startswith("ses_")
    return False


def root_of(path: Path) -> Path | None:
    """The storage folder that a file lies in, if it lies where a piece would."""
    kind = path.parent.parent
    is_inside = kind.name in ("session", "message", "part") and (kind.parent / "message").is_dir()
    return kind.parent if is_inside else None


def session_of(root: Path, piece: Path) -> str:
    kind = piece.parent.parent.name
    if kind == "part":
        session = optional_text(_object(piece).get("sessionID"))
    else:
        session = piece.stem if kind == "session" else piece.parent.name
    if session is None or session not in sessions(root):
        raise UnknownLogFormat(ALONE)
    return session


def sessions(root: Path) -> dict[str, StoredSession]:
    """Every session that has a message, by id."""
    folders = [*root.glob("message/"), *sorted(root.glob("session/*/"))]
    return _sessions(root, tuple(folder.stat().st_mtime_ns for folder in folders))


@lru_cache(maxsize=4)
def _sessions(root: Path, _version: object) -> dict[str, StoredSession]:
    found, parents = {}, {}
    for file in sorted(root.glob("session/*/*.json")):
        if (root / "message" / file.stem).is_dir():
            info = _object(file)
            found[file.stem] = file, optional_text(info.get("directory"))
            parents[file.stem] = optional_text(info.get("parentID"))
    families = group_families(parents)
    return {session: StoredSession(*place, families[session]) for session, place in found.items()}


def pieces(description: Path) -> list[Path]:
    """All the files of the session that this file describes."""
    inside = (file for message in _messages(description) for file in (message, *_parts(message)))
    return [description, *inside]


def export(description: Path) -> bytes:
    """One session's files, as `opencode export` arranges them."""
    session, messages = description.stem, []
    for file in _messages(description):
        info = with_ids(to_utf8(read_file(file)), id=file.stem, sessionID=session)
        parts = [
            with_ids(to_utf8(read_file(part)), id=part.stem, messageID=file.stem)
            for part in _parts(file)
        ]
        messages.append((time_of(info) if type(info) is dict else 0, info, parts))
    messages.sort(key=lambda message: message[0])
    listed = [{"info": info, "parts": parts} for _, info, parts in messages]
    return (
        codec.encode({"info": _object(description) | {"id": session}, "messages": listed}) + b"\n"
    )


def _messages(description: Path) -> list[Path]:
    return sorted((description.parents[2] / "message" / description.stem).glob("*.json"))


def _parts(message: Path) -> list[Path]:
    return sorted((message.parents[2] / "part" / message.stem).glob("*.json"))


def _object(file: Path) -> files.JsonRecord:
    """A damaged description costs a session its title and its folder, not its messages."""
    with suppress(OSError, UnreadableLog):
        if type(value := files.parse_document(to_utf8(read_file(file)))) is dict:
            return value
    return {}
