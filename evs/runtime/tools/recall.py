"""Read back what has left the context, in pages that a model can take in."""

from collections.abc import Iterable, Iterator

from evs.errors import IllegalStep, NotFound
from evs.eventstore.events import MessageAdded
from evs.projections.history import History
from evs.projections.reach import Reach, reach_all
from evs.projections.search import SearchHit, SearchQuery, search
from evs.projections.state import Frame
from evs.runtime.arguments import check_int, check_text
from evs.runtime.cuts import get_visible_text
from evs.runtime.markup import nest_tags, quote_tag

PAGE_CHARS = 8_000
PAGE_HITS = 20

_READ_TOOLS = ("context_search", "recall")


def recall(
    history: History,
    frame: str | None = None,
    seq: int | None = None,
    page: int = 1,
    reach: Reach = reach_all,
) -> str:
    """Return one page of a frame's whole log, or of one message as it was before any cut."""
    if (frame is None) == (seq is None):
        raise IllegalStep("Give either `frame` or `seq`.")
    if seq is None:
        found = history.frame(check_text("frame", frame, required=True))
        if not reach(found.opened):
            raise NotFound(f"Frame {found.id} is no part of this conversation.")
        text, what = "\n".join(_render_log(history, found, reach)), f'frame="{found.id}"'
    else:
        record = history.record(check_int("seq", seq))
        if not reach(record):
            raise NotFound(f"Event {seq} is no part of this conversation.")
        event = record.event
        if not isinstance(event, MessageAdded):
            raise NotFound(f"Event {seq} is no message, but {event.TYPE}.")
        text, what = get_visible_text(history.originals([seq])[0]), f"seq={seq}"
    pages = count_pages(len(text), PAGE_CHARS, page)
    shown = quote_tag("recalled", text[(page - 1) * PAGE_CHARS :][:PAGE_CHARS], page=page, of=pages)
    return shown + (f"\nNext: recall({what}, page={page + 1})" if page < pages else "")


def search_history(history: History, query: str, page: int = 1, reach: Reach = reach_all) -> str:
    """Return one page of the messages that hold a text, the latest first."""
    found = search(history, SearchQuery(query))
    return render_hits((hit for hit in found if reach(history.record(hit.seq))), page)


def render_hits(found: Iterable[SearchHit], page: int, *, of_many_sessions: bool = False) -> str:
    """Return one page of hits, the latest first. `found` is oldest first."""
    # An MCP client puts the server's name before a tool's.
    hits = [
        hit
        for hit in found
        if not (hit.tool or "").endswith(_READ_TOOLS)
        and hit.kind not in ("outline", "system", "thinking")
    ][::-1]
    if not hits:
        where = "these sessions" if of_many_sessions else "this session"
        return f"Nothing in {where} holds that text. Try a shorter phrase."
    pages = count_pages(len(hits), PAGE_HITS, page)
    lines = [
        quote_tag(
            "hit",
            hit.excerpt,
            session=hit.session if of_many_sessions else None,
            seq=hit.seq,
            frame=hit.frame,
            by=hit.tool or hit.origin,
        )
        for hit in hits[(page - 1) * PAGE_HITS :][:PAGE_HITS]
    ]
    shown = nest_tags("hits", *lines, count=len(hits), page=page, of=pages)
    return f"{shown}\nRead one in full with recall(seq=N)."


def find_holder(frame: Frame) -> Frame:
    """Return the frame with this one's messages: itself, unless it only marks part of another."""
    while frame.parent and frame.is_mark:
        frame = frame.parent
    return frame


def count_pages(size: int, page_size: int, asked_for: int) -> int:
    pages = max(1, -(-size // page_size))
    if check_int("page", asked_for, least=1) > pages:
        raise NotFound(f"There is no page {asked_for}. The last is {pages}.")
    return pages


def _render_log(history: History, frame: Frame, reach: Reach) -> Iterator[str]:
    goal, outcome = history.goal(frame), history.outcome(frame)
    under = f", under {frame.parent.id}" if frame.parent else ""
    yield f"Frame {frame.id} ({frame.status}{under}): {goal.title}"
    fields = {"Criteria": goal.criteria, "Summary": history.summary(frame)}
    if outcome:
        fields["Results"] = outcome.results
        fields["Decisions"] = "; ".join(outcome.decisions)
        fields["Artifacts"] = ", ".join(outcome.artifacts)
    yield from (f"{name}: {text}" for name, text in fields.items() if text)
    for child in frame.children:
        if reach(child.opened):
            yield f"Child {child.id} ({child.status}): {history.goal(child).title}"
    holder = find_holder(frame)
    end = frame.closed.seq if frame.closed and holder is not frame else holder.last_seq
    own = [
        (record.seq, record.event)
        for record in history.state.records[frame.opened.seq if frame.opened else 0 : end]
        if record.frame == holder.id and isinstance(record.event, MessageAdded)
        if record.event.kind not in ("outline", "pin", "thinking") and reach(record)
    ]
    for (seq, added), message in zip(own, history.originals([s for s, _ in own]), strict=True):
        yield f"\n[seq {seq}, {added.origin}]\n{get_visible_text(message)}"
