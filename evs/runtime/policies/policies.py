"""`Policies`: the settings that keep a session within its budget, and reading them from TOML."""

import os
import pkgutil
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Protocol, TypeVar

import msgspec
from msgspec import Struct

from evs._files import read_text
from evs.errors import BadPolicy
from evs.eventstore.limits import MIB
from evs.eventstore.log import now
from evs.eventstore.records import Draft
from evs.runtime.policies.compaction.plan import Collapse, Compact, Window
from evs.runtime.policies.compaction.summary import RollingSummary
from evs.runtime.policies.conversation import Hook, Summariser
from evs.runtime.policies.layers import Mask, Truncate
from evs.runtime.policies.situation import UNLIMITED, Situation, Tokenizer, check_range
from evs.runtime.system.sources import Source, current_date, git_state, instruction_file

DEFAULT_LAYERS = (Truncate(), Mask(), Compact())

T = TypeVar("T")

_LAYERS: dict[str, Any] = {
    "truncate": Truncate,
    "collapse": Collapse,
    "mask": Mask,
    "compact": Compact,
    "window": Window,
}
_DEFAULT_ORDER = ["truncate", "mask", "compact"]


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
        file = Path(path).expanduser()
        try:
            parsed = tomllib.loads(read_text(file, MIB))
            return cls(**_read_settings(msgspec.convert(parsed, _PolicyFile), file.parent))
        except OSError as error:
            raise BadPolicy(f"Cannot read the policies in {file}: {error.strerror}.") from error
        except RecursionError:
            raise BadPolicy(f"{file}: its values are nested too deeply.") from None
        except (ValueError, BadPolicy) as error:
            raise BadPolicy(f"{file}: {error}") from error


class _Summariser(Struct, forbid_unknown_fields=True):
    provider: str | None = None
    function: str | None = None
    model: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    window_tokens: int | None = None
    timeout_s: float | None = None


class _Hooks(Struct, forbid_unknown_fields=True):
    pre_compaction: list[str] = []
    post_turn: list[str] = []
    timeout_s: float | None = None


class _System(Struct, forbid_unknown_fields=True):
    files: list[str] = []
    date: bool = False
    git: bool = False


class _PolicyFile(Struct, forbid_unknown_fields=True):
    budget: int | None = None
    layers: list[str] | None = None
    tokenizer: str | None = None
    truncate: dict[str, Any] | None = None
    collapse: dict[str, Any] | None = None
    mask: dict[str, Any] | None = None
    compact: dict[str, Any] | None = None
    window: dict[str, Any] | None = None
    rolling: dict[str, Any] | None = None
    summariser: _Summariser | None = None
    hooks: _Hooks = msgspec.field(default_factory=_Hooks)
    system: _System = msgspec.field(default_factory=_System)


def _read_settings(file: _PolicyFile, folder: Path) -> dict[str, Any]:
    system, hooks = file.system, file.hooks
    sources: list[Any] = [instruction_file(folder / Path(n).expanduser()) for n in system.files]
    sources += [current_date()] if system.date else []
    sources += [git_state(folder)] if system.git else []
    settings = {
        "budget": file.budget,
        "layers": _build_layers(file),
        "tokenizer": file.tokenizer and _import_function(file.tokenizer),
        "rolling": None
        if file.rolling is None
        else _convert_table("rolling", file.rolling, RollingSummary),
        "summariser": file.summariser and _build_summariser(file.summariser),
        "summary_timeout_s": file.summariser and file.summariser.timeout_s,
        "pre_compaction": [_import_function(name) for name in hooks.pre_compaction],
        "post_turn": [_import_function(name) for name in hooks.post_turn],
        "hook_timeout_s": hooks.timeout_s,
        "sources": sources,
    }
    return {name: value for name, value in settings.items() if value is not None}


def _build_layers(file: _PolicyFile) -> list[Any] | None:
    tables = {name: table for name in _LAYERS if (table := getattr(file, name)) is not None}
    if file.layers is None and not tables:
        return None
    order = _DEFAULT_ORDER if file.layers is None else file.layers
    for name in order:
        if name not in _LAYERS:
            raise BadPolicy(f"There is no layer {name!r}. Choose from {', '.join(_LAYERS)}.")
    for name in tables.keys() - set(order):
        raise BadPolicy(f"[{name}] would have no effect. Add {name!r} to `layers`, or remove it.")
    return [_convert_table(name, tables.get(name, {}), _LAYERS[name]) for name in order]


def _convert_table(name: str, table: dict[str, Any], kind: type[T]) -> T:
    known = [field.name for field in fields(kind)]  # type: ignore[arg-type]
    for key in table.keys() - set(known):
        raise BadPolicy(f"[{name}] has no setting {key!r}. It has {', '.join(known)}.")
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        raise BadPolicy(f"in [{name}]: {error}") from error


def _build_summariser(table: _Summariser) -> Any:
    if table.function and not table.provider:
        return _import_function(table.function)
    from importlib.metadata import entry_points

    providers = entry_points(group="evs.summarisers")
    if (
        not table.provider
        or table.provider not in providers.names
        or not table.model
        or table.function
    ):
        names = " or ".join(f'"{name}"' for name in sorted(providers.names))
        raise BadPolicy(
            f"[summariser] needs either `function`, or `model` and a `provider` of {names}."
        )
    key = os.environ.get(table.api_key_env) if table.api_key_env else None
    if table.api_key_env and not key:
        raise BadPolicy(f"[summariser] takes its key from {table.api_key_env}, which is not set.")
    return providers[table.provider].load()(
        table.model, base_url=table.base_url, api_key=key, window_tokens=table.window_tokens
    )


def _import_function(name: str) -> Any:
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise BadPolicy(
            f"Cannot import {name!r} ({error}). Write it as module:function."
        ) from error
    if not callable(found):
        raise BadPolicy(f"{name!r} is not a function. Write it as module:function.")
    return found
