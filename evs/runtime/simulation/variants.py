"""The policies to compare, from their names and settings."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from evs._text import parse_number
from evs.errors import BadPolicy
from evs.runtime.frames.outline import OUTLINE_MIN_TOKENS, OUTLINE_TOKENS
from evs.runtime.policies import Collapse, Compact, Mask, Truncate, Window
from evs.runtime.policies.situation import UNLIMITED, check_range

RECORDED = "recorded"
DEFAULT_POLICIES = (
    RECORDED, "none", "window", "mask", "summary", "frames", "frames+mask", "collapse+mask",
)  # fmt: skip
VARIANTS_MAX = 200

# In the order in which they run.
_LAYERS: dict[str, Any] = {
    "truncate": Truncate,
    "collapse": Collapse,
    "mask": Mask,
    "summary": Compact,
    "window": Window,
}
_PARTS = ("frames", *_LAYERS)
_OUTLINE = "frames.outline_tokens"
_SETTINGS: dict[str, type] = {"budget": int, _OUTLINE: int} | {
    f"{name}.{setting.name}": setting.type
    for name, layer in _LAYERS.items()
    for setting in fields(layer)
    if setting.type is int or setting.type is float
}


@dataclass(frozen=True)
class Variant:
    """One way to run a session. `layers` may be any that `Policies` takes."""

    policy: str
    layers: Sequence[Any] = ()
    frames: bool = False
    budget: int | None = None
    """By default, the model's window."""
    outline_tokens: int = OUTLINE_TOKENS
    swept: tuple[str, float] | None = None
    """The setting and the value that tell it from others of its policy."""

    def __post_init__(self) -> None:
        check_range(self, OUTLINE_MIN_TOKENS, UNLIMITED, "outline_tokens")
        if self.budget is not None:
            check_range(self, 1, UNLIMITED, "budget")


def variants(
    policies: Iterable[str] = DEFAULT_POLICIES,
    settings: Mapping[str, float] | None = None,
    sweep: tuple[str, Sequence[float]] | None = None,
) -> list[Variant]:
    """Return each policy once, or once for each value of a sweep that bears on it.

    Args:
        policies: Names such as `summary` or `frames+mask`.
        settings: Values by name, such as `budget` or `mask.at`.
        sweep: A setting's name, and the values to try.

    Raises:
        BadPolicy: A name is unknown, a setting changes nothing, or there are too many runs.
    """
    settings = {_check_setting(name): value for name, value in (settings or {}).items()}
    named = {policy: _split_policy(policy) for policy in policies}
    swept, values = (_check_setting(sweep[0]), dict.fromkeys(sweep[1])) if sweep else (None, {})
    if len(named) * max(1, len(values)) > VARIANTS_MAX:
        raise BadPolicy(f"That is over {VARIANTS_MAX} runs. Give fewer policies or values.")
    for name in filter(None, [*(settings.keys() - {"budget"}), swept]):
        if not any(_affects(name, parts) for parts in named.values()):
            example = "summary" if name == "budget" else name.partition(".")[0]
            raise BadPolicy(f"{name} changes none of these policies. Add one such as {example}.")
    found = []
    for policy, parts in named.items():
        if swept and _affects(swept, parts):
            found += [
                _build_variant(policy, parts, settings | {swept: v}, (swept, v)) for v in values
            ]
        else:
            found.append(_build_variant(policy, parts, settings, None))
    return found


def parse_setting_value(text: str) -> float:
    """A setting's value as people write it: 0.5, 50000, 50_000 or 50k."""
    value = parse_number(text)
    if value is None:
        raise BadPolicy(f"{text[:40]!r} is not a number such as 0.5, 50000 or 50k.")
    return value


def _split_policy(policy: str) -> list[str]:
    parts = [] if policy in (RECORDED, "none") else policy.split("+")
    if any(part not in _PARTS for part in parts):
        raise BadPolicy(
            f"There is no policy {policy[:40]!r}. Give recorded, none, or any of "
            f"{', '.join(_PARTS)}, alone or joined with +."
        )
    return parts


def _check_setting(setting: str) -> str:
    name = re.sub(r"^compact\.", "summary.", setting)  # as a policies file calls that layer
    if name not in _SETTINGS:
        close = difflib.get_close_matches(name[:80], _SETTINGS, 4, 0.4) or ["budget", "mask.at"]
        raise BadPolicy(f"There is no setting {setting[:40]!r}. Try {', '.join(close)}.")
    return name


def _affects(setting: str, parts: list[str]) -> bool:
    if setting == "budget":
        return any(part in _LAYERS for part in parts)
    return setting.partition(".")[0] in parts


def _build_variant(
    policy: str, parts: list[str], settings: dict[str, Any], swept: tuple[str, float] | None
) -> Variant:
    of_layer: dict[str, dict[str, Any]] = {}
    for name, value in settings.items():
        if _SETTINGS[name] is int and type(value) is not int:
            raise BadPolicy(f"{name} must be a whole number, not {value!r}.")
        layer, _, setting = name.partition(".")
        of_layer.setdefault(layer, {})[setting] = value
    layers = [make(**of_layer.get(name, {})) for name, make in _LAYERS.items() if name in parts]
    outline_tokens = settings.get(_OUTLINE, OUTLINE_TOKENS)
    return Variant(policy, layers, "frames" in parts, settings.get("budget"), outline_tokens, swept)
