"""The standard streams: the same bytes on every system, and no failure on a closed pipe."""

import errno
import io
import os
import sys
from typing import Any, TextIO

# Windows reports a closed pipe as an invalid argument.
_CLOSED_PIPE = (errno.EPIPE, errno.EINVAL)
_STDERR = 2


class _Pipe(io.FileIO):
    """Discards what comes after the reader has gone, so a command still ends with its status."""

    is_unread = False

    def write(self, data: Any, /) -> int:
        try:
            return len(data) if self.is_unread else super().write(data)
        except OSError as error:
            self.is_unread = True  # a full disk is reported once, and not again at exit
            # Standard error has nowhere to report its own failure.
            if error.errno not in _CLOSED_PIPE and self.fileno() != _STDERR:
                raise
            return len(data)


def prepare_streams() -> None:
    """Give a pipe or a file UTF-8 and line feeds, and a terminal what its encoding can show."""
    sys.stdin = sys.stdin or open(os.devnull, encoding="utf-8")  # noqa: SIM115
    sys.stdout, sys.stderr = _prepare(sys.stdout), _prepare(sys.stderr)


def is_output_unread() -> bool:
    """Return whether the reader has gone, which ends a command that has no end of its own."""
    raw = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    return isinstance(raw, _Pipe) and raw.is_unread


def _prepare(stream: TextIO | None) -> TextIO:
    if stream is None:  # closed by the caller, or a Windows program without a console
        return open(os.devnull, "w", encoding="utf-8", errors="replace")
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    stream.reconfigure(errors="replace")
    if stream.isatty() or stream not in (sys.__stdout__, sys.__stderr__):
        return stream
    encoding = stream.encoding if os.environ.get("PYTHONIOENCODING") else "utf-8"
    pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(pipe, encoding, "replace", "\n", stream.line_buffering)
