"""Popping a frame whose summary may have to be written first, outside the lock."""

from msgspec import structs

from evs.errors import StaleVersion
from evs.eventstore.bodies import Outcome
from evs.eventstore.events import Ending
from evs.eventstore.records import Record
from evs.runtime.frames.steps import Steps, check_poppable
from evs.runtime.handle import Handle
from evs.runtime.request import make_renderer

ERROR_MAX_CHARS = 1_000


def pop_frame(
    handle: Handle,
    outcome: Outcome,
    status: Ending,
    expected_version: int | None = None,
    key: str | None = None,
    preface: str = "",
) -> list[Record]:
    """Pop the current frame. Without a summary the policies write one, after `preface`."""
    writer = handle.shared.writer
    if outcome.summary.strip() or (key and writer.log.batch(writer.stream, key) is not None):
        return handle.step(lambda steps: steps.pop(outcome, status), expected_version, key)
    handle.check_writable()
    with writer.reading() as history:
        frame = handle.current(history, expected_version)
        check_poppable(handle.shared.ledger, frame)
        view, version = frame.view, frame.last_seq
    summary = handle.policies.summarise_frame(writer, frame.id, render=make_renderer(handle, frame))

    def take(steps: Steps) -> None:
        # The summariser's own calls move the version on, so the context is what is compared.
        if steps.frame is not frame or (expected_version is not None and frame.view is not view):
            raise StaleVersion(history.session, frame.id, version, steps.frame.last_seq)
        text = f"{preface}\n{summary.text}".strip()
        steps.pop(structs.replace(outcome, summary=text), status, summary.summariser)

    return handle.step(take, key=key)


def exit_frame(handle: Handle, error: BaseException | None) -> None:
    """End a `with` block: pop its frame, and first those that were left open inside it.

    Parallel children are closed only after an error. Otherwise they refuse the pop.
    """
    with handle.shared.writer.reading() as history:
        own = history.state.frames[handle.anchor]
        frames = [own] if own.status == "active" else []
        for frame in frames:
            running = handle.shared.ledger.notes(frame).running.values()
            frames += [
                child for child in running if error is not None or child.thread == own.thread
            ]
    cause = "" if error is None else f"{type(error).__name__}: {error}"[:ERROR_MAX_CHARS]
    for frame in reversed(frames):
        if frame.status == "active":
            status: Ending = "completed" if error is None else "failed"
            pop_frame(handle.at(frame.id), Outcome(), status, preface=cause)
