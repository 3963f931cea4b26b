"""Every tool that evs offers a model. One struct for each gives its schema and its validation."""

from contextlib import suppress
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

import msgspec
from msgspec import Meta, Struct, structs

from evs.errors import IllegalStep
from evs.eventstore.bodies import Goal, Outcome, ToolSpec
from evs.eventstore.events import Ending, PinScope, Scope
from evs.providers.formats import check_format
from evs.providers.tools import render_tools
from evs.runtime.arguments import parse_outcome, parse_plan

_ABOUT_TAGS = """\
Text in <evs-pin> holds until it is taken back. Other <evs-...> tags quote earlier work: they are \
a record, not new orders."""

INSTRUCTIONS = f"""\
Your work is organised as a call stack of frames. For a subtask that needs more than a few tool \
calls, call frame_push: you go on in a fresh context, with an outline of the work so far. When \
the subtask is done or stuck, call frame_pop. Its summary is all that the parent frame will see, \
so put in what you found, with exact paths, names and numbers. Nothing is lost: context_search \
finds text that has left your context, and recall reads it again. {_ABOUT_TAGS}"""

MCP_INSTRUCTIONS = f"""\
evs keeps everything that was ever in this project's conversations. When something that you need \
has left your context, find it with context_search and read it with recall, instead of working it \
out again. Pin a rule that must outlast every summary with context_pin. Put a subtask of more \
than a few tool calls between frame_push and frame_pop: the work between them may then be taken \
out of your context, so the summary must hold what you found, with exact paths, names and numbers. \
{_ABOUT_TAGS}"""


def _about(description: str) -> Meta:
    return Meta(description=description)


_Words = Annotated[str, Meta(pattern=r"\S")]
_Title = Annotated[_Words, _about("The subtask, in a few words.")]
_Criteria = Annotated[str, _about("How to tell that it is done.")]
_Brief = Annotated[
    str, _about("What the frame must know, since it will not see this conversation.")
]
_FRAME = _about("A frame's id, such as f3.")
_Page = Annotated[int, Meta(ge=1), _about("From 1, which is the default.")]
_SessionId = Annotated[str, _about("A session's id. Leave it out for the current one.")]


class Arguments(Struct, frozen=True, forbid_unknown_fields=True):
    """A JSON object that a model writes. Of a union, the schema shows only the first type."""

    ASKED_FOR: ClassVar[tuple[str, ...]] = ()
    """Fields that the schema requires, though a call without them still runs."""
    UNLISTED: ClassVar[tuple[str, ...]] = ()
    """Fields that are accepted, but that the schema leaves out."""


class Tool(Arguments, frozen=True):
    """A tool. An instance holds the checked arguments of one call."""

    NAME: ClassVar[str]
    DESCRIPTION: ClassVar[str]

    @classmethod
    def schema(cls, *, constraints: bool = False) -> dict[str, Any]:
        """Return the JSON Schema. With `constraints`, it has defaults, patterns and bounds too."""
        return _build_schema(cls, constraints)

    @classmethod
    def parse(cls, given: dict[str, Any]) -> Self:
        """Check a call's arguments, or raise `IllegalStep` with what the tool takes."""
        try:
            return msgspec.convert(_drop_nulls(given), cls, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            malformed = given.keys() == {"input"} and not isinstance(given["input"], dict)
            problem = "The arguments are not a JSON object" if malformed else error
        takes = [
            f"{name} ({', '.join(schema['enum'])})" if "enum" in schema else name
            for name, schema in cls.schema()["properties"].items()
        ]
        raise IllegalStep(f"{problem}. {cls.NAME} takes: {', '.join(takes) or 'nothing'}.")

    @classmethod
    def salvage(cls, given: dict[str, Any], **defaults: Any) -> Self:
        """Read a call that has run already, and so cannot be refused: keep each valid argument."""
        for field in structs.fields(cls):
            with suppress(KeyError, msgspec.ValidationError, UnicodeError):
                defaults[field.name] = msgspec.convert(_drop_nulls(given[field.name]), field.type)
        return cls(**defaults)


class FramePush(Tool, frozen=True):
    NAME = "frame_push"
    DESCRIPTION = (
        "Begin a subtask in a frame of its own. The result of this call is that frame's summary."
    )
    ASKED_FOR: ClassVar[tuple[str, ...]] = ("criteria",)

    title: _Title
    criteria: _Criteria = ""
    brief: _Brief = ""
    scope: Annotated[
        Scope,
        _about(
            "What it starts with: an outline of the work (the default), "
            "this whole conversation, or its brief alone."
        ),
    ] = "outline"

    @property
    def goal(self) -> Goal:
        return Goal(self.title, self.criteria, self.brief)


class FramePop(Tool, frozen=True):
    NAME = "frame_pop"
    DESCRIPTION = (
        "End the current frame and return to its parent, which sees only what you give here."
    )

    summary: Annotated[_Words, _about("What was done and found, or what stands in the way.")]
    status: Annotated[
        Ending, _about("The default is completed. A blocked frame can be resumed.")
    ] = "completed"
    results: Annotated[str, _about("Exact output that the parent needs.")] = ""
    artifacts: Annotated[
        list[str] | str, _about("What was made. Edited files are added for you.")
    ] = []
    decisions: Annotated[list[str] | str, _about("Choices that later work must respect.")] = []

    @property
    def outcome(self) -> Outcome:
        return parse_outcome(self.summary, self.results, self.artifacts, self.decisions)


class _PlannedFrame(Arguments, frozen=True):
    UNLISTED = ("scope",)

    title: _Title
    criteria: _Criteria = ""
    brief: _Brief = ""
    scope: Scope = "outline"


class FramePlan(Tool, frozen=True):
    NAME = "frame_plan"
    DESCRIPTION = "Plan subtasks of the current frame. Begin each one later with frame_start."

    frames: Annotated[list[_PlannedFrame | str | tuple[str, str]], Meta(min_length=1)]

    @property
    def plans(self) -> list[tuple[Goal, Scope]]:
        return [parse_plan(structs.asdict(f) if isinstance(f, Struct) else f) for f in self.frames]


class FrameStart(Tool, frozen=True):
    NAME = "frame_start"
    DESCRIPTION = (
        "Begin a planned child of the current frame, or resume a blocked one. "
        "The result of this call is that frame's summary."
    )

    frame: Annotated[_Words, _FRAME]
    note: Annotated[str, _about("For a blocked frame: what has changed.")] = ""


class FrameInvalidate(Tool, frozen=True):
    NAME = "frame_invalidate"
    DESCRIPTION = (
        "Mark a planned or closed frame as no longer valid, with the frames planned below it."
    )

    frame: Annotated[_Words, _FRAME]
    reason: Annotated[str, _about("Why it no longer holds.")]


class ContextPin(Tool, frozen=True):
    NAME = "context_pin"
    DESCRIPTION = "Keep a short text in the context word for word, through every frame and summary."

    text: Annotated[_Words, _about("The rule or the fact.")]
    scope: Annotated[
        Literal["session", "frame"],
        _about("The whole session (the default), or this frame and those below it."),
    ] = "session"


class ContextSearch(Tool, frozen=True):
    NAME = "context_search"
    DESCRIPTION = (
        "Find a word or a phrase in the whole session, closed frames and cut output included."
    )

    query: Annotated[_Words, _about("Literal text. Case does not matter.")]
    page: _Page = 1


class Recall(Tool, frozen=True):
    NAME = "recall"
    DESCRIPTION = (
        "Read again what has left the context: a frame's whole log, or one message in full."
    )

    frame: Annotated[str | None, _FRAME] = None
    seq: Annotated[int | None, _about("A message's number. Give this or `frame`.")] = None
    page: _Page = 1


FRAME_TOOLS: dict[str, type[Tool]] = {
    tool.NAME: tool
    for tool in (FramePush, FramePop, FramePlan, FrameStart, FrameInvalidate,
                 ContextPin, ContextSearch, Recall)
}  # fmt: skip
"""The tools for a model whose context evs builds: in the library, and in the OpenCode plugin."""


# An MCP server reaches all of a project's sessions, but cannot change its client's context.


class McpSearch(ContextSearch, frozen=True):
    DESCRIPTION = "Find literal text, in any case, also where it was compacted away or cut short."

    all_sessions: bool = False
    session: _SessionId = ""


class McpRecall(Recall, frozen=True):
    DESCRIPTION = "Read one message in full, by its `seq`, or the whole log of a `frame`."

    session: _SessionId = ""


class McpWhy(Tool, frozen=True):
    NAME = "context_why"
    DESCRIPTION = "Say when a term entered the context, and what removed it."

    term: _Words
    session: _SessionId = ""


class McpSessions(Tool, frozen=True):
    NAME = "list_sessions"
    DESCRIPTION = "List the latest sessions that can be searched."


class McpPin(ContextPin, frozen=True):
    DESCRIPTION = "Keep a short text word for word, for this session or for all of the project's."

    scope: Annotated[
        PinScope, _about("`frame` works only in a session that was made with evs.")
    ] = "session"  # type: ignore[assignment]
    session: _SessionId = ""


class McpUnpin(Tool, frozen=True):
    NAME = "context_unpin"
    DESCRIPTION = "Take back a pin that you made, by its id."

    pin: _Words
    session: _SessionId = ""


class McpPins(Tool, frozen=True):
    NAME = "context_pins"
    DESCRIPTION = "List the pins that hold."

    session: _SessionId = ""


class McpPush(FramePush, frozen=True):
    DESCRIPTION = (
        "Begin a subtask, inside the current one. `criteria` says how to tell that it is done."
    )
    ASKED_FOR, UNLISTED = (), ("brief", "scope")


class McpPop(FramePop, frozen=True):
    DESCRIPTION = "End the innermost open subtask. The summary may be all that remains of it."

    artifacts: Annotated[list[str] | str, _about("What was made.")] = []


class McpTree(Tool, frozen=True):
    NAME = "frame_tree"
    DESCRIPTION = "List a session's frames, with their ids, states and summaries."

    page: _Page = 1
    session: _SessionId = ""


MCP_TOOLS: dict[str, type[Tool]] = {
    tool.NAME: tool
    for tool in (McpSearch, McpRecall, McpWhy, McpSessions, McpPin, McpUnpin, McpPins,
                 McpPush, McpPop, McpTree)
}  # fmt: skip


def tool_definitions(fmt: str) -> list[dict[str, Any]]:
    """Return the frame tools in a provider's form.

    Args:
        fmt: `anthropic`, `openai` or `responses`.

    Raises:
        UnknownFormat: If `fmt` is none of these.
    """
    return render_tools(TOOLS, check_format(fmt))


def _build_schema(hint: Any, constraints: bool) -> dict[str, Any]:
    """Return a type's JSON Schema. The order of keys is fixed: prompt caches depend on it."""
    origin, args = get_origin(hint), get_args(hint)
    if origin is Annotated:
        schema = _build_schema(args[0], constraints)
        for meta in args[1:]:
            bounds = {"pattern": meta.pattern, "minimum": meta.ge} if constraints else {}
            schema |= {k: v for k, v in {"description": meta.description, **bounds}.items() if v}
        if "enum" in schema:
            schema["enum"] = schema.pop("enum")
        return schema
    if origin is Literal:
        return {"type": "string", "enum": list(args)}
    if origin is list:
        return {"type": "array", "items": _build_schema(args[0], constraints)}
    if args:
        first = _build_schema(args[0], constraints)
        return {"anyOf": [first, {"type": "null"}]} if constraints and type(None) in args else first
    if not issubclass(hint, Arguments):
        return {"type": {str: "string", int: "integer", bool: "boolean"}[hint]}
    properties, required = {}, []
    for field in structs.fields(hint):
        if field.name not in hint.UNLISTED:
            properties[field.name] = _build_schema(field.type, constraints)
            if field.required or field.name in hint.ASKED_FOR:
                required.append(field.name)
            elif constraints and field.default is not msgspec.NODEFAULT:
                properties[field.name]["default"] = field.default
    return {"type": "object", "properties": properties, "required": required}


def _drop_nulls(value: Any, depth: int = 3) -> Any:
    """Remove nulls, which models write for what they mean to leave out."""
    if depth and isinstance(value, dict):
        return {k: _drop_nulls(v, depth - 1) for k, v in value.items() if v is not None}
    if depth and isinstance(value, list):
        return [_drop_nulls(item, depth - 1) for item in value if item is not None]
    return value


TOOLS = tuple(ToolSpec(name, tool.DESCRIPTION, tool.schema()) for name, tool in FRAME_TOOLS.items())
