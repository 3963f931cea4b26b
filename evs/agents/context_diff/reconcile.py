"""Bringing a session in step with what its client has undone, edited or begun anew."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count

from evs.agents.context_diff import client_edits
from evs.agents.context_diff.client_history import (
    ClientHistory,
    ClientMessage,
    HeldMessage,
    differs,
    draft_client_message,
    is_erased,
    make_key,
    match_history,
)
from evs.agents.context_diff.diff import PLACEHOLDER_MAX_CHARS, Shortening, draft_shortenings
from evs.eventstore.tokens import estimate_message
from evs.projections.state import Frame, State
from evs.runtime.writer import Batch


class Reconciler:
    def __init__(self, client: ClientHistory, follow_arguments: bool) -> None:
        self._client, self._follow_arguments = client, follow_arguments

    def reconcile(
        self, batch: Batch, frame: Frame, given: list[ClientMessage]
    ) -> list[ClientMessage]:
        """Follow the changes to what was known, and return the messages that come after it."""
        client = self._client
        client.catch_up(batch.history)
        groups = list(_group_by_key(given))
        lasts = [group[-1].message for group in groups]
        held, places = client.held, match_history(client.held, lasts)
        borrowed = False
        if client.lent is not None:
            among_lent = match_history(client.lent, lasts)
            if borrowed := _count_matched(client.lent, among_lent) >= _count_matched(held, places):
                held, places = client.lent, among_lent
        known = _count_known(places)
        cut = 0 < known < len(held) and places[:known] == list(range(known)) and not borrowed
        first_gone = client.list_messages(held[known:])[0] if cut else 0
        undoes = first_gone > client.edited_at
        undoes = undoes and client_edits.can_undo(batch.state, frame, first_gone)
        # Words such as "yes" recur, so they count as known only where the model answered them.
        while known and not undoes and places[known - 1] != len(held) - 1:
            if lasts[known - 1].role in ("assistant", "tool"):
                break
            known = _count_known(places[: known - 1])
        summarised = any(each.origin == "summary" for each in given)
        if not known and held and summarised:
            known = 1 + max(i for i, group in enumerate(groups) if group[-1].origin == "summary")
        if not (borrowed or undoes or summarised) and _leaves_trace(
            batch.state, frame, client, places[:known]
        ):
            known = 0
        order: list[int] = []
        staged: list[int] = []
        if borrowed:  # the session is the history, so what the client left out is not gone
            taken = [held[place] for place in places[:known] if place is not None]
            numbers = count()
            places = [None if place is None else next(numbers) for place in places[:known]]
            order, staged = self._edit(batch, frame, taken, groups[:known], places)
        elif undoes:
            client_edits.undo(batch, batch.state.frames[frame.thread], first_gone)
            order = [each.seq for each in held[:known]]
        elif not known and held:
            client_edits.restart(batch, frame)
        else:
            order, staged = self._edit(batch, frame, held, groups[:known], places[:known])
        batch.extend(client.draft_order(staged, order, frame.thread))
        return [each for group in groups[known:] for each in group]

    def _edit(
        self,
        batch: Batch,
        frame: Frame,
        held: list[HeldMessage],
        groups: list[list[ClientMessage]],
        places: list[int | None],
    ) -> tuple[list[int], list[int]]:
        """Return the client's history as it is now, and which of its messages were added."""
        edits, changed = [client_edits.Edit()], []
        order, staged = [], []
        start, summary = 0, None
        for group, place in zip(groups, places, strict=True):
            if place is None:
                edits[-1].new += [
                    batch.add(draft_client_message(each, frame.id, staged=True)) for each in group
                ]
                order.append(seq := edits[-1].new[-1])
                staged.append(seq)
                summary = seq if group[-1].origin == "summary" else summary
                continue
            if place > start or edits[-1].new:
                edits[-1].gone = self._client.list_messages(held[start:place])
                edits[-1].before = self._client.list_messages([held[place]])[0]
                edits.append(client_edits.Edit())
            start = place + 1
            order.append(held[place].seq)
            echo = group[-1].message
            followed = echo.tool_result or (echo.tool_calls and self._follow_arguments)
            if followed and differs(held[place].message, echo):
                held[place].message = echo
                changed.append(held[place])
                self._client.edited_at = batch.next_seq
        edits[-1].gone = self._client.list_messages(held[start:])
        _show_changes(batch, frame, changed)
        if edits := [edit for edit in edits if edit.gone or edit.new]:
            client_edits.apply_edits(batch, frame, edits, summary)
        return order, staged


def _leaves_trace(
    state: State, frame: Frame, client: ClientHistory, places: Sequence[int | None]
) -> bool:
    """Return whether a summary would go on telling of messages that this history never had.

    It may be another user's, with some words in common. A tool call, which has an id, proves what
    precedes it, and so do two replies in a history that has only lost messages.
    """
    held, matched = client.held, {place for place in places if place is not None}
    if None not in places and len(held) - 1 in matched and _count_matched(held, places) > 1:
        return False
    proven = max((place for place in matched if held[place].message.role == "tool"), default=-1)
    gone = (each for place, each in enumerate(held) if place > proven and place not in matched)
    stack = client_edits.get_stack(frame)
    unshown = set(client.list_messages(gone)) - {e.seq for f in stack for e in f.view.entries()}
    lost = (state.entry(seq).added for seq in unshown)
    return any(added.origin != "harness" and not added.staged for added in lost)


def _count_known(places: Sequence[int | None]) -> int:
    return max((index + 1 for index, place in enumerate(places) if place is not None), default=0)


def _count_matched(held: Sequence[HeldMessage], places: Sequence[int | None]) -> int:
    """Count the matches but for the user's words, which can recur by chance."""
    roles = [held[place].message.role for place in places if place is not None]
    return len(roles) - roles.count("user")


def _group_by_key(messages: Iterable[ClientMessage]) -> Iterator[list[ClientMessage]]:
    """Yield each message together with the reasoning before it, which clients keep or drop."""
    group = []
    for each in messages:
        group.append(each)
        if each.message.role == "tool" or make_key(each.message) is not None:
            yield group
            group = []


def _show_changes(batch: Batch, current: Frame, changed: Sequence[HeldMessage]) -> None:
    """Show the client's new form of a message, unless evs has made the message smaller still."""
    for frame in client_edits.get_stack(current) if changed else ():
        entries = {entry.seq: entry for entry in frame.view.entries()}
        changes = []
        for held in changed:
            entry, echo = entries.get(held.seq), held.message
            if entry is None or (entry.changed_by and entry.tokens <= estimate_message(echo)):
                continue
            [shown] = batch.history.messages([entry])
            if is_erased(shown) or not differs(shown, echo):
                continue
            masked = echo.role == "tool" and len(echo.text) < min(
                PLACEHOLDER_MAX_CHARS, len(shown.text)
            )
            changes.append(Shortening(held.seq, echo, masked, client_edits.TRIGGER))
        batch.extend(draft_shortenings(changes, client_edits.TRIGGER, frame.id))
