"""The readers that evs has, and those that other packages add."""

from collections.abc import Iterator
from functools import cache
from importlib import import_module

from evs.agents.readers.base import Reader, Sample
from evs.agents.readers.transcript import SHAPE_ERRORS
from evs.errors import EvsError, UnknownLogFormat

ENTRY_POINT_GROUP = "evs.readers"

_AGENTS = {
    "evs": "portable:Portable",
    "claude-code": "claude_code.reader:ClaudeCode",
    "pi": "pi:Pi",
    "codex": "codex.reader:Codex",
    "opencode": "opencode.reader:OpenCode",
    "gemini": "gemini.reader:Gemini",
    "openhands": "openhands.reader:OpenHands",
    "atif": "atif:Atif",
    "stack": "stack:Stack",
}
# These accept much, so they are asked last.
_GENERAL = {"requests": "requests:Requests", "messages": "messages:MessageList"}


@cache
def _load_built_in(name: str) -> Reader:
    module, attribute = (_AGENTS | _GENERAL)[name].split(":")
    reader: Reader = getattr(import_module(f"evs.agents.readers.{module}"), attribute)()
    return reader


@cache
def _load_plugins() -> list[Reader]:
    from importlib.metadata import entry_points

    readers = []
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            readers.append(entry.load()())
        except Exception as error:
            raise EvsError(
                f"The reader {entry.value} does not load ({error}). Repair or remove its package."
            ) from error
    return readers


def readers() -> Iterator[Reader]:
    """Every reader, in the order in which they are asked. Each loads only when it is reached."""
    yield from map(_load_built_in, _AGENTS)
    yield from _load_plugins()
    yield from map(_load_built_in, _GENERAL)


def find_reader(name: str) -> Reader | None:
    if name in _AGENTS or name in _GENERAL:
        return _load_built_in(name)
    return next((reader for reader in _load_plugins() if reader.name == name), None)


def detect(sample: Sample) -> Reader:
    """The reader for a file that begins like this."""
    if not sample.text.strip():
        raise UnknownLogFormat("the file is empty.")
    for reader in readers():
        try:
            if reader.detect(sample):
                return reader
        except SHAPE_ERRORS:
            continue  # a file of another format may have a familiar field with another type
    if b"\0" in sample.text[:4096]:
        raise UnknownLogFormat("this is a binary file, not an agent's log.")
    if sample.text.lstrip().startswith(b"{") and not sample.records:
        raise UnknownLogFormat("it holds no whole JSON record. If it is being written, try again.")
    raise UnknownLogFormat("not a log format that evs knows. `evs import --help` lists them.")
