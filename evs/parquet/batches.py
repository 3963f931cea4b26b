"""Sessions as Arrow batches of bounded size, for a Parquet file or for DuckDB."""

from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any, Literal

import pyarrow as pa

from evs._repository import Checkout
from evs.eventstore.log import Log
from evs.eventstore.records import Stream
from evs.projections.catalog import find_repeats, iter_summaries
from evs.projections.dataset.rows import SessionRows, TableRow
from evs.projections.dataset.schema import EVENTS, MESSAGES, SESSIONS, Column, Table
from evs.projections.history import History
from evs.projections.masking import MaskedLog, Masker, ScanProgress
from evs.projections.projects import Project, find_checkouts, join_checkouts
from evs.projections.tags import Tags, load_project_tags
from evs.providers.models import load_model_catalog

ContentMode = Literal["masked", "raw", "none"]

BATCH_MAX_ROWS = 20_000
BATCH_MAX_CHARS = 8_000_000


@dataclass(frozen=True)
class SessionVersion:
    """A session as far as one event, which is all that is read of it however it grows."""

    stream: Stream
    head: int
    repeated: Set[int]
    project_tags: Tags
    """They change while the session's own stream does not."""
    place: tuple[Project, Checkout] | None
    """So does this, with the other sessions and with the disk."""


class BatchReader:
    def __init__(
        self,
        log: Log,
        tables: Sequence[Table],
        content: ContentMode,
        tags: Tags | None = None,
        progress: ScanProgress | None = None,
    ) -> None:
        self.log, self.tables, self.content = log, tables, content
        self.tags = tags or {}
        """Added to each session's, as they are."""
        self._progress = progress
        self.models = load_model_catalog()
        self._masks = content == "masked" and any(
            column.kind == "content" for table in tables for column in table.columns
        )

    def versions(self, streams: Iterable[Stream]) -> list[SessionVersion]:
        # Heads come first, so that nothing is read whose owner or secrets were not yet found.
        heads = {stream: self.log.head(stream) for stream in streams}
        tags, places = load_project_tags(self.log), self._places
        if self._masked:
            tags = {session: self._masked.masker.value(own) for session, own in tags.items()}
            places = {s: _mask_place(*place, self._masked.masker) for s, place in places.items()}
        return [
            SessionVersion(
                stream,
                head,
                {s for s in self._repeated.get(stream.id, ()) if s <= head},
                tags.get(stream.session, {}),
                places.get(stream.session),
            )
            for stream, head in heads.items()
        ]

    def fingerprint_masks(self) -> dict[str, str]:
        """A secret found in one session changes the rows of others that hold it."""
        return self._masked.fingerprint_masks() if self._masked else {}

    @cached_property
    def _masked(self) -> MaskedLog | None:
        return MaskedLog(self.log, progress=self._progress) if self._masks else None

    @cached_property
    def _repeated(self) -> dict[int, set[int]]:
        return find_repeats(self.log) if set(self.tables) - {EVENTS, MESSAGES} else {}

    @cached_property
    def _places(self) -> dict[str, tuple[Project, Checkout]]:
        if SESSIONS not in self.tables:
            return {}
        checkouts = find_checkouts(s for _, s in iter_summaries(self.log, None, lambda *_: None))
        return {s: (project, checkouts[s]) for s, project in join_checkouts(checkouts).items()}

    def read(self, versions: Iterable[SessionVersion]) -> Iterator[tuple[Table, pa.RecordBatch]]:
        """The rows of these sessions. Only one of them is in memory at a time."""
        gatherers = [
            _RowBuffer(table, self.content) for table in self.tables if table is not EVENTS
        ]
        for version in versions:
            if EVENTS in self.tables:
                yield from ((EVENTS, batch) for batch in self._read_events(version))
            if gatherers:
                yield from self._project(version, gatherers)
        for gatherer in gatherers:
            if gatherer.rows:
                yield gatherer.table, gatherer.take()

    def _project(
        self, version: SessionVersion, gatherers: list["_RowBuffer"]
    ) -> Iterator[tuple[Table, pa.RecordBatch]]:
        history = History(self.log, version.stream, version.head)
        tags, place = version.project_tags, version.place
        if self._masked:
            history = self._masked.open(history)
        session = SessionRows(
            history, version.repeated, self.models, self.content != "none", tags, self.tags, place
        )
        for gatherer in gatherers:
            for batch in gatherer.add(getattr(session, gatherer.table.name)()):
                yield gatherer.table, batch

    def _read_events(self, version: SessionVersion) -> Iterator[pa.RecordBatch]:
        stream = version.stream
        for after in range(stream.base, version.head, BATCH_MAX_ROWS):
            upto = min(version.head, after + BATCH_MAX_ROWS)
            rows = (self._masked or self.log).read_rows(stream, after, upto)
            arrays = [
                _build_array(list(map(itemgetter(index), rows)), column)
                for index, column in enumerate(EVENTS.columns[1:])
            ]
            session = pa.repeat(stream.session, len(rows))
            yield pa.record_batch([session, *arrays], schema=EVENTS.schema)


def _mask_place(project: Project, checkout: Checkout, masker: Masker) -> tuple[Project, Checkout]:
    name, folder, origin = masker.value([project.name, checkout.folder, checkout.origin])
    return Project(project.key, name), Checkout(folder, origin)


class _RowBuffer:
    """Collects a table's rows across sessions, since a batch for each small one would be slow."""

    def __init__(self, table: Table, content: ContentMode) -> None:
        self.table, self.content = table, content
        self.rows: list[TableRow] = []
        self._chars = 0
        self._texts = [i for i, column in enumerate(table.columns) if column.kind == "content"]

    def add(self, rows: Iterable[TableRow]) -> Iterator[pa.RecordBatch]:
        for row in rows:
            self.rows.append(row)
            for index in self._texts:
                self._chars += len(row[index] or "")
            if len(self.rows) >= BATCH_MAX_ROWS or self._chars >= BATCH_MAX_CHARS:
                yield self.take()

    def take(self) -> pa.RecordBatch:
        rows, self.rows, self._chars = self.rows, [], 0
        assert len(rows[0]) == len(self.table.columns), f"a row does not fit {self.table.name}"
        arrays = []
        for index, column in enumerate(self.table.columns):
            values = list(map(itemgetter(index), rows))
            if column.kind == "content" and self.content == "none":
                values = [None] * len(rows)
            arrays.append(_build_array(values, column))
        return pa.record_batch(arrays, schema=self.table.schema)


def _build_array(values: list[Any], column: Column) -> pa.Array:
    if column.kind == "time" and 0 in values:
        values = [time or None for time in values]
    try:
        return pa.array(values, column.type)
    except UnicodeEncodeError:
        return pa.array(list(map(_make_encodable, values)), column.type)


def _make_encodable(value: Any) -> Any:
    """The value with U+FFFD for each lone surrogate, which Parquet cannot hold."""
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, list):
        return [tuple(map(_make_encodable, pair)) for pair in value]
    return value
