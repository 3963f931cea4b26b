"""The readers that evs has, and those that other packages add."""

from collections.abc import Iterator
from functools import cache
from itertools import chain

from evs.agents.readers.base import Reader, Sample
from evs.agents.readers.claude_code.reader import ClaudeCode
from evs.agents.readers.foreign import name_foreign_agent
from evs.agents.readers.portable import Portable
from evs.agents.readers.transcript import SHAPE_ERRORS
from evs.errors import EvsError, UnknownLogFormat

ENTRY_POINT_GROUP = "evs.readers"


def _agent_readers() -> Iterator[Reader]:
    yield from (Portable(), ClaudeCode())
    # Claude Code's hooks run while the agent waits, and never get this far.
    from evs.agents.readers import atif, stack
    from evs.agents.readers.codex.reader import Codex
    from evs.agents.readers.gemini.reader import Gemini
    from evs.agents.readers.opencode.reader import OpenCode
    from evs.agents.readers.openhands.reader import OpenHands
    from evs.agents.readers.pi.reader import Pi

    yield from (Pi(), Codex(), OpenCode(), Gemini(), OpenHands(), atif.Atif(), stack.Stack())


def _general_readers() -> Iterator[Reader]:
    from evs.agents.readers import messages, requests

    yield from (requests.Requests(), messages.MessageList())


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
    """Every reader, in the order in which they are asked. The general ones accept much."""
    yield from _agent_readers()
    yield from _load_plugins()
    yield from _general_readers()


def find_reader(name: str) -> Reader | None:
    found = next((r for r in chain(_agent_readers(), _general_readers()) if r.name == name), None)
    return found or next((reader for reader in _load_plugins() if reader.name == name), None)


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
    if agent := name_foreign_agent(sample):
        raise UnknownLogFormat(
            f"this is a log of {agent}, which evs does not read. Import its raw requests instead."
        )
    if b"\0" in sample.text[:4096]:
        raise UnknownLogFormat("this is a binary file, not an agent's log.")
    if sample.text.lstrip().startswith(b"{") and not sample.records:
        raise UnknownLogFormat("it holds no whole JSON record. If it is being written, try again.")
    raise UnknownLogFormat("not a log format that evs knows. `evs import --help` lists them.")
