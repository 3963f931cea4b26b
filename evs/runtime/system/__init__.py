"""System context that changes during a session without breaking the prompt cache."""

from evs.runtime.system.sources import (
    REMOVED,
    UNAVAILABLE,
    Absent,
    Codec,
    GitState,
    Source,
    current_date,
    git_state,
    instruction_file,
)

__all__ = [
    "REMOVED",
    "UNAVAILABLE",
    "Absent",
    "Codec",
    "GitState",
    "Source",
    "current_date",
    "git_state",
    "instruction_file",
]
