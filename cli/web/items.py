"""Messages and events for the page: a line each, a page at a time, and whole on request."""

from collections.abc import Callable, Iterator, Sequence

from msgspec import to_builtins

from evs._text import shorten
from evs.cli.output import abbreviate, format_value
from evs.cli.views.items import format_arguments, format_label
from evs.errors import NotFound
from evs.eventstore import events as ev
from evs.eventstore.bodies import Epoch
from evs.eventstore.messages import Message, Text, Thinking, ToolCall, block_text
from evs.eventstore.records import Record, tools_text
from evs.projections import events
from evs.projections.calibration import predict_prompts
from evs.projections.context import ContextItem, load_items
from evs.projections.history import History
from evs.projections.search import compile_pattern
from evs.projections.state import Frame, epoch_tokens
from evs.projections.view import Entry
from evs.providers.formats import Json

PAGE_ITEMS = 50
PREVIEW_MAX_CHARS = 400
BLOCK_MAX_CHARS = 500_000


def build_page(
    history: History,
    entries: Sequence[Entry],
    offset: int,
    change_of: Callable[[Entry], str | None],
    epoch: Record | None = None,
) -> Json:
    """Some of `entries`, then the system text if the page reaches it. Only their bodies load."""
    some = entries[offset : offset + PAGE_ITEMS]
    lines = [
        _describe_item(item) | {"change": change_of(entry)}
        for entry, item in zip(some, load_items(history, some), strict=True)
    ]
    if epoch and offset <= len(entries) < offset + PAGE_ITEMS:
        lines.append(_describe_epoch(history, epoch))
    return {"total": len(entries) + bool(epoch), "offset": offset, "items": lines}


def build_log_page(history: History, frame: Frame, offset: int, around: int | None) -> Json:
    """A frame's events. A usage report is shown with its call, unless it is the one asked for."""
    records = [
        record
        for record in events.select_records(history, (), frame)
        if type(record.event) is not ev.UsageReported or record.seq == around
    ]
    if around is not None:
        offset = max(0, sum(record.seq < around for record in records) - 3)
    predicted = predict_prompts(history.turns(frame))
    lines = [
        _describe_record(history, record, predicted)
        for record in records[offset : offset + PAGE_ITEMS]
    ]
    return {"frame": frame.id, "total": len(records), "offset": offset, "items": lines}


def describe_event(history: History, seq: int, changed_by: int | None, q: str = "") -> Json:
    """An event with its body. With `changed_by`, also what the model saw in its place.

    A block that is too long to send whole is cut so that it holds the first match of `q`.
    """
    record = history.record(seq)
    shown = None
    if changed_by is not None:
        change = history.record(changed_by)
        event = change.event
        cut = isinstance(event, ev.OutputTruncated) and event.target == seq
        if not cut and not (isinstance(event, ev.MessagesMasked) and seq in event.targets):
            raise NotFound(f"Event {changed_by} did not truncate or mask event {seq}.")
        entry = Entry(seq, history.state.entry(seq).added, 0, change)
        shown = _list_blocks(history.messages([entry])[0])
    blocks = _list_blocks(history.any_body(record), q)
    return events.envelope_json(record) | {"blocks": blocks, "shown": shown}


def _describe_item(item: ContextItem) -> Json:
    text = item.text
    if item.message and (calls := item.message.tool_calls):
        said = [block.text for block in item.message.blocks if isinstance(block, Text)]
        text = " → ".join([*said, *map(format_arguments, calls)])
    fields = item.to_json()
    del fields["text"]
    return fields | {"label": format_label(item), "preview": shorten(text, PREVIEW_MAX_CHARS)}


def _describe_epoch(history: History, record: Record) -> Json:
    epoch = history.body(record, Epoch)
    text = "\n".join(epoch.system) or ", ".join(tool.name for tool in epoch.tools)
    tokens = epoch_tokens(record)
    item = ContextItem(record.seq, "system", "system", "harness", tokens, "system", preamble=text)
    return _describe_item(item) | {"label": "system, tools" if epoch.tools else "system"}


def _describe_record(history: History, record: Record, predicted: dict[int, int]) -> Json:
    event, state = record.event, history.state
    head = {"seq": record.seq, "time": record.time, "type": event.TYPE, "label": event.TYPE}
    if isinstance(event, ev.MessageAdded):
        return head | _describe_item(load_items(history, [state.entry(record.seq)])[0])
    if isinstance(event, ev.EpochStarted):
        return head | _describe_epoch(history, record)
    if call := state.calls.get(record.seq):
        prompt = predicted.get(record.seq, call.prompt_tokens)
        size = "~" * (not call.reported_tokens) + abbreviate(prompt)
        output = f", {abbreviate(call.usage.output)} out" if call.usage else ""
        return head | {
            "label": f"call {call.number}" if call.number else f"{call.event.purpose} call",
            "preview": f"{call.event.model or 'unknown model'}: {size} tokens in{output}",
            "call": call.number,
            "thread": call.frame.thread,
        }
    text = events.body_text(history.any_body(record)) or getattr(event, "trigger", "")
    reduces = isinstance(event, ev.ContextCompacted | ev.MessagesMasked | ev.OutputTruncated)
    return head | {"preview": shorten(text, PREVIEW_MAX_CHARS), "reduction": reduces}


def _list_blocks(body: object, q: str = "") -> list[Json]:
    return [_cut_block(label, text, q) for label, text in _iter_parts(body) if text]


def _cut_block(label: str, text: str, q: str) -> Json:
    found = compile_pattern(q).search(text) if q.strip() else None
    start = 0
    if found and found.end() > BLOCK_MAX_CHARS:
        start = max(0, found.start() - BLOCK_MAX_CHARS // 2)
    shown = text[start : start + BLOCK_MAX_CHARS]
    omitted = len(text) - start - len(shown)
    return {"label": label, "text": shown, "skipped_chars": start, "omitted_chars": omitted}


def _iter_parts(body: object) -> Iterator[tuple[str, str]]:
    if isinstance(body, Message):
        for block in body.blocks:
            if isinstance(block, ToolCall):
                arguments = block.arguments().items()
                lines = [f"{name}: {format_value(value)}" for name, value in arguments]
                yield f"→ {block.name}", "\n".join(lines) or "(no arguments)"
            else:
                yield "thinking" if isinstance(block, Thinking) else "", block_text(block)
    elif isinstance(body, Epoch):
        yield "system", "\n\n".join(body.system)
        yield "tools", tools_text(body.tools)
    elif body is not None:
        yield from ((name, format_value(value)) for name, value in to_builtins(body).items())
