"""One managed conversation: from the client's request to the provider's, and its reply back."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec import structs

from evs.agents.context_diff.client_history import ClientMessage, differs, is_erased, make_key
from evs.agents.context_diff.diff import draft_rewrite
from evs.agents.context_diff.managed import ManagedSession, SentCall
from evs.agents.proxy.client_requests import CLIENT, list_client_messages
from evs.agents.proxy.rewriting import add_frame_tools, replace_messages
from evs.agents.proxy.signatures import Signatures
from evs.agents.readers.exchange import ModelExchange
from evs.agents.readers.fields import response_key, title_from
from evs.agents.readers.request_threads import find_prompt
from evs.errors import BudgetTooSmall
from evs.eventstore.bodies import CallInfo, Remark, SessionInfo
from evs.eventstore.events import ROOT, GapFound, SessionDescribed
from evs.eventstore.messages import Message, Text, Thinking
from evs.eventstore.records import Draft, draft_truncation
from evs.projections.context import context_at
from evs.projections.render import PATCH, Request, render, render_call
from evs.projections.sent import HELD
from evs.projections.state import NEW_CONVERSATION
from evs.providers import server_state, verbatim
from evs.providers.formats import UNFINISHED_STOPS, Json, omit_keys
from evs.providers.parser import Response
from evs.providers.requests import ParsedRequest, parse_request
from evs.runtime.frames.steps import Steps
from evs.runtime.handle import Handle
from evs.runtime.request import OUTPUT_LIMITS, EpochOptions
from evs.runtime.tools.dispatch import dispatch
from evs.runtime.tools.registry import FRAME_TOOLS, FramePop

STANDING_KEY_CHARS = 200

_NO_FRAME = "Error: No frame is open, so there is nothing to pop. Give your answer instead."
_PROVIDER_EDIT = "The provider cleared or edited parts of a request that evs had built."


@dataclass(frozen=True)
class Hop:
    """One request to the provider."""

    body: Json
    call: SentCall
    changed: bool
    """It is not the client's request."""
    over: bool
    """The budget was out of reach."""


class ManagedConversation:
    """Blocks on the store, and serves one request at a time."""

    def __init__(
        self, handle: Handle, budget: int | None, frames: bool, signatures: Signatures
    ) -> None:
        self.changed = False
        """The provider has got something other than the client's history."""
        self.shortfall = ""
        """Why the budget could not be kept, if it could not."""
        self.counts: Counter[str] = Counter()
        self._session = ManagedSession(handle, follow_arguments=False)
        self._handle, self._budget, self._frames = self._session.handle, budget, frames
        self._signatures = signatures
        self._messages: list[Message] = []
        self._own_tools: set[str] = set()
        self._standing: set[str] = set()
        self._said: list[Message] = []
        """What the model has said since the client's request, beside calls that evs answered."""
        self._resume()

    def follow(self, sent: ParsedRequest, summary: str) -> None:
        """Log what is new in the client's request."""
        given = list(map(self._mark_standing, list_client_messages(sent, summary)))
        taken = {tool.name for tool in sent.epoch.tools}
        self._own_tools = set(FRAME_TOOLS).difference(taken) if self._frames else set()
        self._messages, self._said = [each.message for each in given], []
        self._session.redact(sent.epoch)  # a new message may repeat what was erased from that
        if not self._handle.shared.writer.history.state.turns[ROOT]:
            self._name_session()
        self._session.follow(given)
        self._drop_reasoning_as_client()

    def build_hop(self, sent: ParsedRequest) -> Hop:
        """Run the policies, and return the next request for the one that was last followed."""
        fmt = sent.format
        own = add_frame_tools(sent.body, fmt, self._own_tools)
        epoch = parse_request(own | {verbatim.MESSAGES_FIELD[fmt]: []}, fmt).epoch
        epoch = structs.replace(epoch, system=sent.epoch.system)
        params = verbatim.extract_parameters(own, fmt)
        self._handle.step(_show_standing)
        built, over = self._run_policies(
            sent, EpochOptions(epoch.system, epoch.tools, False), params
        )
        while True:
            context = built.context
            assert context is not None
            messages = [item.message for item in context.items if item.message]
            same = _is_same_history(messages, self._messages)
            body = own if same else replace_messages(own, built.body, sent)
            broken = fmt == "anthropic" and self._signatures.find_broken(body, sent.body)
            if not (broken and self._drop_reasoning(lambda b, _: b.signature in broken)):  # noqa: B023
                break
            with self._handle.reading() as (history, frame):
                context = context_at(history, frame=frame)
                built = render(context, fmt, history=history, params=params, cache=None)
        if same:
            info = verbatim.describe_call(body, fmt, context.epoch or epoch, messages)
        else:
            patch = verbatim.list_edits(params | built.body, body)
            info = CallInfo(params, {"cache": None, PATCH: patch})
        changed = body is not sent.body
        self.changed |= changed
        self.counts["thinking"] += any(r.kind == "reasoning_dropped" for r in built.repairs) > same
        return Hop(body, SentCall(fmt, context.frame, context.seq, info), changed, over)

    def record(self, hop: Hop, exchange: ModelExchange) -> list[Message] | None:
        """Log a hop's outcome, and return what the client is to get. None if evs answered it."""
        response = exchange.wire.response
        self.counts["calls"] += 1
        if exchange.note or response is None:
            call = _mark(hop.call, "changed" if hop.changed else "same")
            self._session.record_failure(call, exchange.note, exchange.failure, response)
            return []
        if self._budget and not hop.over and (passes := server_state.list_passes(response)):
            usage = passes[0][2]
            prompt = usage.input + usage.cache_read + usage.cache_write
            self.counts["misjudged"] += prompt > self._budget and not usage.summed
        if hop.changed and response.format == "anthropic":
            self._signatures.add(hop.body, response.messages)
        calls = [call for message in response.messages for call in message.tool_calls]
        own = [call for call in calls if call.name in self._own_tools]
        hidden = bool(own) and own == calls and response.stop_reason not in UNFINISHED_STOPS
        echo = self._build_echo(response, hidden) if own or self._said else None
        key = response.id and response_key(response.id, response.usage, self._messages[-1:])
        mark = "hidden" if hidden else "changed" if hop.changed else "same"
        self._session.record_reply(_mark(hop.call, mark), response, echo=echo, key=key or None)
        if server_state.parse_clearing(hop.body, exchange.wire.body).inexact:
            gap = Draft(GapFound("change"), Remark(_PROVIDER_EDIT), hop.call.frame)
            self._handle.shared.writer.append([gap])
        if own and own[0].name == FramePop.NAME and hop.call.frame == self._handle.anchor != ROOT:
            # A conversation beside the main one has a parent frame, which it must not return to.
            self._handle.step(lambda steps: steps.answer(own[0], _NO_FRAME, error=True))
        if hidden:
            self.counts["hidden"] += 1
            dispatch(self._handle, {})
            return None
        return response.messages if echo is None else echo

    def _mark_standing(self, given: ClientMessage) -> ClientMessage:
        """After its own compaction, an agent repeats what it opened with further down."""
        if given.origin != "harness":
            return given
        start = given.message.text[:STANDING_KEY_CHARS]
        if given.standing:
            self._standing.add(start)
        return ClientMessage(given.message, given.origin, start in self._standing)

    def _name_session(self) -> None:
        if prompt := find_prompt(self._messages):
            info = SessionInfo(title=title_from(prompt))
            self._handle.shared.writer.append([Draft(SessionDescribed(), info)])

    def _run_policies(
        self, sent: ParsedRequest, opening: EpochOptions, params: Json
    ) -> tuple[Request, bool]:
        """Return the request, and whether it is over the budget."""
        # Agents send the model's ceiling as the output limit, so none of it is set aside.
        given = omit_keys(params, *OUTPUT_LIMITS)
        try:
            return self._session.build_request(sent.format, opening, self._budget, given)[0], False
        except BudgetTooSmall as error:
            self.counts["over"] += 1
            self.shortfall = self.shortfall or str(error).partition(" Raise the budget")[0]
            return self._session.build_request(sent.format, opening, None, given)[0], True

    def _build_echo(self, response: Response, hidden: bool) -> list[Message]:
        """Return the hops as one reply without evs's calls. Only the last keeps its reasoning."""
        said = []
        for message in response.messages:
            blocks = tuple(
                block
                for block in message.blocks
                if getattr(block, "name", None) not in self._own_tools
                if not hidden or (type(block) is Text and block.text.strip())
            )
            said += [structs.replace(message, blocks=blocks)] if blocks else []
        if hidden:
            self._said += said
            return []
        if response.format == "responses":
            return self._said + said
        blocks = tuple(block for message in self._said + said for block in message.blocks)
        blocks = tuple(
            sorted(blocks, key=lambda b: (not server_state.get_summary(b), type(b) is not Thinking))
        )
        extra = said[0].extra if said else None
        return [Message("assistant", blocks, response.format, extra)] if blocks else []

    def _drop_reasoning_as_client(self) -> None:
        """Some providers refuse the reasoning that they gave, and their clients know it."""
        blocks = (block for message in self._messages for block in message.blocks)
        kept = {(block.text, block.signature) for block in blocks if type(block) is Thinking}
        texts = {text for text, _ in kept if text}
        self._drop_reasoning(
            lambda b, echoed: echoed and (b.text, b.signature) not in kept and b.text not in texts
        )

    def _drop_reasoning(self, is_dropped: Callable[[Thinking, bool], bool]) -> bool:
        """Take reasoning out of the context. The test is told whether the client has the reply."""

        def take(steps: Steps) -> None:
            frame, entries = steps.frame.id, steps.frame.view.entries()
            replies = [entry for entry in entries if entry.added.role == "assistant"]
            gone, echoed = set(), False
            for entry, message in zip(
                replies[::-1], steps.history.messages(replies)[::-1], strict=True
            ):
                if entry.added.kind != "thinking":  # which goes with the item after it
                    echoed = entry.added.external == HELD
                blocks = tuple(
                    b for b in message.blocks if not (type(b) is Thinking and is_dropped(b, echoed))
                )
                if not blocks and message.blocks:
                    gone.add(entry.seq)
                elif blocks != message.blocks:
                    shown = structs.replace(message, blocks=blocks)
                    steps.batch.add(draft_truncation(entry.seq, shown, frame, trigger="reasoning"))
            seqs = [entry.seq for entry in entries]
            if draft := draft_rewrite(seqs, [s for s in seqs if s not in gone], "reasoning", frame):
                steps.batch.add(draft)

        return bool(self._handle.step(take))

    def _resume(self) -> None:
        """Carry on from the session's last call, if it has one."""
        with self._handle.reading() as (history, frame):
            last = next(reversed(history.state.turns.get(frame.thread, [])), None)
            mark = last and history.body(last.record, CallInfo).rendering.get(CLIENT)
            if last and mark not in (None, "same") and last.event.format == "anthropic":
                since = last.frame.view.entries(last.view.length)
                body = render_call(history, last, "anthropic").body
                self._signatures.add(body, history.messages(since))
        if last and not mark:
            self._start_afresh()

    def _start_afresh(self) -> None:
        """Leave out what was only recorded, since the client is about to bring it again."""
        self._session.follow([])

        def take(steps: Steps) -> None:
            seqs = [entry.seq for entry in steps.frame.view.entries()]
            if draft := draft_rewrite(seqs, [], NEW_CONVERSATION, steps.frame.id):
                steps.batch.add(draft)
            steps.show_pins(frozenset())

        self._handle.step(take)


def _mark(call: SentCall, mark: str) -> SentCall:
    info = structs.replace(call.info, rendering=call.info.rendering | {CLIENT: mark})
    return SentCall(call.format, call.frame, call.saw, info)


def _is_same_history(context: Sequence[Message], client: Sequence[Message]) -> bool:
    """Return whether a context says what the client's history says, however that is spelt."""
    return len(context) == len(client) and all(
        ours == theirs
        or (
            make_key(ours) == make_key(theirs)
            and not (is_erased(ours) or (ours.tool_result and differs(ours, theirs)))
            and _count_thinking(ours) == _count_thinking(theirs)
        )
        for ours, theirs in zip(context, client, strict=True)
    )


def _count_thinking(message: Message) -> int:
    return sum(type(block) is Thinking for block in message.blocks)


def _show_standing(steps: Steps) -> None:
    """Give a new frame what the agent opened with, which is as good as its system text."""
    frame = steps.frame
    if frame.id == frame.thread or frame.scope == "inherit":
        return
    entries = frame.view.entries()
    if any(entry.added.role == "assistant" for entry in entries):
        return
    base = steps.history.frame(frame.thread).view.entries()
    standing = [e.seq for e in base if e.added.kind == "system_update" and e.added.external]
    seqs = [entry.seq for entry in entries]
    if draft := draft_rewrite(seqs, list(dict.fromkeys(standing + seqs)), "standing", frame.id):
        steps.batch.add(draft)
