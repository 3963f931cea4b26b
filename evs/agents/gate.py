"""The audit in one call, for a script or a test, on a live session or on any agent's log."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from evs.agents.lookup import find_session
from evs.eventstore.location import Location
from evs.eventstore.log import open_log
from evs.projections.audit import Audit, audit
from evs.projections.audit.gate import find_failures
from evs.projections.history import History
from evs.providers.models import load_model_catalog
from evs.runtime.session import Session, Store

Subject = Session | str | os.PathLike[str]


def audit_session(session: Subject, *, store: Store | Location = None) -> Audit:
    """Report what each reduction of a session kept and lost.

    Args:
        session: A `Session`, a session's id in `store`, or the path of an agent's log.
        store: An open store, or a location as for `evs.open`.

    Raises:
        NotFound: There is no such session.
    """
    with _open_history(session, store) as history:
        return audit(history, load_model_catalog())


def assert_remembers(
    session: Subject,
    *require: str,
    fail_on: str | Iterable[str] = "lost-rule",
    store: Store | Location = None,
) -> Audit:
    """Audit a session as a test does, and return the audit if it passes.

    Args:
        session: As for `audit_session`.
        *require: Texts that must be in the context.
        fail_on: Conditions of `evs audit --fail-on`. Give `()` to check the texts alone.
        store: As for `audit_session`.

    Raises:
        AssertionError: A required text is missing, or a condition is met.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    with _open_history(session, store) as history:
        report = audit(history, load_model_catalog())
        conditions = [fail_on] if isinstance(fail_on, str) else fail_on
        if found := find_failures(history, report, require, conditions):
            raise AssertionError("\n".join([f"Session {report.session} fails its audit.", *found]))
    return report


@contextmanager
def _open_history(session: Subject, store: Store | Location) -> Iterator[History]:
    if isinstance(session, Session):
        log = session.store.log
        yield History(log, find_session(log, session.id))
        return
    name = os.fspath(session)
    # A log file is read into memory, so that a test leaves nothing in the user's store.
    with open_log(":memory:" if store is None and os.path.isfile(name) else store) as log:
        yield History(log, find_session(log, name))
