"""evs: an event-sourced frame store for LLM agents.

The names here are the public API. Each loads when it is first used, so `import evs` is instant.
"""

from evs import errors
from evs.errors import *  # noqa: F403

TYPE_CHECKING = False
if TYPE_CHECKING:
    import os

    from evs._files import write_if_unchanged as write_if_unchanged
    from evs.agents.frameworks.langchain import LangChainMiddleware as LangChainMiddleware
    from evs.agents.frameworks.openai_agents import AgentsSession as AgentsSession
    from evs.agents.frameworks.openai_runner import AgentsRunner as AgentsRunner
    from evs.agents.frameworks.pydantic_ai import PydanticAICapability as PydanticAICapability
    from evs.agents.gate import assert_remembers as assert_remembers
    from evs.agents.gate import audit_session as audit_session
    from evs.agents.importer.batch import import_logs as import_logs
    from evs.agents.importer.session import Imported as Imported
    from evs.agents.recording import record as record
    from evs.agents.recording import record_as as record_as
    from evs.eventstore.messages import Message as Message
    from evs.eventstore.messages import ToolCall as ToolCall
    from evs.parquet.queries import connect as connect
    from evs.parquet.writer import Exported as Exported
    from evs.parquet.writer import export as export
    from evs.projections.audit.report import Audit as Audit
    from evs.projections.audit.report import Fact as Fact
    from evs.projections.audit.report import ReductionReport as ReductionReport
    from evs.projections.audit.report import Repeat as Repeat
    from evs.projections.audit.report import Replaced as Replaced
    from evs.projections.audit.report import Rework as Rework
    from evs.projections.compaction_cost import CompactionCost as CompactionCost
    from evs.projections.context import Context as Context
    from evs.projections.context import ContextItem as ContextItem
    from evs.projections.events import Projection as Projection
    from evs.projections.events import StoredEvent as StoredEvent
    from evs.projections.gaps import Gap as Gap
    from evs.projections.tree import FrameInfo as FrameInfo
    from evs.projections.tree import Node as Node
    from evs.projections.user_messages import Removal as Removal
    from evs.projections.user_messages import UserMessage as UserMessage
    from evs.providers.formats import Repair as Repair
    from evs.runtime.aio.opening import OpeningStore as OpeningStore
    from evs.runtime.aio.session import AsyncSession as AsyncSession
    from evs.runtime.aio.session import AsyncStore as AsyncStore
    from evs.runtime.handle import Change as Change
    from evs.runtime.pins import Pin as Pin
    from evs.runtime.policies import CompactionReport as CompactionReport
    from evs.runtime.policies import Policies as Policies
    from evs.runtime.session import Session as Session
    from evs.runtime.session import Store as Store
    from evs.runtime.tools.registry import INSTRUCTIONS as INSTRUCTIONS
    from evs.runtime.tools.registry import tool_definitions as tool_definitions
    from evs.runtime.workspace.snapshots import Difference as Difference
    from evs.runtime.workspace.snapshots import FileChange as FileChange
    from evs.runtime.workspace.snapshots import FileVersion as FileVersion
    from evs.runtime.workspace.snapshots import Snapshot as Snapshot
    from evs.runtime.workspace.workspace import Preview as Preview
    from evs.runtime.workspace.workspace import Restored as Restored
    from evs.runtime.workspace.workspace import Workspace as Workspace


def open(location: "str | os.PathLike[str] | None" = None) -> "Store":
    """Open a store, and create it if it is new.

    Args:
        location: A path, a URL or `:memory:`. The default is `EVS_STORE`, or else the user's own.

    Raises:
        StoreError: If it cannot be opened, is no store of evs's, or is from a newer release.
    """
    from evs.runtime.session import Store

    return Store(location)


def open_async(location: "str | os.PathLike[str] | None" = None) -> "OpeningStore":
    """Open a store for asyncio, with `async with` or `await`.

    Args:
        location: As for `open`, whose errors the opening raises.
    """
    from evs.runtime.aio.opening import OpeningStore

    return OpeningStore(location)


if not TYPE_CHECKING:
    _EXPORTS = {
        "_files": "write_if_unchanged",
        "agents.frameworks.openai_agents": "AgentsSession",
        "agents.gate": "assert_remembers audit_session",
        "agents.importer.batch": "import_logs",
        "agents.importer.session": "Imported",
        "agents.recording": "record record_as",
        "eventstore.messages": "Message ToolCall",
        "parquet.queries": "connect",
        "parquet.writer": "Exported export",
        "projections.audit.report": "Audit Fact ReductionReport Repeat Replaced Rework",
        "projections.compaction_cost": "CompactionCost",
        "projections.context": "Context ContextItem",
        "projections.events": "Projection StoredEvent",
        "projections.gaps": "Gap",
        "projections.tree": "FrameInfo Node",
        "projections.user_messages": "Removal UserMessage",
        "providers.formats": "Repair",
        "runtime.aio.opening": "OpeningStore",
        "runtime.aio.session": "AsyncSession AsyncStore",
        "runtime.handle": "Change",
        "runtime.pins": "Pin",
        "runtime.policies": "CompactionReport Policies",
        "runtime.session": "Session Store",
        "runtime.tools.registry": "INSTRUCTIONS tool_definitions",
        "runtime.workspace.snapshots": "Difference FileChange FileVersion Snapshot",
        "runtime.workspace.workspace": "Preview Restored Workspace",
    }
    _MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
    __all__ = ["open", "open_async", *_MODULES]
    # These import their frameworks, so `import *` leaves them out.
    _MODULES |= {
        "AgentsRunner": "agents.frameworks.openai_runner",
        "LangChainMiddleware": "agents.frameworks.langchain",
        "PydanticAICapability": "agents.frameworks.pydantic_ai",
    }
    __all__ += [name for name in vars(errors) if not name.startswith("_")]

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'evs' has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(f"evs.{_MODULES[name]}"), name)

    def __dir__():
        return __all__
