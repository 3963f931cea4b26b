"""What the hooks tell the model and its summariser, within the size that Claude Code passes on."""

from collections.abc import Iterable, Sequence

from msgspec import structs

from evs.agents.claude_code.live import LiveSession
from evs.eventstore.tokens import BYTES_PER_TOKEN
from evs.projections.user_messages import Removal, UserMessage, is_quoted, list_user_messages
from evs.projections.view import Entry
from evs.projections.working_state import WorkingState
from evs.runtime.markup import quote_tag
from evs.runtime.note import NoteWriter
from evs.runtime.pins import Pin

# Claude Code counts UTF-16 units, and puts anything longer in a file that the model is not shown.
HOOK_MAX_CHARS = 10_000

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
    """The pins, the open frames, and the user's messages and the work that this summary lacks.

    Claude Code does not say yet which recent messages it keeps, so none is counted on.
    """
    note = HookNote()
    _add_pins_and_frames(note, live)
    context, gone = " ".join(f"{summary}\n{note}".split()), Removal(0, "compaction")
    messages = [
        structs.replace(each, removal=gone, quoted_in=0 if is_quoted(each.text, context) else None)
        for each in live.recap.messages
    ]
    _add_history(note, live, messages, live.recap.unlisted, live.recap.work.omitted_from(context))
    return str(note)


def build_pop_note(live: LiveSession, kept: Sequence[Entry]) -> str:
    """The same for a context of these entries, but a popped frame's work is meant to go."""
    note = HookNote()
    _add_pins_and_frames(note, live)
    if live.history:
        _add_history(note, live, list_user_messages(live.history, context=kept))
    return str(note)


def _add_pins_and_frames(note: HookNote, live: LiveSession) -> None:
    _add_pins(note, live.pins(), 0.7)
    lines = [quote_tag("frame", goal, id=name) for name, goal in live.recap.frames.items()]
    note.add_list(_FRAMES, lines, "frame_tree", 0.5)


def _add_pins(note: HookNote, pins: Iterable[Pin], share: float) -> None:
    ordered = sorted(pins, key=lambda pin: pin.origin != "person")
    note.add_list(_PINS, [_quote_pin(pin) for pin in ordered], "context_pins", share)


def _add_history(
    note: HookNote,
    live: LiveSession,
    messages: Sequence[UserMessage],
    unlisted: int = 0,
    work: WorkingState | None = None,
) -> None:
    writer = NoteWriter(live.session, _count_utf16_units, unlisted=unlisted, unit=BYTES_PER_TOKEN)
    note.add(writer.write(messages, note.room - 1, work).text)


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
