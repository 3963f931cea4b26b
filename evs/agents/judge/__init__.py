"""`--semantic`: a model that the user names reads their messages and says what was lost.

`model` is the setting and the call, `prompt` what is sent, and `verdicts` checks what comes back.
The verdicts are shown on screens. None is ever put into a note or a request.
"""

from evs.agents.judge.model import JudgeModel, load_judge
from evs.agents.judge.verdicts import judge_audit

__all__ = ["JudgeModel", "judge_audit", "load_judge"]
