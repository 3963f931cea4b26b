"""Run the user's hooks. One that fails or hangs is reported, and stops nothing."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from evs.eventstore.bodies import HookReport
from evs.eventstore.events import HookRan
from evs.eventstore.records import Draft
from evs.runtime.policies.conversation import Conversation
from evs.runtime.policies.deadline import Deadline, describe_error, get_name, start_call

logger = logging.getLogger("evs")

Hook = Callable[[Conversation], Any]
"""Sync or async. It returns a `HookResult`, or just the state, or None."""
Stage = Literal["pre_compaction", "post_turn"]

REPORT_MAX_CHARS = 1_000_000


@dataclass(frozen=True)
class HookResult:
    prompt: str = ""
    """Added at the end of the summariser's prompt."""
    state: str | Mapping[str, object] = ""
    """Recorded, shown to the summariser, and given back word for word after the compaction."""


def run_hooks(
    hooks: Sequence[Hook], stage: Stage, conversation: Conversation, timeout_s: float
) -> list[Draft]:
    """Run them side by side. The result is one `HookRan` for each, in order."""
    deadline = Deadline(timeout_s)
    running = [start_call(hook, conversation, deadline) for hook in hooks]
    names = [get_name(hook) for hook in hooks]
    drafts = []
    for index, future in enumerate(running):
        earlier = names[:index].count(names[index])
        name = f"{names[index]} {earlier + 1}" if earlier else names[index]
        try:
            event, report = HookRan(stage), _report(name, future.result(deadline.left_s))
        except TimeoutError:
            event = HookRan(stage, "timed_out")
            report = HookReport(name, error=f"No answer in {timeout_s:g} s.")
        except Exception as error:
            event, report = HookRan(stage, "failed"), HookReport(name, error=describe_error(error))
        if report.error:
            logger.warning("Hook %s did not finish: %s", name, report.error)
        drafts.append(Draft(event, report, conversation.frame))
    return drafts


def _report(name: str, returned: Any) -> HookReport:
    result = returned if isinstance(returned, HookResult) else HookResult(state=returned or "")
    state = result.state
    if isinstance(state, Mapping):
        state = "\n".join(f"{key}: {value}" for key, value in state.items())
    if not isinstance(state, str) or not isinstance(result.prompt, str):
        raise TypeError("a hook returns a HookResult, a string, a mapping or None")
    if len(state) + len(result.prompt) > REPORT_MAX_CHARS:
        raise ValueError(f"a hook may return at most {REPORT_MAX_CHARS:,} characters")
    return HookReport(name, result.prompt, state)
