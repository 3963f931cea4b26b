"""The errors that evs raises on purpose. Each message names the cause and the way out."""


class EvsError(Exception):
    """The base of every error that is about the input or the store, not a bug in evs."""


class StoreError(EvsError):
    """The store cannot be opened, read or written."""


class StoreBusy(StoreError):
    """Another writer held the store for too long. Nothing was written, so it is safe to retry."""


class NewerRelease(StoreError):
    """The store or one of its events was written by a newer evs."""


class DamagedStore(StoreError):
    """Stored data is missing or does not decode."""


class NotFound(EvsError):
    """No session, frame, call or event answers to what was asked for."""


class LimitExceeded(EvsError):
    """The input is past one of the stated limits."""


class StaleVersion(EvsError):
    """The frame has changed since the writer last read it."""

    def __init__(self, session: str, frame: str, expected: int, actual: int) -> None:
        super().__init__(session, frame, expected, actual)
        self.session, self.frame, self.expected, self.actual = session, frame, expected, actual

    def __str__(self) -> str:
        return (
            f"Frame {self.frame} of session {self.session} is at version {self.actual}, "
            f"not {self.expected}. Read it again, then retry."
        )
