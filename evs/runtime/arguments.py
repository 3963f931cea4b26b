"""Check the arguments of a caller, a script or a model, before anything is written."""

from collections.abc import Iterable, Mapping
from typing import Any, get_args

from evs.errors import IllegalStep
from evs.eventstore.bodies import Goal, Outcome
from evs.eventstore.events import Scope

PlanEntry = str | tuple[str, str] | Mapping[str, str]
"""A title, a title with its criteria, or a dict with `title`, `criteria`, `brief` and `scope`."""


def check_text(name: str, value: Any, *, required: bool = False) -> str:
    if value is None and not required:
        return ""
    if not isinstance(value, str) or (required and not value.strip()):
        found = (
            "blank"
            if isinstance(value, str) or value is None
            else f"of type {type(value).__name__}"
        )
        raise IllegalStep(f"`{name}` must be some text, but it is {found}.")
    return str(value)


def check_texts(name: str, values: Any) -> tuple[str, ...]:
    if isinstance(values, Mapping) or not isinstance(values, Iterable | None):
        raise IllegalStep(f"`{name}` must be a list of texts.")
    values = [values] if isinstance(values, str) else values or ()
    return tuple(filter(None, (check_text(name, value) for value in values)))


def check_choice(name: str, value: Any, choices: Any) -> Any:
    """Return the value, if the `Literal` type `choices` allows it."""
    if value not in get_args(choices):
        allowed = ", ".join(get_args(choices))
        raise IllegalStep(f"`{name}` cannot be {str(value)[:40]!r}. Use one of: {allowed}.")
    return value


def check_int(name: str, value: Any, least: int = 0) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or value < least:
        raise IllegalStep(f"`{name}` must be a whole number from {least}, not {value!r:.40}.")
    return value


def parse_goal(title: Any, criteria: Any = "", brief: Any = "") -> Goal:
    title = check_text("title", title, required=True)
    return Goal(title, check_text("criteria", criteria), check_text("brief", brief))


def parse_outcome(summary: Any, results: Any, artifacts: Any, decisions: Any) -> Outcome:
    texts = check_text("summary", summary), check_text("results", results)
    return Outcome(*texts, check_texts("artifacts", artifacts), check_texts("decisions", decisions))


def parse_plan(plan: Any, scope: Any = "outline") -> tuple[Goal, Scope]:
    match plan:
        case str():
            goal = parse_goal(plan)
        case (title, criteria):
            goal = parse_goal(title, criteria)
        case {"title": title} if set(plan) <= {"title", "criteria", "brief", "scope"}:
            goal = parse_goal(title, plan.get("criteria"), plan.get("brief"))
            scope = plan.get("scope") or scope
        case _:
            raise IllegalStep(
                "A planned frame is a title, or an object with `title` "
                "and perhaps `criteria`, `brief` and `scope`."
            )
    return goal, check_choice("scope", scope, Scope)
