"""Which stream a pin goes to: the session's own if evs may write to it, or else the project's."""

from evs.eventstore.events import Pinned, PinScope
from evs.eventstore.messages import Origin
from evs.runtime.frames.steps import Steps
from evs.runtime.handle import Handle
from evs.runtime.pins import Pin, find_active_pins, find_pin, load_pins


def pin(handle: Handle, text: str, scope: PinScope, origin: Origin) -> Pin:
    if scope == "frame":
        handle.check_writable()
    elif scope == "project" or not handle.writable:
        _check_open(handle)
        session = None if scope == "project" else handle.shared.writer.stream.session
        made = handle.shared.project.pin(text, origin, session)
        _follow_project(handle)
        return made
    pins: list[Pin] = []

    def take(steps: Steps) -> None:
        pins.append(steps.pinning.add(steps.frame, Pinned(scope, origin), text))
        steps.show_pins()

    handle.step(take)
    return pins[0]


def unpin(handle: Handle, name: Pin | str) -> Pin:
    found = find_pin(in_force(handle), name)
    if found.in_project:
        _check_open(handle)
        handle.shared.project.unpin(found)
        _follow_project(handle)
        return found

    def take(steps: Steps) -> None:
        steps.pinning.remove(steps.frame, found.seq)
        steps.show_pins()

    handle.step(take)
    return found


def in_force(handle: Handle) -> list[Pin]:
    project = handle.shared.project_pins()
    with handle.reading() as (history, frame):
        own = load_pins(history, find_active_pins(history, frame))
    return [*project.pins, *(pin for pin in own if not pin.in_project)]


def _check_open(handle: Handle) -> None:
    """A closed frame must refuse the step before the project's stream is changed."""
    if handle.writable:
        with handle.reading() as (history, _):
            handle.current(history)


def _follow_project(handle: Handle) -> None:
    if handle.writable:
        handle.step(Steps.show_pins)
