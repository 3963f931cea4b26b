"""evs: an event-sourced frame store for LLM agents.

The names here are the public API. Each loads when it is first used, so `import evs` is instant.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    import os

    from evs._api import connect as connect
    from evs._api import export as export
    from evs._api import import_logs as import_logs
    from evs._files import write_if_unchanged as write_if_unchanged
    from evs._gate import assert_remembers as assert_remembers
    from evs._gate import audit_session as audit_session
    from evs.agents.frameworks.openai_agents import AgentsSession as AgentsSession
    from evs.agents.recording.client import record as record
    from evs.errors import BudgetTooSmall as BudgetTooSmall
    from evs.errors import EvsError as EvsError
    from evs.errors import FileChanged as FileChanged
    from evs.errors import FrameClosed as FrameClosed
    from evs.errors import IllegalStep as IllegalStep
    from evs.errors import LimitExceeded as LimitExceeded
    from evs.errors import MalformedMessage as MalformedMessage
    from evs.errors import NotFound as NotFound
    from evs.errors import NoValidRequest as NoValidRequest
    from evs.errors import ReadOnlySession as ReadOnlySession
    from evs.errors import ResultOwed as ResultOwed
    from evs.errors import StaleVersion as StaleVersion
    from evs.errors import StoreError as StoreError
    from evs.runtime.policies import Policies as Policies
    from evs.runtime.session import Session as Session
    from evs.runtime.store import Store as Store
    from evs.runtime.tools.registry import INSTRUCTIONS as INSTRUCTIONS
    from evs.runtime.tools.registry import tool_definitions as tool_definitions
    from evs.runtime.workspace.workspace import Workspace as Workspace

_HOMES = {
    "connect": "_api",
    "export": "_api",
    "import_logs": "_api",
    "assert_remembers": "_gate",
    "audit_session": "_gate",
    "AgentsSession": "agents.frameworks.openai_agents",
    "record": "agents.recording.client",
    "EvsError": "errors",
    "LimitExceeded": "errors",
    "NotFound": "errors",
    "StaleVersion": "errors",
    "StoreError": "errors",
    "MalformedMessage": "errors",
    "NoValidRequest": "errors",
    "FrameClosed": "errors",
    "IllegalStep": "errors",
    "ReadOnlySession": "errors",
    "ResultOwed": "errors",
    "BudgetTooSmall": "errors",
    "Policies": "runtime.policies",
    "Session": "runtime.session",
    "Store": "runtime.store",
    "INSTRUCTIONS": "runtime.tools.registry",
    "tool_definitions": "runtime.tools.registry",
    "FileChanged": "errors",
    "write_if_unchanged": "_files",
    "Workspace": "runtime.workspace.workspace",
}

__all__ = ["open", *_HOMES]


def open(location: "str | os.PathLike[str] | None" = None) -> "Store":
    """Open a store: a path, a URL, `:memory:`, or by default `EVS_STORE` or the user's own."""
    from evs.runtime.store import Store

    return Store(location)


if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'evs' has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(f"evs.{_HOMES[name]}"), name)

    def __dir__():
        return __all__
