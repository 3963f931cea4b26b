"""The errors that evs raises on purpose. Each message names the cause and the fix."""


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


class UndecodableText(EvsError):
    """Bytes are in none of the text encodings that evs reads."""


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


class InstallRefused(EvsError):
    """The agent's files are not as expected, and were left alone."""


class LaunchRefused(EvsError):
    """A command cannot be pointed at the proxy, and was not started."""


class NoSuchSession(NotFound):
    """A name means nothing in the store or on the disk."""


class UnreadableLog(EvsError):
    """A file is not a log that evs can read. The importer puts the file's name in front."""


class UnknownLogFormat(UnreadableLog):
    """No reader recognises the file."""


class NotAClient(EvsError, TypeError):
    """The object is no client of the `anthropic` or `openai` SDK."""


class MalformedMessage(EvsError, ValueError):
    """A message, a response or a tool definition is in no provider's form."""


class UnknownFormat(EvsError):
    """The name is not one of the wire formats."""


class NoValidRequest(EvsError):
    """No request that the provider accepts can be built from this context."""


class IllegalStep(EvsError):
    """The step makes no sense where the frames stand, or one of its arguments is wrong."""


class FrameClosed(IllegalStep):
    """The frame is not active, so nothing can be added to it."""


class ResultOwed(IllegalStep):
    """A tool call waits for the summary of a frame that is still open."""


class ReadOnlySession(IllegalStep):
    """The session belongs to the agent whose log or plugin records it."""


class HandoffError(EvsError):
    """Hand-off files are missing or broken, or saving would lose an edit."""


class BudgetTooSmall(EvsError):
    """No request within the budget can be made."""


class BadPolicy(EvsError):
    """A policy's settings are wrong."""


class Unanswered(EvsError):
    """A model gave no usable answer. `reason` is failed, timed_out, empty or cut_off."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class WorkspaceError(EvsError):
    """A snapshot cannot be taken, found or restored."""


class FileChanged(WorkspaceError):
    """A file is no longer what the writer expected, so nothing was written to it."""
