"""What happens between a request and its reply: other requests are built, and messages arrive."""

import re
from itertools import takewhile

from evs.eventstore.events import ContextRewritten, MessageAdded
from evs.eventstore.records import Draft
from evs.projections.state import Frame
from evs.providers.parser import Response
from evs.runtime.handle import BuiltRequest
from evs.runtime.writer import Batch

_DATE = re.compile(r"-(\d{8}|\d{4}-\d\d-\d\d|latest)$")


def add_request(
    waiting: list[BuiltRequest], built: BuiltRequest, frame: Frame
) -> list[BuiltRequest]:
    """Return the requests that await a reply, with this one. An equal one is replaced.

    Of those for one format and model, two are kept: that is enough to know that there are several.
    """
    others, rivals = [], []
    for old in waiting:
        if (old.format, old.params.get("model")) != (built.format, built.params.get("model")):
            others.append(old)
        elif not _is_same(old, built, frame):
            rivals.append(old)
    return [*others, *rivals[-1:], built]


def _is_same(one: BuiltRequest, other: BuiltRequest, frame: Frame) -> bool:
    return (
        (one.params, one.cache) == (other.params, other.cache)
        and frame.view_at(one.saw) is frame.view_at(other.saw)
        and frame.epoch_at(one.saw) is frame.epoch_at(other.saw)
    )


def find_fitting_requests(
    waiting: list[BuiltRequest], response: Response | None
) -> list[BuiltRequest]:
    """Return the requests that a reply may answer, by its format and its model.

    No provider takes a body without a model, so one that names it counts before one that does not.
    """
    fitting = [built for built in waiting if not response or built.format == response.format]
    naming = [built for built in fitting if isinstance(built.params.get("model"), str)]
    model = _DATE.sub("", response.model) if response and response.model else None
    matching = [built for built in naming if _DATE.sub("", built.params["model"]) == model]
    if matching or (naming and model is None):
        return matching or naming
    # A model that none names may stand behind an alias, or was added to a body afterwards.
    return sorted(fitting, key=naming.__contains__)


def put_unseen_last(batch: Batch, frame: Frame, saw: int) -> None:
    """Move the messages that came after event `saw` behind the reply that opens this batch.

    The reply's request did not hold them. Tool results stay beside their calls.
    """
    view, tail = frame.view, []
    while view.length and view.last.seq > saw and view.last.added.role in ("user", "system"):
        tail.append(view.last)
        view = view.earlier
    tail.reverse()
    if view is not frame.view_at(saw):  # it was reduced meanwhile, and a summary belongs in front
        unseen = [entry.seq for entry in tail if entry.added.kind in ("message", "reminder")]
    else:
        unseen = [entry.seq for entry in tail]
    if not unseen:
        return
    new = [
        (seq, draft.event.role)
        for seq, draft in enumerate(batch.drafts, batch.state.head + 1)
        if type(draft.event) is MessageAdded
    ]
    reply = [seq for seq, _ in takewhile(lambda pair: pair[1] in ("assistant", "tool"), new)]
    stay = [entry.seq for entry in tail if entry.seq not in unseen]
    items = (*stay, *reply, *unseen, *(seq for seq, _ in new[len(reply) :]))
    if reply:
        batch.add(Draft(ContextRewritten(view.length, items, "overlap"), None, frame.id))
