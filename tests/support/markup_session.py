"""A session with markup and scripts in every field that holds text."""

from evs.eventstore import events as ev
from evs.eventstore.bodies import Epoch, Goal, Outcome, Remark, SessionInfo, ToolSpec
from evs.eventstore.messages import Message, ToolCall
from evs.eventstore.records import draft_epoch, draft_mask, draft_message
from tests.support.session_builder import SessionBuilder

MARKUP = "</script><!--<img class=planted src=x onerror=alert(1)><script>alert(2)</script>"
NAME = "<b class=planted>/../?a=1&b#\"'"
FRAME = "<i class=planted>&#"
RULE = "Never run <svg class=planted onload=alert(3)> in production."
CONTROLS = "\x1b[31m \u202egnp.exe \x00 \ud800"


def markup_session(log):
    """Gives the seq of its compaction."""
    story = SessionBuilder(log, NAME, folder=f"/tmp/{FRAME}")
    story.add(ev.SessionDescribed(), SessionInfo(title=MARKUP))
    story.put(draft_epoch(Epoch((MARKUP,), (ToolSpec(MARKUP, MARKUP),))))
    story.say(RULE)
    story.call(prompt=900, model=MARKUP)
    story.put(draft_message(Message("assistant", (ToolCall("c", MARKUP, {MARKUP: MARKUP}),))))
    result = story.put(draft_message(Message.result("c", MARKUP + CONTROLS), tool=MARKUP))
    story.call(prompt=1000, model=MARKUP)
    story.add(ev.FramePushed("root"), Goal(MARKUP, MARKUP, MARKUP), FRAME)
    story.say(MARKUP, FRAME, role="assistant")
    story.call(FRAME, prompt=300, model=MARKUP)
    story.add(ev.FramePopped(), Outcome(MARKUP, MARKUP, ("javascript:alert(4)",), (MARKUP,)), FRAME)
    story.put(draft_mask({result: MARKUP}, trigger=MARKUP))
    story.call(prompt=800, model=MARKUP)
    compaction = story.compact(f"We did some work. {MARKUP}{CONTROLS}")
    story.add(ev.SummaryWritten(compaction), Remark(MARKUP))
    story.call(prompt=200, model=MARKUP)
    return compaction
