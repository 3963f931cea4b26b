"""One reader per log format. A reader turns records into events and has no database access.

`registry` lists the readers. They share `files` (JSON records), `fields` (checked values) and
`frame_writer`. Each knows the text that its agent injects, and `any_agent` asks them all. For raw
requests, `mirror` keeps a frame equal to the latest one, with `heuristics` for what only wording
can tell. The names here are what another package needs to add a reader.
"""

from evs.agents.readers.base import Files, Reader, Sample, Source
from evs.agents.readers.transcript import Transcript
from evs.eventstore.bodies import SessionInfo
from evs.eventstore.events import ContextCompacted, ModelCalled, SessionStarted, UsageReported
from evs.eventstore.messages import Message, Text, ToolCall

__all__ = [
    "ContextCompacted",
    "Files",
    "Message",
    "ModelCalled",
    "Reader",
    "Sample",
    "SessionInfo",
    "SessionStarted",
    "Source",
    "Text",
    "ToolCall",
    "Transcript",
    "UsageReported",
]
