"""The history that a client keeps for itself, as the log last knew it, and how a new one differs.

Each message that the client holds is logged with `external` set to `HELD`, and the history is
those messages in order. Any other change is logged as a staged message whose `external` gives the
new order. So the history is known again after a restart, and the log holds no digest of a text.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from evs.agents.context_diff.diff import count_common, identity
from evs.eventstore.events import Kind, MessageAdded
from evs.eventstore.messages import Message, Origin, Text, Thinking, block_text
from evs.eventstore.records import Draft, draft_message
from evs.eventstore.redaction import FILLED, FILLER
from evs.projections.history import History
from evs.projections.sent import HELD
from evs.providers.responses import is_bare_item, is_setting

HIDDEN = "client-unseen"
"""A reply that the client got in another form, or not at all."""
_REORDERED = "client-order:"


@dataclass(frozen=True, slots=True)
class ClientMessage:
    message: Message
    origin: Origin | None = None
    """Whose words a message under the user role is. The default is the user's."""
    standing: bool = False
    """It changes the tools or the options from there on, so a compaction keeps it."""


@dataclass(slots=True)
class HeldMessage:
    seq: int
    message: Message
    """As the client last showed it."""
    key: Hashable


def make_key(message: Message) -> Hashable:
    """Return what a message shares with a client's echo of it. Reasoning alone has no key."""
    if result := message.tool_result:
        return ("tool", result.call_id)
    if calls := message.tool_calls:
        return ("calls", *((call.id, call.name) for call in calls))
    blocks = [block for block in message.blocks if type(block) is not Thinking]
    if not blocks:
        return None
    text = "".join("".join(block_text(block).split()) for block in blocks)
    media = () if message.role == "assistant" else tuple(b for b in blocks if type(b) is not Text)
    return (message.role, text, _strip_extras(media))


def _strip_extras(media: Iterable[object]) -> Hashable:
    return tuple(repr(getattr(part, "data", None) or getattr(part, "url", None)) for part in media)


def is_erased(message: Message) -> bool:
    return FILLER in message.text


def differs(held: Message, echo: Message) -> bool:
    """Return whether a result or the arguments of a call have changed. Erasure is no change."""
    if held.tool_result:
        changed = held.text != echo.text
    else:
        before, after = (Message("assistant", tuple(m.tool_calls)) for m in (held, echo))
        changed = before != after and identity(before) != identity(after)
    return changed and not is_erased(held)


class ClientHistory:
    """One thread's client. Use it under the session's lock."""

    def __init__(self, thread: str) -> None:
        self.thread = thread
        self.held: list[HeldMessage] = []
        self.lent: list[HeldMessage] | None = None
        """The context that the client has since taken as its history, if it did."""
        self.unsaved: list[HeldMessage] = []
        """What was logged at model calls, and a client that stores its history may yet bring."""
        self.edited_at = 0
        """The `seq` of the last change other than at the end. A rewind past it would undo it."""
        self._hidden: list[int] = []
        self._behind: dict[int, list[int]] = {}
        self._seen = 0

    def list_messages(self, held: Iterable[HeldMessage]) -> list[int]:
        """Return their seqs, each after those of the hidden replies that it stands for."""
        return [seq for each in held for seq in (*self._behind.get(each.seq, ()), each.seq)]

    def catch_up(self, history: History, upto: int | None = None) -> None:
        """Follow the events since the last time, or only those up to a `seq`."""
        state = history.state
        order = before = [each.seq for each in self.held]
        for record in state.records[self._seen : upto]:
            added = record.event
            if type(added) is not MessageAdded or not added.external:
                continue
            if state.frames[record.frame].thread != self.thread:
                continue
            order = order.copy() if order is before else order
            if added.external == HELD:
                order.append(record.seq)
                if self._hidden:
                    self._behind[record.seq], self._hidden = self._hidden, []
            elif added.external == HIDDEN:
                self._hidden.append(record.seq)
            elif added.external.startswith(_REORDERED):
                keep, *rest = map(int, added.external.removeprefix(_REORDERED).split())
                order[keep:] = rest
                self.edited_at = record.seq if rest else self.edited_at
        self._seen = state.head if upto is None else upto
        known = {each.seq: each for each in self.held}
        new = [seq for seq in order if seq not in known]
        for seq, message in zip(new, history.originals(new), strict=True):
            known[seq] = HeldMessage(seq, message, make_key(message))
        self.held = [known[seq] for seq in order]

    def draft_order(self, appended: Sequence[int], order: Sequence[int], frame: str) -> list[Draft]:
        """Return the event that makes `order` the history, unless appending has done so."""
        implied = [*(each.seq for each in self.held), *appended]
        keep = count_common(implied, order)
        if keep == len(implied) == len(order):
            return []
        name = _REORDERED + " ".join(map(str, (keep, *order[keep:])))
        notice = Message.of("user", "[The agent changed its own history.]")
        return [draft_message(notice, frame, origin="harness", staged=True, external=name)]


def match_history(held: Sequence[HeldMessage], messages: Sequence[Message]) -> list[int | None]:
    """Return, for each message, its place among those held. The places only go up."""
    new = [make_key(message) for message in messages]
    old = [_restore_key(each, new) for each in held]
    common = count_common(old, new)
    places: list[int | None] = [*range(common), *[None] * (len(new) - common)]
    if common < min(len(old), len(new)):
        # A reminder that the client moves to the end must not displace the replies before it.
        answered = [n for n, m in enumerate(messages, 1) if m.role in ("assistant", "tool")]
        end = answered[-1] if answered and answered[-1] > common else len(new)
        matcher = SequenceMatcher(None, old[common:], new[common:end], autojunk=False)
        for source, target, size in matcher.get_matching_blocks():
            start = common + target
            places[start : start + size] = range(common + source, common + source + size)
        if (last := places[end - 1]) is not None:
            size = count_common(old[last + 1 :], new[end:])
            places[end : end + size] = range(last + 1, last + 1 + size)
    return places


def _restore_key(held: HeldMessage, keys: Sequence[Hashable]) -> Hashable:
    """The client still has what the user erased from the log, and must not bring it back."""
    match held.key:
        case (role, str(text), media) if FILLER in text:
            pieces = FILLED.split(text)
            for key in keys:
                match key:
                    case (other, str(whole), same) if (other, same) == (role, media):
                        if _has_pieces(whole, pieces):
                            held.key = key
                            break
    return held.key


def _has_pieces(whole: str, pieces: Sequence[str]) -> bool:
    start = 0
    for piece in pieces:
        if (start := whole.find(piece, start)) < 0:
            return False
        start += len(piece)
    return whole.startswith(pieces[0]) and whole.endswith(pieces[-1])


def draft_client_message(
    given: ClientMessage,
    frame: str,
    *,
    hidden: bool = False,
    staged: bool = False,
    tool: str | None = None,
) -> Draft:
    message, origin = given.message, given.origin
    if message.role == "user" and is_bare_item(message) and origin != "summary":
        origin = "harness"
    kind: Kind | None = "system_update" if given.standing or is_setting(message) else None
    if not kind and message.role == "system" and origin == "harness":
        kind = "reminder"  # which a compaction need not keep
    return draft_message(
        message,
        frame,
        origin=origin if message.role == "user" or origin == "summary" else None,
        kind=kind,
        tool=tool,
        staged=staged,
        external=HIDDEN if hidden else HELD if make_key(message) else None,
    )
