"""`Policies`: the settings that keep a session within its budget."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from evs.errors import BadPolicy
from evs.eventstore.log import now
from evs.eventstore.records import Draft
from evs.runtime.policies.compaction.plan import Compact, Window
from evs.runtime.policies.compaction.rolling import RollingSummary
from evs.runtime.policies.config import load_policies
from evs.runtime.policies.conversation import Summariser
from evs.runtime.policies.hooks import Hook
from evs.runtime.policies.mask import Mask
from evs.runtime.policies.meter import Tokenizer
from evs.runtime.policies.situation import UNLIMITED, Situation, check_range
from evs.runtime.policies.truncate import Truncate
from evs.runtime.system.sources import Source

DEFAULT_LAYERS = (Truncate(), Mask(), Compact())


class Layer(Protocol):
    """A policy that needs no model: it looks at a context and returns events."""

    def decide(self, situation: Situation) -> Sequence[Draft]: ...


@dataclass(frozen=True, kw_only=True, eq=False)
class Policies:
    """How a session keeps within its budget. One object can serve any number of sessions."""

    budget: int | None = None
    """For requests that name none."""
    layers: Sequence[Layer | Compact | Window] = DEFAULT_LAYERS
    """Run in order before each request. The default ones run only if there is a budget."""
    summariser: Summariser | None = None
    summary_timeout_s: float = 120.0
    rolling: RollingSummary | None = None
    pre_compaction: Sequence[Hook] = ()
    post_turn: Sequence[Hook] = ()
    hook_timeout_s: float = 30.0
    sources: Sequence[Source[Any]] = ()
    tokenizer: Tokenizer | None = None
    clock: Callable[[], int] = now
    """Microseconds since 1970. Only the length of an idle gap depends on it."""

    def __post_init__(self) -> None:
        check_range(self, 0.001, 86_400, "summary_timeout_s", "hook_timeout_s")
        if self.budget is not None:
            check_range(self, 1, UNLIMITED, "budget")
        for layer in self.layers:
            decides = hasattr(layer, "decide") and not isinstance(layer, type)
            if not decides and not isinstance(layer, Compact | Window):
                raise BadPolicy(f"{layer!r} is no layer. Use one such as Truncate() or Mask().")
        functions = (self.summariser, self.tokenizer, *self.pre_compaction, *self.post_turn)
        for function in functions:
            if function is not None and not callable(function):
                raise BadPolicy(f"{function!r} cannot be called. Give a function in its place.")
        keys = [source.key for source in self.sources]
        if twice := next((key for key in keys if keys.count(key) > 1), None):
            raise BadPolicy(f"Two system sources are named {twice}. Give each a key of its own.")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Policies":
        """Read policies from a TOML file.

        Args:
            path: The file. Paths in it count from its folder.

        Raises:
            BadPolicy: If the file cannot be read, or a setting is unknown or out of range.
        """
        return load_policies(path, cls)
