"""A session's model calls as a client made them: what it sent, and what it got back."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import msgspec

from evs.agents.context_diff.client_history import HIDDEN, ClientHistory
from evs.agents.proxy.client_requests import CLIENT, outline_request
from evs.eventstore import events as ev
from evs.eventstore.bodies import CallInfo, Epoch
from evs.projections.history import History
from evs.projections.render import render_call
from evs.projections.sent import HELD, PROVIDER_TRIGGER
from evs.projections.state import Call
from evs.providers.failures import Failure
from evs.providers.formats import Format, Json, check_format
from evs.providers.parser import ProviderUsage, Response
from evs.providers.verbatim import EDITS


@dataclass(eq=False)
class RecordedCall:
    history: History
    call: Call
    info: CallInfo
    reply: list[int]
    """The `seq` of each message that the client got."""
    held: list[int] | None = None
    """The client's own history, if evs sent the provider something else."""

    @property
    def format(self) -> Format:
        return check_format(self.call.event.format or "")

    @property
    def name(self) -> str:
        call = self.call
        if call.number is None:
            kind = {"summary": "summariser", "title": "title"}.get(call.event.purpose, "side")
            return f"the {kind} call at event {call.record.seq}"
        thread = call.frame.thread
        return f"call {call.number}" + ("" if thread == ev.ROOT else f" of frame {thread}")

    @property
    def size(self) -> int:
        """How many messages the request has, which is known without loading it."""
        if self.held is not None:
            return len(self.held)
        rendering = self.info.rendering
        return int(self.call.view.length - rendering.get("held", 0) + rendering.get("ignored", 0))

    @cached_property
    def request(self) -> Json:
        """The body. Where the client's history is not what was sent, the outline of that."""
        if self.held is None:
            return render_call(self.history, self.call, self.format).body
        history = self.history
        epoch = history.body(self.call.epoch, Epoch) if self.call.epoch else Epoch()
        return outline_request(self.info.params, epoch, history.originals(self.held))

    @property
    def failure(self) -> Failure | None:
        if failure := self.info.rendering.get("failure"):
            return msgspec.convert(failure, Failure)
        event = self.call.event
        return None if self.reply or event.stop or self.call.usage else Failure(0)

    def unload(self) -> None:
        """Forget the request until it is next needed. A long run's would fill the memory."""
        vars(self).pop("request", None)

    def load_response(self) -> Response:
        event, usage = self.call.event, self.call.usage
        counts = {name: getattr(usage, name) for name in ProviderUsage.__struct_fields__ if usage}
        messages = self.history.originals(self.reply)
        return Response(
            self.format, messages, event.model, event.response, ProviderUsage(**counts), event.stop
        )


def list_recorded_calls(history: History) -> list[RecordedCall]:
    """Return the calls whose requests the log holds as a client sent them."""
    calls = [call for call in history.state.calls.values() if call.event.format]
    clients: dict[str, ClientHistory] = {}
    found = []
    for call, info in zip(calls, history.bodies([c.record for c in calls], CallInfo), strict=True):
        if info.rendering.get(CLIENT) == "changed":
            client = clients.setdefault(call.frame.thread, ClientHistory(call.frame.thread))
            client.catch_up(history, call.record.seq)
            held = [each.seq for each in client.held]
            found.append(RecordedCall(history, call, info, _find_reply(history, call), held))
        elif EDITS in info.rendering and info.rendering.get(CLIENT) != "hidden":
            found.append(RecordedCall(history, call, info, _find_reply(history, call)))
    return found


def _find_reply(history: History, call: Call) -> list[int]:
    if not (call.event.response or call.event.stop or call.usage):
        return []
    added = dict(_iter_reply(history, call))
    echo = [
        seq for seq, event in added.items() if event.staged and event.origin in ("model", "summary")
    ]
    if any(added[seq].external == HELD for seq in echo):
        return echo
    shown = [seq for seq, event in added.items() if event.external != HIDDEN]
    return shown or _find_replacement(history, call)


def _iter_reply(history: History, call: Call) -> Iterator[tuple[int, ev.MessageAdded]]:
    """Yield the model's messages that were written together with a call."""
    state, said = history.state, False
    if call.view.length == 1 and call.view.last.added.role == "assistant":
        # A provider that compacts first opens its reply with the summary.
        yield call.view.last.seq, call.view.last.added
    for seq in range(call.record.seq + 1, state.head + 1):
        record = state.record(seq)
        match record.event:
            case ev.MessageAdded() as added if added.role == "assistant" or (
                added.origin == "summary" and _is_provider_compaction(history, seq + 1)
            ):
                said = True
                yield seq, added
            case ev.UsageReported() | ev.ModelCalled(format=None) if not said:
                pass
            case _ if not _is_provider_compaction(history, seq):
                return


def _is_provider_compaction(history: History, seq: int) -> bool:
    event = history.state.record(seq).event if seq <= history.state.head else None
    return type(event) is ev.ContextCompacted and event.trigger == PROVIDER_TRIGGER


def _find_replacement(history: History, call: Call) -> list[int]:
    """OpenAI's compact endpoint answers with the history that replaces the one it was given."""
    if call.event.purpose == "summary" and call.event.format == "responses":
        for record in history.state.records[call.record.seq :]:
            if type(record.event) is ev.ContextCompacted:
                return list(record.event.items)
            if type(record.event) is ev.ModelCalled:
                break
    return []
