"""What is handed over. `Memory` is also the format of `state.json`, and defines its schema."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from evs.eventstore.events import PinScope, Scope
from evs.eventstore.messages import Origin

FORMAT_VERSION = 1

NonBlank = Annotated[str, Meta(pattern=r"\S")]


class Task(Struct, frozen=True, forbid_unknown_fields=True):
    """A frame that is open or planned."""

    title: NonBlank
    criteria: str = ""
    brief: str = ""
    scope: Scope = "outline"
    under: Annotated[int, Meta(ge=0, description="The depth of a planned frame's parent.")] = 0


class KeptPin(Struct, frozen=True, forbid_unknown_fields=True):
    """A text that every context holds word for word."""

    text: NonBlank
    scope: PinScope = "session"
    origin: Origin = "person"
    depth: Annotated[int, Meta(ge=0, description="The depth of a frame pin's frame.")] = 0


class Exchange(Struct, frozen=True, forbid_unknown_fields=True):
    """What the agent had asked before one of the user's messages."""

    question: str
    answer: str


class Memory(Struct, frozen=True, forbid_unknown_fields=True):
    """The state of a session's work. Lists run from the oldest to the latest."""

    version: Literal[1]
    goal: Annotated[str, Meta(description="The user's first request.")] = ""
    requests: Annotated[tuple[str, ...], Meta(description="Their later messages.")] = ()
    stack: Annotated[tuple[Task, ...], Meta(description="The open frames, outermost first.")] = ()
    planned: tuple[Task, ...] = ()
    pins: tuple[KeptPin, ...] = ()
    rules: Annotated[tuple[str, ...], Meta(description="Those written into the files.")] = ()
    next_step: str = ""
    todo: tuple[str, ...] = ()
    decisions: tuple[str, ...] = ()
    files: Annotated[tuple[str, ...], Meta(description="Those that were edited.")] = ()
    last_reply: str = ""
    summary: Annotated[str, Meta(description="The latest summary of the work so far.")] = ""
    notes: Annotated[tuple[str, ...], Meta(description="What people wrote in the files.")] = ()
    exchanges: tuple[Exchange, ...] = ()
    requests_left_out: Annotated[
        int, Meta(ge=0, description="How many messages came between `goal` and `requests`.")
    ] = 0


class Handoff(Struct, frozen=True):
    memory: Memory
    references: dict[str, str] = {}
    """Finished frames' results and people's notes, as Markdown, by name."""
    identity: str = ""


def extract_title(reference: str) -> str:
    return reference.strip().partition("\n")[0].lstrip("# ")
