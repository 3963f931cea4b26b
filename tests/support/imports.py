"""Importing a log and looking at what it replays to."""

import json

from evs.agents.importer.batch import import_paths
from evs.eventstore.log import Log
from evs.projections.context import context_at, context_of_call
from evs.projections.history import History


def write_lines(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def imported(log, path):
    """The history of a log that must import with nothing broken and nothing unknown."""
    (result,) = import_paths(log, [path])
    assert (result.error, result.problems, result.unknown) == (None, [], {})
    return History(log, log.find(result.session))


def items(history, call=None, frame=None):
    frame = frame and history.frame(frame)
    if call is None:
        return context_at(history, frame=frame).items
    return context_of_call(history, history.call(call, frame)).items


def texts(history, call=None, frame=None):
    return [item.text for item in items(history, call, frame)]


def reductions(history, kind):
    return [r.record.event for r in history.state.reductions if r.kind == kind]


def outcome(history):
    """Every call's context and usage, and every frame's context now, apart from event numbers."""
    state = history.state

    def shown(view):
        entries = view.entries()
        return list(zip((e.added.origin for e in entries), history.messages(entries), strict=True))

    calls = {
        (call.frame.id, call.event.key): (
            call.number,
            call.event.purpose,
            shown(call.view),
            call.usage and (call.usage.prompt, call.usage.output),
        )
        for call in state.calls.values()
    }
    return calls, {name: (frame.status, shown(frame.view)) for name, frame in state.frames.items()}


def import_in_pieces(path, cuts, store):
    """Let a file grow through these sizes. Returns each import's status, and the outcome."""
    data, statuses = path.read_bytes(), []
    with Log(store) as log:
        for cut in (*sorted(cuts), len(data)):
            path.write_bytes(data[:cut])
            (result,) = import_paths(log, [path])
            assert result.problems == []
            statuses.append(result.status)
        return statuses, outcome(History(log, log.find(result.session)))
