"""Where calls go that the store did not take: a store of their own, which `evs import` merges."""

import os
import shlex
import tempfile
import threading
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from evs._files import data_folder
from evs.agents.capture import CaptureWriters, HttpCapture, describe_fault, parse_capture
from evs.agents.readers.exchange import Exchange
from evs.agents.readers.fields import hash_values
from evs.errors import StoreError
from evs.eventstore.limits import NAME_MAX_CHARS
from evs.projections.tags import Tags


class Spool:
    """Lies in evs's data folder, or in the temporary one if that cannot be written either."""

    def __init__(self, folder: str, agent: str) -> None:
        self.outcomes: Counter[str] = Counter()
        """How each call came here and how to get it back, or why it is lost, after "was"."""
        self._folder, self._agent = folder, agent
        self._stores: dict[Path, tuple[str, CaptureWriters]] = {}
        self._mutex = threading.Lock()

    def add(
        self,
        session: str,
        capture: HttpCapture,
        keys: Iterable[str],
        cause: str,
        tags: Tags | None = None,
    ) -> str:
        """Keep an exchange, without its credentials or these `keys`, and return what to do next."""
        with self._mutex:
            try:
                if not (exchange := parse_capture(capture, keys)):
                    return ""
                try:
                    path = self._write(data_folder() / "spool", session, exchange, capture, tags)
                except (OSError, StoreError):
                    path = self._write(
                        Path(tempfile.gettempdir()), session, exchange, capture, tags
                    )
                command = f"evs import {shlex.quote(path) if os.name == 'posix' else path}"
                advice = f"Once the store works, `{command}` adds what it missed."
                self.outcomes[f"kept outside the store. {cause} {advice}"] += 1
            except Exception as error:
                advice = f"A call is lost. {describe_fault(error)}"
                self.outcomes[f"not recorded. {describe_fault(error)}"] += 1
            return advice

    def close(self) -> None:
        """Free the files. A later call opens them again."""
        with self._mutex:
            for _, writers in self._stores.values():
                writers.close()

    def _write(
        self, place: Path, session: str, exchange: Exchange, capture: HttpCapture, tags: Tags | None
    ) -> str:
        if place not in self._stores:
            place.parent.mkdir(0o700, parents=True, exist_ok=True)
            place.mkdir(0o700, exist_ok=True)
            descriptor, path = tempfile.mkstemp(".db", "evs-", place)
            os.close(descriptor)
            made = CaptureWriters(path, self._folder, self._agent, many_users=True)
            self._stores[place] = path, made
        path, writers = self._stores[place]
        # A merge adds nothing to a session that is recorded live, so the id must be another.
        suffix = f"-spool-{hash_values(path, session)[:6]}"
        name = session[: NAME_MAX_CHARS - len(suffix)] + suffix
        writers.get(name).write(exchange, capture.began, tags)
        return path
