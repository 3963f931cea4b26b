"""The JSON API. Each public function is `/api/<name>`, and its parameters are the query's."""

from collections.abc import Callable
from dataclasses import fields
from itertools import islice
from typing import Annotated, Literal

from msgspec import Meta, structs

from evs.cli.views.replay import describe_estimates, describe_fidelity
from evs.cli.views.search import name_state
from evs.cli.views.stats import CATEGORIES
from evs.cli.web import findings, makeup
from evs.cli.web import items as lines
from evs.cli.web.chart import build_chart, describe_miss
from evs.cli.web.session_cache import CachedSession, SessionCache
from evs.errors import NotFound, StoreError
from evs.eventstore.bodies import CallInfo, Epoch
from evs.eventstore.events import ROOT, EpochStarted
from evs.eventstore.records import Record, Stream
from evs.projections import search as searching
from evs.projections import why as tracing
from evs.projections.calibration import split_prompt
from evs.projections.catalog import (
    FRAME_ID_MIN_CHARS,
    find_repeats,
    list_sessions,
)
from evs.projections.context import Context, count_categories, count_epoch, mark_gaps
from evs.projections.gaps import find_open_gaps
from evs.projections.groups import compute_groups
from evs.projections.growth import measure_growth
from evs.projections.history import History
from evs.projections.projects import find_projects
from evs.projections.reductions import list_reductions
from evs.projections.state import Call, Frame
from evs.projections.stats import CallStats, usage_by_session
from evs.projections.status import build_status, load_pins_at, load_summary_at
from evs.projections.tags import find_tags
from evs.projections.tool_costs import price_tools
from evs.projections.tree import build_tree
from evs.projections.view import EMPTY
from evs.providers.formats import Json
from evs.providers.models import load_model_catalog

Count = Annotated[int, Meta(ge=0, le=1 << 32)]

PAGE_HITS = 100


def pulse(served: SessionCache, session: str | None = None) -> Json:
    """`head` changes when events arrive, and `basis` when what was shown no longer holds."""
    log = served.log
    if session is None:
        problem = served.follow(None)
        return {"basis": str(log.erasures()), "head": sum(log.heads().values()), "problem": problem}
    named = served.find(session)
    problem = served.follow(named.stream.session)
    stream = served.stream(named.stream.session)  # an import may have replaced it
    return {
        "session": stream.session,
        "frame": named.frame,
        "basis": f"{stream.id}.{log.erasures()}",
        "head": log.head(stream),
        "problem": problem,
    }


def sessions(served: SessionCache) -> Json:
    damaged: dict[str, str] = {}

    def note(stream: Stream, error: StoreError) -> None:
        damaged[stream.session] = str(error)

    usages = usage_by_session(served.log, load_model_catalog(), note)
    summaries = list_sessions(served.log, note)
    projects, listed = find_projects(summaries), []
    for summary in summaries:
        usage = usages.get(summary.id, CallStats()).to_json()
        shown = ("cost", "unpriced_calls", "cost_at_least", "peak_pressure")
        extra = {name: usage[name] for name in shown}
        listed.append(structs.asdict(summary) | extra | {"project": projects.get(summary.id)})
    return {"sessions": listed, "damaged": damaged}


def stats(served: SessionCache, by: str = "project", project: str | None = None) -> Json:
    """The groups of `evs stats --by`. `/api/sessions` names the sessions that cannot be read."""
    grouped = compute_groups(
        served.log, load_model_catalog(), by, on_damage=lambda *_: None, project_key=project
    )
    return {"by": by, "groups": grouped.groups, "cost": grouped.whole.breakdown.total.cost}


def session(served: SessionCache, session: str) -> Json:
    with served.open(session) as opened:
        history = opened.history
        repeated = find_repeats(served.log).get(history.stream.id, set())
        return findings.describe_session(history, opened.rows.values(), repeated) | {
            "tags": find_tags(history),
            "reductions": len(list_reductions(history.state)),
            "status": build_status(history, history.state.current, load_model_catalog()),
        }


def chart(served: SessionCache, session: str, thread: str = ROOT) -> Json:
    with served.open(session) as opened:
        history = opened.history
        drawn = build_chart(history, list(opened.rows.values()), _find_thread(history, thread))
        return drawn | {"growths": [_quote_growth(history, each) for each in drawn["growths"]]}


def call(served: SessionCache, session: str, call: Count | None = None, thread: str = ROOT) -> Json:
    """What went into a call of a thread or, without one, the thread's context now."""
    with served.open(session) as opened:
        history = opened.history
        made, before, frame = _find_call(history, call, thread)
        about = _describe_call(opened, made, before) if made else _describe_now(history, frame)
        about["sizes"] = [
            {"category": name, "label": CATEGORIES.get(name, name), "tokens": tokens}
            for name, tokens in sorted(about["sizes"].items(), key=lambda pair: -pair[1])
        ]
        stack = [{"id": f.id, "title": history.goal(f).title} for f in frame.stack()[1:][-4:]]
        pages = {part: _page_items(history, part, call, thread, 0) for part in ("context", "left")}
        return {"call": call, "frame": frame.id, "stack": stack, **about, **pages}


def tools(served: SessionCache, session: str, epoch: Count, thread: str = ROOT) -> Json:
    """What the tool definitions of a system text cost, by MCP server."""
    with served.open(session) as opened:
        history = opened.history
        record, top = history.record(epoch), _find_thread(history, thread)
        if not isinstance(record.event, EpochStarted):
            raise NotFound(f"Event {epoch} defines no tools.")
        turns = [opened.rows[turn.record.seq] for turn in history.state.turns.get(top.id, [])]
        costs = price_tools(history, top, turns, record, load_model_catalog())
        return {"groups": makeup.group_tools(costs)}


def items(
    served: SessionCache,
    session: str,
    part: Literal["context", "left"],
    call: Count | None = None,
    thread: str = ROOT,
    offset: Count = 0,
) -> Json:
    with served.open(session) as opened:
        return _page_items(opened.history, part, call, thread, offset)


def tree(served: SessionCache, session: str, frame: str = ROOT) -> Json:
    """A frame and all below it, parents first."""
    with served.open(session) as opened:
        history = opened.history
        changed, frames = opened.changed_files(), history.state.frames
        return {
            "frames": [
                {f.name: getattr(node, f.name) for f in fields(node) if f.name != "children"}
                | {"thread": frames[node.id].thread, "changed_files": changed.get(node.id) or []}
                | {"snapshots_missing": changed.get(node.id, []) is None}
                | {"brief": history.goal(frames[node.id]).brief}
                | {"own_session": _find_own_session(served, history, frames[node.id])}
                for node in build_tree(history, history.frame(frame))
            ]
        }


def log(
    served: SessionCache,
    session: str,
    frame: str = ROOT,
    offset: Count = 0,
    around: Count | None = None,
) -> Json:
    with served.open(session) as opened:
        history = opened.history
        name = frame if around is None else history.record(around).frame
        return lines.build_log_page(history, history.frame(name), offset, around)


def event(
    served: SessionCache, session: str, seq: Count, changed_by: Count | None = None, q: str = ""
) -> Json:
    with served.open(session) as opened:
        return lines.describe_event(opened.history, seq, changed_by, q)


def audit(served: SessionCache, session: str) -> Json:
    return findings.build_overview(served.audit(session), served.note(session))


def reduction(served: SessionCache, session: str, seq: Count) -> Json:
    report = served.audit(session)
    [detail] = findings.build_details(report, [report.reduction(seq=seq)])
    return detail | {"note": served.note(session)}


def side(
    served: SessionCache,
    session: str,
    seq: Count,
    part: Literal["before", "after"],
    offset: Count = 0,
) -> Json:
    """The messages on one side of a reduction, oldest first."""
    with served.open(session) as opened:
        history = opened.history
        found = next((r for r in list_reductions(history.state) if r.record.seq == seq), None)
        if found is None:
            raise NotFound(f"Session {session} has no reduction at event {seq}.")
        left, entered = found.after.since(found.before)
        view, changed, word = (
            (found.before, left, "left") if part == "before" else (found.after, entered, "entered")
        )
        words = {entry.seq: word for entry in changed}
        return lines.build_page(history, view.entries(), offset, lambda entry: words.get(entry.seq))


def search(
    served: SessionCache,
    q: str = "",
    session: str | None = None,
    call: Count | None = None,
    thread: str = ROOT,
    offset: Count = 0,
    limit: Count = PAGE_HITS,
) -> Json:
    """A page of hits. The store is searched only as far as the page, so it may have no `total`."""
    end = offset + limit
    if not q.strip():
        hits = []
    elif session is None:
        hits = list(islice(searching.search_sessions(served.log, q), end + 1))
    else:
        with served.open(session) as opened:
            made, _, frame = _find_call(opened.history, call, thread)
            hits = list(searching.search(opened.history, q, made or frame))
    more = len(hits) > end
    return {
        "hits": [structs.asdict(hit) | {"state": name_state(hit)} for hit in hits[offset:end]],
        "more": more,
        "total": None if more and session is None else len(hits),
    }


def why(
    served: SessionCache, session: str, q: str, call: Count | None = None, thread: str = ROOT
) -> Json:
    with served.open(session) as opened:
        made, _, frame = _find_call(opened.history, call, thread)
        within = None if made or frame.thread == ROOT else frame
        trace = tracing.trace_term(opened.history, q, frame=within, call=made)
        return structs.asdict(trace) | {"reason": None if trace.in_context else trace.reason}


ENDPOINTS: tuple[Callable[..., Json], ...] = (
    pulse, sessions, stats, session, chart, call, tools, items, tree, log, event, audit, reduction,
    side, search, why,
)  # fmt: skip


def _find_own_session(served: SessionCache, history: History, frame: Frame) -> str | None:
    """A Codex subagent that was forked is a session too, under its frame's id."""
    is_subagent = frame.parent is not None and frame.thread == frame.id
    if not is_subagent or len(frame.id) < FRAME_ID_MIN_CHARS or frame.id == history.session:
        return None
    stream = served.log.find(frame.id)
    return frame.id if stream and stream.writer not in ("project", "deleted") else None


def _find_thread(history: History, name: str) -> Frame:
    return history.state.frames[history.frame(name).thread]


def _find_call(
    history: History, number: int | None, thread: str
) -> tuple[Call | None, Call | None, Frame]:
    """A call, or None for now; the call before it; and the frame."""
    state, top = history.state, _find_thread(history, thread)
    turns = state.turns.get(top.id, [])
    if number is None:
        return None, turns[-1] if turns else None, state.tops.get(top.id, top)
    if not 0 < number <= len(turns):
        raise NotFound(f"There is no call {number}: this thread has made {len(turns)}.")
    return turns[number - 1], turns[number - 2] if number > 1 else None, turns[number - 1].frame


def _page_items(history: History, part: str, number: int | None, thread: str, offset: int) -> Json:
    """The context, or what has left it since the call before, the newest first."""
    made, before, frame = _find_call(history, number, thread)
    view, epoch = (made.view, made.epoch) if made else (frame.view, frame.epoch)
    left, entered = view.since(before.view if before else EMPTY)
    changed = left if part == "left" else entered
    words = {entry.seq: "left" if part == "left" else "entered" for entry in changed}
    entries, opening = (left, None) if part == "left" else (view.entries(), epoch)
    found = lines.build_page(
        history, entries[::-1], offset, lambda entry: words.get(entry.seq), opening
    )
    tokens, holder = sum(e.tokens for e in changed), before if part == "left" else made
    if holder and (prompt := holder.reported_tokens):  # no part is larger than its prompt
        tokens = tokens * prompt // max(prompt, holder.estimated_tokens)
    return found | {"changed": len(changed), "changed_tokens": tokens}


def _quote_growth(history: History, growth: Json) -> Json:
    return growth | {"quote": makeup.quote_cause(history, growth["seq"])}


def _describe_call(opened: CachedSession, made: Call, before: Call | None) -> Json:
    row, event = opened.rows[made.record.seq], made.event
    note = opened.history.body(made.record, CallInfo).note
    # The sentence depends on what the log holds of the request, and not on its text.
    epoch = Epoch() if made.epoch else None
    outline = Context("", made.frame.id, 0, [], epoch, exact=event.exact, check=event.check)
    outline = structs.replace(outline, note=note, guessed=event.guessed)
    outline = mark_gaps(opened.history, outline, made)
    history, growth = opened.history, None
    if before:
        measured = measure_growth(opened.rows[before.record.seq], row)
        growth = _quote_growth(history, makeup.describe_growth(measured))
    estimates = describe_estimates(row.estimated_tokens, row.prompt_tokens)
    copied = ("seq", "time", "model", "prompt_tokens", "reported", "window", "cost")
    return {name: getattr(row, name) for name in copied} | {
        "sizes": row.sizes,
        "growth": growth,
        "epoch": _find_tools(made.epoch),
        "summary": load_summary_at(history, made),
        "pins": load_pins_at(history, made),
        "cache_read_tokens": made.usage.cache_read if made.usage else None,
        "miss": describe_miss(row),
        "cost_at_least": row.cost_at_least,
        "fidelity": f"{describe_fidelity(outline)} {estimates}",
        "gaps": outline.gaps,
    }


def _describe_now(history: History, frame: Frame) -> Json:
    status = build_status(history, frame, load_model_catalog())
    turns = history.state.turns.get(frame.thread)
    exact = bool(turns and turns[-1].event.exact)
    return {
        "model": status.model,
        "prompt_tokens": status.tokens,
        "reported": False,
        "gaps": find_open_gaps(history, frame),
        "window": status.limit,
        "sizes": split_prompt(count_categories(frame), status.tokens, exact),
        "epoch": _find_tools(frame.epoch),
        "summary": status.summary,
        "pins": status.pins,
    }


def _find_tools(epoch: Record | None) -> int | None:
    """The event that holds the tool definitions, if the log has any."""
    return epoch.seq if epoch and count_epoch(epoch).get("tools") else None
