"""The dataset's tables, column by column. The reference in the docs is generated from this."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from evs.errors import EvsError
from evs.projections.view import Category

VERSION = 6
"""Raised when a column or its meaning changes. An export then rewrites everything."""

_TYPES = {
    "text": pa.string(),
    "content": pa.string(),
    "integer": pa.int64(),
    "real": pa.float64(),
    "boolean": pa.bool_(),
    "time": pa.timestamp("us"),
    "tags": pa.map_(pa.string(), pa.string()),
    "tokens by name": pa.map_(pa.string(), pa.int64()),
    "omissions": pa.list_(
        pa.struct([("seq", pa.int64()), ("time", pa.timestamp("us")), ("unread", pa.bool_())])
    ),
}


@dataclass(frozen=True)
class Column:
    name: str
    kind: str
    """`content` is free text: secrets in it are masked, and a dataset to share has none."""
    doc: str

    @property
    def type(self) -> pa.DataType:
        return _TYPES[self.kind]


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    doc: str
    columns: tuple[Column, ...]

    @cached_property
    def schema(self) -> pa.Schema:
        fields = [pa.field(c.name, c.type, metadata={"doc": c.doc}) for c in self.columns]
        return pa.schema(fields, {"evs.table": self.name, "evs.version": str(VERSION)})


def _table(name: str, doc: str, *columns: tuple[str, str, str]) -> Table:
    return Table(name, doc, tuple(Column(*column) for column in (_SESSION, *columns)))


_SESSION = ("session", "text", "The session's id. Every table joins on it.")
_SEQ = ("seq", "integer", "The event's number in the session, from 1.")
_TIME = ("time", "time", "When it happened. Null if the log does not say.")
_FRAME = ("frame", "text", "The frame's id; `root` at the top.")
_CATEGORY = ("category", "text", "What it counts as in a prompt; see the `window_fill` view.")
_TOOL = ("tool", "text", "The tool that answered, or the first one called.")
_USAGE = (
    ("input_tokens", "integer", "Reported: prompt tokens neither read from cache nor written."),
    ("cache_read_tokens", "integer", "Reported: prompt tokens read from the cache."),
    ("cache_write_tokens", "integer", "Reported: prompt tokens written to the cache."),
    ("output_tokens", "integer", "Reported: output, with reasoning."),
)

CATEGORY_COLUMNS: dict[Category, tuple[str, str]] = {
    "system": ("system_tokens", "the system text"),
    "tools": ("tool_definition_tokens", "tool definitions"),
    "person": ("person_tokens", "the user's messages"),
    "model": ("model_tokens", "the model's replies"),
    "thinking": ("thinking_tokens", "the model's reasoning"),
    "tool_calls": ("tool_call_tokens", "replies that call tools"),
    "tool_results": ("tool_result_tokens", "tool results"),
    "harness": ("harness_tokens", "reminders and other text that the agent injected"),
    "summary": ("summary_tokens", "summaries and outlines"),
}

SESSIONS = _table(
    "sessions",
    "One row for each session. Its totals are the sums of its rows in `calls`.",
    ("agent", "text", "The agent, such as `claude-code`."),
    ("model", "text", "The model of the main thread's last call."),
    ("project", "content", "The folder that the agent worked in."),
    ("title", "content", "The agent's title, or else the start of the first request."),
    ("started", "time", "The first event. Null if the log has no times."),
    ("ended", "time", "The last event."),
    ("continues", "text", "The session that this one was forked or resumed from."),
    ("forked_at", "integer", "For a fork made by evs: the last event shared with its parent."),
    ("events", "integer", "Rows in `events`."),
    ("calls", "integer", "Model calls, with those of subagents and summarisers."),
    ("repeated_calls", "integer", "Calls that the log repeats but another session owns."),
    ("compactions", "integer", "Compactions, in any frame, without those that it repeats."),
    ("frames", "integer", "Frames, with the root."),
    *_USAGE,
    ("peak_prompt_tokens", "integer", "Reported: the largest prompt."),
    ("cost", "real", "US dollars, over the calls whose cost is known. Null if none is."),
    ("unpriced_calls", "integer", "Calls of unknown cost."),
    (
        "cost_at_least",
        "boolean",
        "`cost` leaves out calls, output or fees: it is a lower bound.",
    ),
    ("gaps", "integer", "Reasons why a context in it is not fully known; `evs audit` lists them."),
    ("tags", "tags", "The builder's own keys and values: `tags['user']`."),
    ("omissions", "omissions", "The events that may stand for calls which the log lacks."),
    ("project_key", "text", "A hash of the repository's name, in any checkout and any export."),
    ("repository", "content", "That repository's name, as in `evs stats --by project`."),
    ("checkout", "content", "The root of the checkout. For a worktree, of the main one."),
    ("origin", "content", "Its remote as `host/path`, or else its folder. Null if unknown."),
)

EVENTS = _table(
    "events",
    "One row for each event, as stored. It holds no free text.",
    _SEQ,
    _TIME,
    _FRAME,
    ("type", "text", "Such as `message.added`."),
    ("version", "integer", "The version of that type."),
    ("data", "text", "Its fields as JSON, without those at their default."),
)

FRAMES = _table(
    "frames",
    "One row for each frame. A subagent is a frame.",
    _FRAME,
    ("parent", "text", "The frame that it was pushed from. Null for the root."),
    ("depth", "integer", "0 for the root."),
    ("thread", "text", "`root`, or the parallel frame that it runs in."),
    ("scope", "text", "`outline`, `inherit` or `isolated`. Null for the root."),
    ("status", "text", "`planned`, `active`, `completed`, `failed`, `blocked` or `invalidated`."),
    ("opened_seq", "integer", "The event that planned or pushed it."),
    ("closed_seq", "integer", "The event that closed it."),
    ("opened", "time", "When it was planned or pushed."),
    ("closed", "time", "When it was closed."),
    ("calls", "integer", "Its own calls, without its children's."),
    ("peak_prompt_tokens", "integer", "The largest `prompt_tokens` among them."),
    ("title", "content", "Its goal."),
    ("criteria", "content", "Its success criteria."),
    ("summary", "content", "What it reported, or else its latest summary."),
)

MESSAGES = _table(
    "messages",
    "One row for each message, whole, whatever became of it.",
    _SEQ,
    _TIME,
    _FRAME,
    ("role", "text", "`system`, `user`, `assistant` or `tool`."),
    ("origin", "text", "Who wrote it: `person`, `model`, `tool`, `harness` or `summary`."),
    ("kind", "text", "Such as `message`, `tool_call`, `tool_result`, `reminder` or `pin`."),
    _CATEGORY,
    _TOOL,
    ("tool_calls", "integer", "How many tools it calls."),
    ("is_error", "boolean", "It is a tool result that reports a failure."),
    ("tokens", "integer", "Estimated: its size."),
    ("path", "content", "For a tool result: the first file that its call read or edited."),
    ("text", "content", "Everything readable in it."),
)

CALLS = _table(
    "calls",
    "One row for each model call. A call that several sessions repeat is here once.",
    _SEQ,
    _TIME,
    ("agent", "text", "The session's agent."),
    _FRAME,
    ("thread", "text", "`root`, or the parallel frame that it was made in."),
    ("depth", "integer", "The frame's depth."),
    ("call", "integer", "Its number in its thread, from 1. Null unless it is a turn."),
    ("purpose", "text", "`turn`, `summary`, `title` or `other`."),
    ("model", "text", "As logged."),
    ("prompt_tokens", "integer", "As reported, or else estimated from the calls around it."),
    ("reported", "boolean", "`prompt_tokens` is the provider's figure."),
    ("window_tokens", "integer", "The window: as logged, or else as listed. Null if unknown."),
    ("pressure", "real", "`prompt_tokens / window_tokens`."),
    *_USAGE,
    ("cache_write_1h_tokens", "integer", "Reported: the part of the write kept for an hour."),
    ("reasoning_tokens", "integer", "Reported: the part of the output that is reasoning."),
    ("output_partial", "boolean", "The log lacks the final output count; this is a lower bound."),
    *((name, "integer", f"Estimated: {what}.") for name, what in CATEGORY_COLUMNS.values()),
    ("unaccounted_tokens", "integer", "Reported tokens beyond those estimates: not in the log."),
    ("tokens_by_tool", "tokens by name", "Estimated: `tool_result_tokens` for each tool."),
    ("cost", "real", "US dollars. Null if the model's price or the usage is unknown."),
    ("cost_source", "text", "`override` (your prices), `logged` (the agent's) or `listed`."),
    ("idle_s", "real", "Seconds since the call before it in its thread."),
    ("miss_cause", "text", "Why the cache missed, such as `idle`. Null if it did not."),
    ("missed_tokens", "integer", "Tokens that a warm cache would have read."),
    ("miss_cost", "real", "What they cost beyond the price of reading them."),
    ("cost_at_least", "boolean", "`cost` leaves out output, a fee or a tier's surcharge."),
    ("provider", "text", "Who served the model, if the log says."),
    ("tier", "text", "The price tier, such as `fast` or `flex`. Null for the standard one."),
    ("searches", "integer", "Reported: web searches that the provider ran."),
    ("exact", "boolean", "The log holds the whole request, and has no gap that concerns it."),
    ("gap", "text", "Why its context is not fully known, such as `unknown_record` or `drop`."),
    ("saw_seq", "integer", "The last event that its request held."),
    ("key", "integer", "The same in every session that repeats the call. Null if it has none."),
    ("response_key", "integer", "Likewise, from the provider's id for the response."),
    ("copied", "boolean", "The log says that an earlier session made it."),
    ("prompt_cost", "real", "The part of `cost` that is for the prompt."),
)

SPANS = _table(
    "spans",
    "One row for each stay of a message in a frame's context. "
    "Cutting or masking a message ends one span and begins another.",
    ("seq", "integer", "The message."),
    _FRAME,
    ("entered_seq", "integer", "The event that put it there."),
    ("left_seq", "integer", "The event that took it out. Null if it is still there."),
    ("left_by", "text", "`compaction`, `mask`, `truncation`, `rewind`, `edit` or `pop`."),
    ("shortened_by", "integer", "The mask or truncation whose text was shown in its place."),
    _CATEGORY,
    _TOOL,
    ("tokens", "integer", "Estimated: its size as shown."),
    ("calls", "integer", "The turns that held it. Times `tokens`, this is what it weighed."),
)

REDUCTIONS = _table(
    "reductions",
    "One row for each reduction that `evs audit` lists. One that sessions repeat is here once.",
    _SEQ,
    _TIME,
    ("frame", "text", "The frame whose context results: a push's child, a pop's parent."),
    ("kind", "text", "`compaction`, `push`, `pop`, `mask` or `truncation`."),
    ("trigger", "text", "What set it off, such as `auto` or `manual`."),
    ("messages_before", "integer", "Messages in the context before it."),
    ("messages_after", "integer", "And after it."),
    ("tokens_before", "integer", "`prompt_before`, an estimate, or null if the log lacks it."),
    ("tokens_after", "integer", "Likewise. For a subagent's pop, what it handed back."),
    ("prompt_before", "integer", "Reported: the prompt before a compaction, if both sides are."),
    ("prompt_after", "integer", "Reported: the prompt after it. Null when `prompt_before` is."),
    ("summary", "content", "The summary of a compaction or a pop, if the log shows it."),
    ("next_call_seq", "integer", "The first turn of its thread after it."),
    ("key", "integer", "The same in every session that repeats it. Null before the first turn."),
    ("removed_by_tool", "tokens by name", "Estimated: the results of each tool that it took out."),
    ("reread_by_tool", "tokens by name", "Estimated: `reread_tokens` for each tool."),
    ("reread_tokens", "integer", "Estimated: output that it removed and that was fetched again."),
    ("reread_cost", "real", "Estimated: US dollars to send that. Costs are for compactions only."),
    ("summary_cost", "real", "The summariser's calls. Null if unknown."),
    ("summary_estimated", "boolean", "That is an estimate: the log, and so `calls`, lacks them."),
    ("rewritten_tokens", "integer", "Reported: what the next prompt missed of the cache for it."),
    ("rewrite_cost", "real", "What those tokens cost beyond the price of reading them."),
    ("cost", "real", "The sum of those three costs."),
    ("cost_at_least", "boolean", "One of them is unknown, or leaves out the summary's output."),
)

FACTS = _table(
    "facts",
    "One row for each fact that `evs audit` judged at a reduction.",
    ("reduction_seq", "integer", "The reduction."),
    ("seq", "integer", "The message that stated the fact."),
    ("kind", "text", "Such as `rule`, `request`, `file`, `error` or `command`."),
    ("verdict", "text", "`kept`, `reworded`, `lost`, `unsupported` or `unknown`."),
    ("lost_at", "integer", "The reduction that removed it. A later one may list it again."),
    ("survived", "integer", "How many summaries had carried it before."),
    ("standing", "boolean", "It is a rule, or a request that was still open."),
    ("text", "content", "Its original wording."),
    ("gap", "text", "Why the context that was judged is not fully known, as in `calls`."),
)

TABLES = {
    table.name: table
    for table in (SESSIONS, EVENTS, FRAMES, MESSAGES, CALLS, SPANS, REDUCTIONS, FACTS)
}


def select_tables(names: Iterable[str] | None) -> list[Table]:
    """These tables in their usual order, or all of them."""
    wanted = set(TABLES if names is None else names)
    if unknown := sorted(wanted - TABLES.keys()):
        raise EvsError(f"There is no table {unknown[0]!r}. Choose from {', '.join(TABLES)}.")
    return [table for name, table in TABLES.items() if name in wanted]
