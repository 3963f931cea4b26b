"""The steps that a session refuses. None of them writes anything."""

from evs.errors import EvsError


class IllegalStep(EvsError):
    """The step makes no sense where the frames stand, or one of its arguments is wrong."""


class FrameClosed(IllegalStep):
    """The frame is not active, so nothing can be added to it."""


class ResultOwed(IllegalStep):
    """A tool call waits for the summary of a frame that is still open."""


class ReadOnlySession(IllegalStep):
    """The session belongs to the agent whose log or plugin records it."""
