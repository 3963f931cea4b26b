"""`evs remind`."""

import shlex
from typing import TYPE_CHECKING

import click

from evs.cli import output
from evs.cli.options import TokenCount, command, open_history, session_argument

if TYPE_CHECKING:
    from evs.runtime.reminder import Reminder


@command
@session_argument
@click.option(
    "--budget",
    type=TokenCount(),
    default=2500,
    show_default=True,
    metavar="TOKENS",
    help="The most that the note may take.",
)
@click.option("--pin", is_flag=True, help="Also pin what looks like a lost rule. This is a guess.")
def remind(session: str | None, budget: int, pin: bool, as_json: bool) -> None:
    """Write a note that gives the agent back your messages and the working state that it lost.

    To fit the budget, the longest messages are cut, and then the oldest are left out.

    \b
    Example:
      evs remind | pbcopy
      evs remind --pin
    """
    from evs.runtime import reminder

    note = reminder.remind(open_history(session), budget, pin=pin)
    if as_json:
        output.show_json(note)
        return
    if note.text:
        output.show([output.sanitise(note.text)])
    if note.messages_left_out:
        left_out = output.plural(note.messages_left_out, "message")
        output.remark(f"{left_out} did not fit. Raise --budget.")
    elif note.messages_cut:
        cut = output.plural(note.messages_cut, "long message")
        output.remark(f"Cut {cut} to fit. Raise --budget for all of the text.")
    elif not note.text:
        output.remark("Found nothing to give back.")
    for gap in note.gaps:
        output.remark(f"The note may be incomplete. {gap.text}")
    if pin:
        _report_pins(note)


def _report_pins(note: "Reminder") -> None:
    if not note.pinned:
        output.remark("Pinned nothing: the audit finds no lost rule. `evs pin TEXT` pins any text.")
        return
    output.remark(f"Pinned {output.plural(len(note.pinned), 'sentence')}, each possibly a rule:")
    for name, text in zip(note.pin_ids, note.pinned, strict=True):
        output.remark(f"{name}: {text}")
    output.remark(f"To undo one: evs unpin {note.pin_ids[0]} -s {shlex.quote(note.session)}")
