"""Where each record of a thread's tree stands among the thread's events."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from evs.agents.readers.claude_code.request_records import RequestRecords


@dataclass(slots=True)
class TreePosition:
    """A place in a thread's tree, and the event after which the context is as it was there."""

    mark: int
    response: str | None = None
    has_calls: bool = False
    behind: list[int] = field(default_factory=list)
    """The messages that already follow the response, which its later lines must go before."""
    is_caveat: bool = False
    keep: int | None = None
    """For a message that a compaction preserved: how many of its items reach up to it."""


Positions = Mapping[str, TreePosition]
"""By the uuid of each record."""


class RecordTree:
    def __init__(self, requests: RequestRecords) -> None:
        self._requests = requests
        self.here = TreePosition(0)
        """The end of the context."""
        self.positions: dict[str, TreePosition] = {}
        self.relinked: dict[str, TreePosition] = {}
        """Where the records that compactions preserved stand after them."""
        self.seqs_of: dict[str, list[int]] = {}
        """The messages that each record gave."""

    def locate(self, uuid: str) -> TreePosition:
        """A record that is missing, or logged late, is taken to be the end of the context."""
        return self.relinked.get(uuid) or self.positions.get(uuid, self.here)

    def get_seqs(self, uuid: str) -> list[int]:
        return [self._requests.get_current(seq) for seq in self.seqs_of.get(uuid, ())]
