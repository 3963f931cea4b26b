"""Tell the model what changed in its system context, without touching the text it has cached.

An epoch's *baseline* is the last part of its system text. What the model has been told is that
baseline's state plus the updates that are in the frame's context, so a rewind, a fork, a push and
a restart all need nothing more than the log.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from evs.errors import EvsError
from evs.eventstore import codec
from evs.eventstore.bodies import Epoch, SourceValue
from evs.eventstore.events import ContextRewritten, SystemSourceChanged
from evs.eventstore.messages import Message
from evs.eventstore.records import Draft, Record, draft_epoch, draft_message
from evs.projections.history import History
from evs.projections.state import Frame, State
from evs.projections.view import Entry
from evs.runtime.system.sources import REMOVED, UNAVAILABLE, Absent, Source

logger = logging.getLogger("evs")


class SourceState(Struct, frozen=True):
    """A source as the model knows it. With the texts kept, restating it needs no code."""

    value: Any
    text: str
    removal: str


class SourceUpdate(Struct, frozen=True):
    key: str
    kind: Literal["added", "changed", "removed"]
    told: SourceState | None
    text: str


SourceStates = dict[str, SourceState | None]
"""None is a source that is configured, of which the model knows nothing."""

Redact = Callable[[SourceUpdate], SourceUpdate]


def own_system(epoch: Epoch) -> tuple[str, ...]:
    """The part of an epoch's system text that the caller gave, without the sources' baseline."""
    return epoch.system[:-1] if any(epoch.sources.values()) else epoch.system


def is_update(state: State, entry: Entry) -> bool:
    ref = entry.added.ref
    return ref is not None and type(state.record(ref).event) is SystemSourceChanged


def read_sources(sources: Sequence[Source[Any]]) -> dict[str, Any]:
    readings = {}
    for source in sources:
        try:
            readings[source.key] = source.load()
        except Exception as error:
            logger.warning("System source %s is unavailable: %r", source.key, error)
            readings[source.key] = UNAVAILABLE
    return readings


def reconcile(
    known: SourceStates, sources: Sequence[Source[Any]], readings: Mapping[str, Any], redact: Redact
) -> list[SourceUpdate]:
    """What there is to announce. A known key that no source claims any more is left as it is."""
    changes = (_detect_change(s, known.get(s.key), readings[s.key]) for s in sources)
    # A source still has a text that was erased from the log, and has not changed by that.
    clean = [redact(change) for change in changes if change]
    return [change for change in clean if change.told != known.get(change.key)]


def draft_updates(
    history: History,
    frame: Frame,
    sources: Sequence[Source[Any]],
    readings: Mapping[str, Any],
    redact: Redact,
) -> list[Draft]:
    """The events that bring the frame up to these readings. They must be the next ones written."""
    epoch = history.body(frame.epoch, Epoch) if frame.epoch else Epoch()
    if not epoch.sources:
        return _draft_first_baseline(history, frame, epoch, sources, readings, redact)
    drafts: list[Draft] = []
    known = _load_source_states(history, frame, frame.epoch)
    for change in reconcile(known, sources, readings, redact):
        seq = history.state.head + len(drafts) + 1
        value = SourceValue(change.key)
        if told := change.told:
            value = SourceValue(change.key, {"value": told.value, "text": told.text}, told.removal)
        update = Message.of("system", change.text)
        drafts.append(Draft(SystemSourceChanged(change.kind), value, frame.id))
        drafts.append(draft_message(update, frame.id, kind="system_update", ref=seq))
    return drafts


def build_next_epoch(history: History, frame: Frame) -> Epoch | None:
    """The frame's epoch with its updates folded into the baseline. It reads no source."""
    if frame.epoch is None:
        return None
    epoch = history.body(frame.epoch, Epoch)
    return (
        _add_baseline(epoch, _load_source_states(history, frame, frame.epoch))
        if epoch.sources
        else epoch
    )


def _draft_first_baseline(
    history: History,
    frame: Frame,
    epoch: Epoch,
    sources: Sequence[Source[Any]],
    readings: Mapping[str, Any],
    redact: Redact,
) -> list[Draft]:
    """For an epoch that the caller began. What the one before it knew is carried over."""
    epochs = (record for record in reversed(frame.epochs) if record)
    before = next((record for record in epochs if history.body(record, Epoch).sources), None)
    known: SourceStates = dict.fromkeys(source.key for source in sources)
    known |= _load_source_states(history, frame, before) if before else {}
    known |= {change.key: change.told for change in reconcile(known, sources, readings, redact)}
    drafts = [draft_epoch(_add_baseline(epoch, known), frame.id)]
    items = tuple(e.seq for e in frame.view.entries() if not is_update(history.state, e))
    if len(items) < frame.view.length:  # they would contradict the newer baseline
        drafts.append(Draft(ContextRewritten(0, items, "epoch"), None, frame.id))
    return drafts


def _load_source_states(history: History, frame: Frame, opening: Record | None) -> SourceStates:
    state = history.state
    known = msgspec.convert(history.body(opening, Epoch).sources if opening else {}, SourceStates)
    changes = [
        state.record(entry.added.ref)
        for entry in frame.view.entries()
        if entry.added.ref and is_update(state, entry)
    ]
    for said in history.bodies(changes, SourceValue):
        now = said.value
        known[said.key] = now and SourceState(now["value"], now["text"], said.removal or "")
    return known


def _add_baseline(epoch: Epoch, known: SourceStates) -> Epoch:
    baseline = "\n\n".join(told.text for told in known.values() if told)
    system = (*own_system(epoch), baseline) if baseline else own_system(epoch)
    return Epoch(system, epoch.tools, msgspec.to_builtins(known), epoch.breakpoints)


def _detect_change(
    source: Source[Any], told: SourceState | None, value: Any
) -> SourceUpdate | None:
    if isinstance(value, Absent):
        gone = told is not None and value is REMOVED
        return SourceUpdate(source.key, "removed", None, told.removal) if gone and told else None
    try:
        stored = codec.loads(codec.encode(source.codec.encode(value)))
    except TypeError as error:
        raise EvsError(
            f"System source {source.key} needs a codec for its value: {error}"
        ) from error
    try:
        old = source.codec.decode(told.value) if told else UNAVAILABLE
    except Exception:  # stored by an older version of the source, so it is announced as new
        old = UNAVAILABLE
    if old is not UNAVAILABLE and old == source.codec.decode(stored):
        return None
    removal = source.removed(value) if source.removed else f"{source.key} no longer applies."
    now = SourceState(
        stored, _require_text(source, source.render(value)), _require_text(source, removal)
    )
    if old is UNAVAILABLE:
        return SourceUpdate(source.key, "added", now, now.text)
    restated = f"This replaces what you were told about {source.key}:\n{now.text}"
    text = source.changed(old, value) if source.changed else restated
    return SourceUpdate(source.key, "changed", now, _require_text(source, text))


def _require_text(source: Source[Any], text: str) -> str:
    if not text.strip():
        raise EvsError(
            f"System source {source.key} rendered no text. "
            "Have its loader return REMOVED when there is nothing to say."
        )
    return text
