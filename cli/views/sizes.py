"""The size of a reduction, in the same words wherever it is shown."""

from evs.cli.output import abbreviate
from evs.projections.reductions import Measured


def format_change(before: int | None, after: int, reported: bool, measured: Measured) -> str:
    """The sizes before and after. `~` marks estimates."""
    about = "" if reported else "~"
    old, new = about + abbreviate(before or 0), about + abbreviate(after)
    if measured == "output":
        return f"output cut to {new}, the rest not logged"
    if measured == "subagent":
        held = f"{old} in the subagent" if before else "its work is not in this log"
        return f"{held}, {new} handed back" if after else held
    if before and old == new and before != after:
        return f"{old}, {abbreviate(abs(before - after))} {'less' if after < before else 'more'}"
    return f"{old} → {new}"
