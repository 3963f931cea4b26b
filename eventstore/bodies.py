"""Event bodies: all the free text. A body is stored apart from its event, and can be erased."""

from typing import Any

from msgspec import Struct


class Body(Struct, frozen=True, omit_defaults=True):
    pass


class SessionInfo(Body, frozen=True):
    """Later values replace earlier ones; a field that is None says nothing."""

    folder: str | None = None
    title: str | None = None
    branch: str | None = None
    continues: str | None = None
    """The id of the session that this one was forked or resumed from, as its log names it."""
    remote: str | None = None
    """The folder's git remote, as `host/path`."""


class SourceRecord(Body, frozen=True):
    file: str
    text: str
    problem: str = ""


class Goal(Body, frozen=True):
    title: str
    criteria: str = ""
    brief: str = ""


class Outcome(Body, frozen=True):
    summary: str = ""
    results: str = ""
    artifacts: tuple[str, ...] = ()
    decisions: tuple[str, ...] = ()
    files_read: tuple[str, ...] = ()
    """Files that were only read. Those that were edited are among the artifacts."""


class Remark(Body, frozen=True):
    text: str


class CallInfo(Body, frozen=True):
    params: dict[str, Any] = {}
    """The request's fields other than its messages, system text and tools."""
    rendering: dict[str, Any] = {}
    """Choices that the renderer needs to build the same body again."""
    note: str = ""
    """What the record of this call lacks, or why the call failed."""


class Placeholders(Body, frozen=True):
    texts: tuple[str, ...]
    """What the model sees instead, one for each masked message."""


class ToolSpec(Body, frozen=True):
    name: str
    description: str = ""
    schema: dict[str, Any] | None = None
    provider: str | None = None
    raw: dict[str, Any] | None = None
    """The definition as it was given, which goes back to its own provider unchanged."""


class Epoch(Body, frozen=True):
    system: tuple[str, ...] = ()
    tools: tuple[ToolSpec, ...] = ()
    sources: dict[str, Any] = {}
    """The state of each system source that `system` was rendered from."""
    breakpoints: dict[int, Any] = {}
    """The caller's own `cache_control` marks, by their places in `system`."""


class SourceValue(Body, frozen=True):
    key: str
    value: Any = None
    removal: str | None = None
    """The text that will announce the source's removal, rendered while it still exists."""


class HookReport(Body, frozen=True):
    name: str
    prompt: str = ""
    state: str = ""
    error: str = ""


class Note(Body, frozen=True):
    name: str
    text: str
