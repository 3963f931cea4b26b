"""What the hooks tell the model and its summariser, within the size that Claude Code passes on."""

from collections.abc import Iterable, Sequence

from msgspec import structs

from evs._text import shorten
from evs.agents.claude_code.live import CompactionPreview, LiveSession
from evs.projections.history import History
from evs.runtime.markup import quote_tag
from evs.runtime.pins import Pin

# Claude Code counts UTF-16 units, and puts anything longer in a file that the model is not shown.
HOOK_MAX_CHARS = 10_000
GOAL_MAX_CHARS = 300

_PINS = "These pins hold until they are taken back:"
_FRAMES = "These frames are open, the innermost last. Close each with frame_pop when it is done:"
_LEFT_OUT = "{} more did not fit here. The tool {} lists them."
_SUMMARISER = "Keep the following in the summary, word for word."


class HookNote:
    """Text that stays within the limit. Nothing is cut short: it fits whole, or is left out."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self.room = HOOK_MAX_CHARS

    def __str__(self) -> str:
        return "\n".join(self._parts)

    def add(self, text: str, spare: int = 0) -> bool:
        size = _count_utf16_units(text) + 1
        if not text or size > self.room - spare:
            return False
        self._parts.append(text)
        self.room -= size
        return True

    def add_list(self, heading: str, lines: Sequence[str], tool: str, share: float) -> None:
        """A list that takes at most a share of the room, and says how much of it is missing."""
        spare = int(self.room * (1 - share)) + len(_LEFT_OUT) + 30
        if lines and self.add(heading):
            left_out = sum(not self.add(line, spare) for line in lines)
            self.add(_LEFT_OUT.format(left_out, tool) if left_out else "")


def build_start_note(live: LiveSession, *, boot: bool) -> str:
    """The pins that the context lacks, and for a new session the project's hand-off."""
    note, pins, history = HookNote(), live.pins(), live.history
    shown = history.messages(history.state.root.view.entries()) if history else []
    context = "\n".join(message.text for message in shown)
    booting = boot and not shown
    _add_pins(note, [pin for pin in pins if _quote_pin(pin) not in context], 0.5 if booting else 1)
    if booting:
        _add_boot(note, live)
    return str(note)


def build_summariser_note(live: LiveSession) -> str:
    note = HookNote()
    note.add(_SUMMARISER)
    _add_pins_and_frames(note, live)
    return "" if str(note) == _SUMMARISER else str(note)


def build_compaction_note(live: LiveSession, summary: str) -> str:
    """The pins, the open frames, and what this summary loses.

    Claude Code does not say yet which recent messages it keeps, so none is counted on.
    """
    note = HookNote()
    _add_pins_and_frames(note, live)
    if live.history:
        _add_lost(note, CompactionPreview(live.history, f"{summary}\n{note}"), with_work=True)
    return str(note)


def build_pop_note(live: LiveSession, kept: Sequence[int]) -> str:
    """The same, but a popped frame's working state is meant to go."""
    note = HookNote()
    _add_pins_and_frames(note, live)
    if live.history:
        _add_lost(note, CompactionPreview(live.history, str(note), kept), with_work=False)
    return str(note)


def _add_pins_and_frames(note: HookNote, live: LiveSession) -> None:
    _add_pins(note, live.pins(), 0.7)
    lines = []
    for frame in live.marked_frames():
        if live.history and frame.status == "active":
            goal = live.history.goal(frame)
            text = goal.title + (f". Done when: {goal.criteria}" if goal.criteria else "")
            lines.append(quote_tag("frame", shorten(text, GOAL_MAX_CHARS), id=frame.id))
    note.add_list(_FRAMES, lines, "frame_tree", 0.5)


def _add_pins(note: HookNote, pins: Iterable[Pin], share: float) -> None:
    ordered = sorted(pins, key=lambda pin: pin.origin != "person")
    note.add_list(_PINS, [_quote_pin(pin) for pin in ordered], "context_pins", share)


def _add_lost(note: HookNote, history: History, *, with_work: bool) -> None:
    from evs.projections.audit import audit, build_reminder

    report = audit(history)
    if not with_work:
        said = [fact for fact in report.missing if fact.kind in ("rule", "request")]
        report = structs.replace(report, missing=said)
    budget = note.room - 40
    while budget > 0 and (text := build_reminder(report, None, budget_chars=budget)):
        if note.add(quote_tag("restored", text)):
            break
        budget = budget * 3 // 4  # escapes and characters of two units made it longer


def _add_boot(note: HookNote, live: LiveSession) -> None:
    from evs.runtime.handoff.boot import BOOT_MIN_TOKENS, BOOT_TOKENS, build_project_boot_text

    budget = BOOT_TOKENS
    while budget >= BOOT_MIN_TOKENS and (
        text := build_project_boot_text(live.log, live.folder, budget, without=live.session)
    ):
        if note.add(text):
            break
        budget = budget * 3 // 4


def _quote_pin(pin: Pin) -> str:
    return quote_tag("pin", pin.text, id=pin.id, by=pin.origin)


def _count_utf16_units(text: str) -> int:
    return len(text.encode("utf-16-le", "surrogatepass")) // 2
