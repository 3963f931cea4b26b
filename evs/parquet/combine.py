"""Several datasets as the tables that one store with all their sessions would export.

The choices are made here, from the sessions and the keys of their calls. The rows stay in their
files, behind views.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations

import duckdb
import pyarrow as pa
from msgspec import structs

from evs.parquet.erased import find_erased_texts, redact_column, redact_text
from evs.parquet.folder import hash_session
from evs.parquet.sources import Source, check_sources, read_summaries
from evs.projections.catalog import SessionSummary
from evs.projections.dataset.schema import SESSIONS, TABLES, Table
from evs.projections.repeats import KeyedCall, KeyedEvents, KeyedReduction, Rival, settle_repeats
from evs.projections.selection import Selection
from evs.projections.tags import merge_tags
from evs.runtime.handle import AGENT as OWN_AGENT

Place = tuple[int, str]
"""A dataset's number, and a session's id in it."""

_CHOSEN = pa.schema(
    {
        "source": pa.int64(),
        "exported_as": pa.string(),
        "session": pa.string(),
        "tags": SESSIONS.schema.field("tags").type,
        "withheld": pa.bool_(),
    }
)
_REPEATS = pa.schema({"session": pa.string(), "seq": pa.int64()})

_SUFFIX = "(-[0-9a-f]{8})+$"
"""What a merge adds to an id that another session has."""

_TOKENS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
_PROMPT = "input_tokens + cache_read_tokens + cache_write_tokens"
_SUMS = {name: f"sum({name})" for name in _TOKENS} | {"peak_prompt_tokens": f"max({_PROMPT})"}
_KNOWN_SUMS = ", ".join(
    f"if(count(seq) > 0 AND coalesce(max({_PROMPT} + output_tokens), 0) = 0, "
    f"NULL, coalesce({total}, 0))::BIGINT AS {name}"
    for name, total in _SUMS.items()
)
_RECOUNTED = ", ".join(
    f"if(own.session IS NULL, s.{name}, own.{name}) AS {name}"
    for name in (*_SUMS, "calls", "cost", "unpriced_calls")
)

# In the order of their dependencies. `parts.all_calls` and the like still hold the repeats.
_WITHOUT_REPEATS = {
    "calls": "FROM parts.all_calls ANTI JOIN parts.repeats USING (session, seq)",
    "reductions": "FROM parts.all_reductions ANTI JOIN parts.repeats USING (session, seq)",
    "facts": """
        FROM parts.all_facts f ANTI JOIN parts.repeats r
            ON r.session = f.session AND r.seq = f.reduction_seq
        """,
    "sessions": f"""
        WITH lost AS (SELECT session, max(seq) AS last FROM parts.repeats GROUP BY ALL),
        own AS (
            SELECT session, last, count(seq) AS calls, sum(cost) AS cost, {_KNOWN_SUMS},
                count(seq) - count(cost) AS unpriced_calls,
                count(seq) FILTER (cost IS NULL OR cost_at_least) > 0 AS short
            FROM lost LEFT JOIN calls USING (session) GROUP BY session, last
        ),
        compacted AS (
            SELECT session, count(*) AS lost
            FROM parts.all_reductions SEMI JOIN parts.repeats USING (session, seq)
            WHERE kind = 'compaction' GROUP BY ALL
        )
        SELECT s.* REPLACE (
            {_RECOUNTED},
            s.repeated_calls + coalesce(s.calls - own.calls, 0) AS repeated_calls,
            s.compactions - coalesce(compacted.lost, 0) AS compactions,
            [o FOR o IN s.omissions IF o.seq > coalesce(own.last, 0)] AS omissions,
            if(own.session IS NULL, s.cost_at_least, own.cost IS NOT NULL AND (
                own.short OR len([o FOR o IN s.omissions IF o.seq > own.last]) > 0
            )) AS cost_at_least
        )
        FROM parts.all_sessions s LEFT JOIN own ON own.session = s.session
        LEFT JOIN compacted ON compacted.session = s.session
        """,
    "frames": """
        WITH own AS (
            SELECT session, frame, count(*) AS calls, max(prompt_tokens) AS peak
            FROM calls GROUP BY ALL
        )
        SELECT f.* REPLACE (coalesce(own.calls, 0) AS calls, own.peak AS peak_prompt_tokens)
        FROM parts.all_frames f LEFT JOIN own ON own.session = f.session AND own.frame = f.frame
        """,
    "spans": """
        WITH lost AS (
            SELECT session, frame, saw_seq,
                sum(count(*)) OVER (PARTITION BY session, frame ORDER BY saw_seq)::BIGINT AS so_far
            FROM parts.all_calls SEMI JOIN parts.repeats USING (session, seq)
            WHERE call IS NOT NULL GROUP BY session, frame, saw_seq
        )
        SELECT s.* EXCLUDE (until) REPLACE (
            s.calls - coalesce(b.so_far, 0) + coalesce(a.so_far, 0) AS calls
        )
        FROM (SELECT *, coalesce(left_seq, 1::BIGINT << 40) AS until FROM parts.all_spans) s
        ASOF LEFT JOIN lost a
            ON a.session = s.session AND a.frame = s.frame AND s.entered_seq > a.saw_seq
        ASOF LEFT JOIN lost b ON b.session = s.session AND b.frame = s.frame AND s.until > b.saw_seq
        """,
}


@dataclass(frozen=True)
class _Copy:
    """One dataset's record of a session."""

    source: Source
    summary: SessionSummary
    events: KeyedEvents

    @property
    def place(self) -> Place:
        return self.source.number, self.summary.id


def combine_datasets(
    connection: duckdb.DuckDBPyConnection, sources: Sequence[Source], selection: Selection
) -> list[str]:
    """Create a view of each table that all the datasets have, and return their names."""
    several = len(sources) > 1
    check_sources(connection, sources, ["sessions", *(["calls", "reductions"] * several)])
    copies = [copy for source in sources for copy in _read_copies(connection, source, several)]
    deleted = {name for source in sources for name in source.manifest.deleted}
    sessions = _group_copies(copies, deleted, _find_diverged(connection, sources))
    erased = find_erased_texts(connection, sources)

    chosen, rivals = [], []
    for name, same in sessions.items():
        best = max(same, key=_rank_copy)
        tags = merge_tags(*(copy.summary.tags for copy in same))
        tags = {key: redact_text(value, erased) for key, value in tags.items()}
        s = best.summary
        rivals.append(Rival(name, s.agent, s.started, s.ended, s.continues, best.events))
        if selection.session in (None, name) and selection.matches(structs.replace(s, tags=tags)):
            withheld = any(copy is not best and _hides_an_erasure(copy) for copy in same)
            chosen.append((best.source.number, s.id, name, list(tags.items()), withheld))
    repeats = settle_repeats(rivals) if several else {}
    _create_table(connection, "parts.chosen", _CHOSEN, chosen)
    lost = [(session, seq) for session, seqs in repeats.items() for seq in seqs]
    _create_table(connection, "parts.repeats", _REPEATS, lost)

    names = [name for name in TABLES if all(name in source.tables for source in sources)]
    for name in names:
        parts = (_select_chosen(TABLES[name], source, erased) for source in sources)
        connection.execute(f"CREATE VIEW parts.all_{name} AS {' UNION ALL BY NAME '.join(parts)}")
    queries = {name: _WITHOUT_REPEATS[name] for name in _WITHOUT_REPEATS if lost and name in names}
    queries |= {name: f"FROM parts.all_{name}" for name in names if name not in queries}
    for name, query in queries.items():
        connection.execute(f"CREATE VIEW {name} AS {query}")
    return names


def _read_copies(
    connection: duckdb.DuckDBPyConnection, source: Source, with_keys: bool
) -> Iterator[_Copy]:
    events: dict[str, KeyedEvents] = defaultdict(lambda: KeyedEvents([], []))
    if with_keys:
        tokens = ", ".join(f"coalesce({name}, 0)" for name in _TOKENS)
        calls = connection.execute(
            f"SELECT session, seq, coalesce(epoch_us(time), 0), key, response_key, copied, {tokens}"
            f" FROM {source.view('calls')} ORDER BY session, seq"
        )
        for row in chain.from_iterable(iter(lambda: calls.fetchmany(10_000), [])):
            events[row[0]].calls.append(KeyedCall(row[1], row[2], row[3], row[4], row[5], row[6:]))
        query = f"SELECT session, seq, kind, next_call_seq, key FROM {source.view('reductions')}"
        for session, *fields in connection.execute(f"{query} ORDER BY session, seq").fetchall():
            events[session].reductions.append(KeyedReduction(*fields))
    for summary in read_summaries(connection, source.view("sessions")):
        yield _Copy(source, summary, events[summary.id])


def _find_diverged(
    connection: duckdb.DuckDBPyConnection, sources: Sequence[Source]
) -> set[frozenset[Place]]:
    """Return the pairs of copies of evs's own sessions with which each store went its own way."""
    found: set[frozenset[Place]] = set()
    for pair in combinations([source for source in sources if "events" in source.tables], 2):
        first, second = (
            f"SELECT session, regexp_replace(session, '{_SUFFIX}', '') AS stem, started, seq, time "
            f"FROM {source.view('events')} JOIN {source.view('sessions')} USING (session) "
            f"WHERE agent = '{OWN_AGENT}'"
            for source in pair
        )
        query = f"""
            SELECT DISTINCT a.session, b.session
            FROM ({first}) a JOIN ({second}) b USING (stem, started, seq) WHERE a.time <> b.time
        """
        for one, other in connection.execute(query).fetchall():
            found.add(frozenset({(pair[0].number, one), (pair[1].number, other)}))
    return found


def _group_copies(
    copies: list[_Copy], deleted: set[str], diverged: set[frozenset[Place]]
) -> dict[str, list[_Copy]]:
    """Return each session's copies. Another session that has the same id gets a suffix."""
    sessions: dict[str, list[_Copy]] = {}
    alike: dict[object, list[list[_Copy]]] = defaultdict(list)
    for copy in copies:
        name, started = copy.summary.id, copy.summary.started
        stem = re.sub(_SUFFIX, "", name)
        if deleted & {hash_session(name), hash_session(name, started), hash_session(stem, started)}:
            continue
        keys: list[object] = [name, (stem, started)] if started else [name]
        for same in chain.from_iterable(alike[key] for key in keys):
            if all(
                _is_same_session(each, copy) and {each.place, copy.place} not in diverged
                for each in same
            ):
                same.append(copy)
                break
        else:
            while name in sessions:
                name += "-" + hashlib.sha256(str(started).encode()).hexdigest()[:8]
            sessions[name] = [copy]
            for key in keys:
                alike[key].append(sessions[name])
    return sessions


def _is_same_session(one: _Copy, other: _Copy) -> bool:
    first, second = one.summary, other.summary
    keys, other_keys = ({key for c in copy.events.calls for key in c.keys} for copy in (one, other))
    if one.source is other.source or first.agent != second.agent:
        return False
    if first.agent == OWN_AGENT:
        return first.started == second.started and (keys <= other_keys or other_keys <= keys)
    if first.started or second.started:
        return first.started == second.started or not keys.isdisjoint(other_keys)
    return first.folder == second.folder or None in (first.folder, second.folder)


def _rank_copy(copy: _Copy) -> tuple[int, ...]:
    """The latest is best, and then the one that left the fewest calls to other sessions."""
    s = copy.summary
    return s.ended, s.calls + s.repeated_calls, s.events, s.calls, copy.source.has_text


def _hides_an_erasure(copy: _Copy) -> bool:
    """Return whether text was erased from it, and its dataset cannot show which."""
    source = copy.source
    return not source.has_text and hash_session(copy.summary.id) in source.manifest.redacted


def _select_chosen(table: Table, source: Source, erased: list[str]) -> str:
    changes = ["c.session AS session", *(["c.tags AS tags"] if table is SESSIONS else [])]
    changes += [
        f'if(c.withheld, NULL, {redact_column(f"t.{column.name}", erased)}) AS "{column.name}"'
        for column in table.columns
        if column.kind == "content"
    ]
    return (
        f"SELECT t.* REPLACE ({', '.join(changes)}) FROM {source.view(table.name)} t "
        f"JOIN parts.chosen c ON c.source = {source.number} AND c.exported_as = t.session"
    )


def _create_table(
    connection: duckdb.DuckDBPyConnection,
    name: str,
    schema: pa.Schema,
    rows: Sequence[tuple[object, ...]],
) -> None:
    columns = [[row[index] for row in rows] for index in range(len(schema))]
    connection.register("rows", pa.table(columns, schema=schema))
    connection.execute(f"CREATE TABLE {name} AS FROM rows")
    connection.unregister("rows")
