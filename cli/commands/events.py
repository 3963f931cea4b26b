"""`evs log` and `evs show`."""

import json
from typing import TYPE_CHECKING, Any

import click

from evs.cli import output
from evs.cli.filters import limit_option
from evs.cli.options import (
    command,
    frame_option,
    open_frame,
    open_history,
    session_argument,
    session_option,
)

if TYPE_CHECKING:
    from evs.eventstore.records import Record

PREVIEW_MAX_CHARS = 200


@command
@session_argument
@click.option(
    "--type",
    "types",
    multiple=True,
    metavar="TYPE",
    help="Only this type, such as frame.pushed, or frame, or compacted. May be repeated.",
)
@frame_option
@limit_option("Only the latest N; 0 for all.")
def log(
    session: str | None, types: tuple[str, ...], frame: str | None, limit: int | None, as_json: bool
) -> None:
    """List a session's events, one to a line.

    \b
    Example:
      evs log --type frame --type compacted
    """
    from evs.projections import events

    history, within = open_frame(session, frame)
    records = list(events.select_records(history, types, within))
    records = records[-limit:] if limit else records
    texts = [events.body_text(history.any_body(r)).strip()[:PREVIEW_MAX_CHARS] for r in records]
    pairs = list(zip(records, texts, strict=True))
    if as_json:
        output.show_json([{**events.envelope_json(r), "preview": text} for r, text in pairs])
        return
    rows = [
        (
            record.seq,
            output.format_time(record.time, "%m-%d %H:%M:%S"),
            output.one_line(record.frame, 12),
            record.event.TYPE,
            f"{_summarise_event(record)} {text}",
        )
        for record, text in pairs
    ]
    output.show(output.format_table(("seq", "time", "frame", "type", "what"), rows, right="seq"))


def _summarise_event(record: "Record") -> str:
    from evs.eventstore.events import ContextCompacted, MessageAdded, MessagesMasked, ModelCalled

    match event := record.event:
        case MessageAdded():
            return f"{event.tool if event.answers and event.tool else event.origin}:"
        case ModelCalled():
            return f"{event.model or 'unknown model'} ({event.purpose})"
        case ContextCompacted():
            return f"{event.trigger}, leaving {output.plural(len(event.items), 'message')}"
        case MessagesMasked():
            return f"{event.trigger}, {output.plural(len(event.targets), 'message')}"
    return " ".join(f"{name}={value}" for name, value in _get_fields(event).items())


def _get_fields(struct: object) -> dict[str, Any]:
    """The fields that are not at their defaults."""
    import msgspec

    fields: dict[str, Any] = msgspec.to_builtins(struct)
    return fields


@command
@click.argument("words", nargs=-1, required=True, metavar="[SESSION] SEQ")
@session_option
def show(words: tuple[str, ...], session: str | None, as_json: bool) -> None:
    """Show one event, whole. A message comes in full, even if the model saw it cut or masked.

    \b
    Example:
      evs show 212
      evs show 6113e919 212 --json
    """

    from evs.projections import events

    *names, seq = words if words[-1].isdecimal() else words[::-1]
    if len(names) > 1 or not seq.isdecimal():
        raise click.UsageError("Give the event's number, as `evs log` and `evs replay` list it.")
    history = open_history(names[0] if names else session)
    record = history.record(int(seq))
    body = history.any_body(record)
    if as_json:
        output.show_json({**events.envelope_json(record), "body": body})
        return
    time = output.format_time(record.time, "%Y-%m-%d %H:%M:%S")
    lines = [output.bold(f"{record.seq} {record.event.TYPE}") + f" · {time}"]
    for name, value in {"frame": record.frame, **_get_fields(record.event)}.items():
        shown = ", ".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
        lines.append(output.dim(f"{name}: ") + output.one_line(shown))
    output.show([*lines, *_render_body(body)])


def _render_body(body: object) -> list[str]:
    from evs.cli.views.items import render_message
    from evs.eventstore.messages import Message

    if isinstance(body, Message):
        return ["", *render_message(body)]
    lines = []
    for name, value in ({} if body is None else _get_fields(body)).items():
        text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
        lines += ["", output.dim(f"{name}:"), output.sanitise(text)]
    return lines
