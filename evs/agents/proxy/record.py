"""The mode that relays each request as it is, and records the model calls afterwards."""

import os
import pickle
import re
import secrets
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from queue import SimpleQueue

from evs.agents.capture import (
    OTHER_API,
    HttpCapture,
    calls_other_api,
    find_environ_keys,
    find_keys,
)
from evs.agents.proxy.server import ProxyCall, Report
from evs.agents.proxy.writer import AGENT, Receipt
from evs.agents.readers.exchange import is_recorded
from evs.agents.readers.request_threads import CONVERSATION
from evs.agents.spool import Spool
from evs.errors import LaunchRefused, StoreError
from evs.eventstore.limits import NAME_MAX_CHARS
from evs.eventstore.location import Location
from evs.eventstore.log import Log, is_name, now
from evs.projections.history import History

BACKLOG_MAX_BYTES = 256 << 20
"""While the store is locked, the oldest calls beyond this go to the spool."""
NOTHING_RECORDED = (
    "No model call reached evs, so nothing was recorded. If the command made one, "
    "it takes its base URL from somewhere that evs does not set."
)

_LAST_EVENT = re.compile(
    rb'(?m)^data: ?(\[DONE\]|\{ ?"type": ?"(message_stop|response\.completed)".*\})\r?\n\r?\n\Z'
)


def name_run() -> str:
    """Return a new id for a run's session."""
    return f"run-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def check_name(store: Location, session: str) -> None:
    """Refuse an id that a run cannot be recorded under. A broken store is reported at the end.

    Raises:
        LaunchRefused: It is no id, or that of a session which `evs run` did not record.
    """
    if not is_name(session):
        raise LaunchRefused(f"Name the session in 1 to {NAME_MAX_CHARS} printable characters.")
    with suppress(StoreError, OSError), Log(store) as log:
        stream = log.find(session)
        if stream and (stream.writer != "plugin" or History(log, stream, 1).agent != AGENT):
            raise LaunchRefused(f"Something else wrote session {session}. Choose another name.")


class RecordMode:
    """Records in a process of its own, which can neither slow the relay nor bring it down."""

    def __init__(self, store: Location, session: str) -> None:
        self.session, self._began = session, now()
        self._keys, self._spool = find_environ_keys(), Spool(os.getcwd(), AGENT)
        self._setup = (store, session, os.getcwd(), self._keys)
        self._open: list[HttpCapture] = []
        self._queue: SimpleQueue[HttpCapture | None] = SimpleQueue()
        self._queued_bytes = self._written_bytes = 0
        """Each is changed by one thread."""
        self._foreign = 0
        self._receipts: Counter[Receipt] = Counter()
        self._closing = False
        self._process: subprocess.Popen[bytes] | None = None
        self._thread = threading.Thread(target=self._work, name="evs-recorder", daemon=True)
        self._thread.start()

    async def answer(self, call: ProxyCall) -> None:
        capture = call.capture
        if not is_recorded(capture.method, capture.path):
            self._foreign += calls_other_api(capture.method, capture.path)
            await call.relay()
            return
        await call.read()
        # A client goes on at a stream's last event, which can come well before the stream closes.
        for earlier in list(self._open):
            if earlier.chunks and _LAST_EVENT.search(earlier.chunks[-1]):
                self._submit(earlier)
        self._open.append(capture)
        try:
            await call.relay()
        finally:
            self._submit(capture)

    def close(self) -> Report:
        self._closing = True
        self._queue.put(None)
        self._thread.join()
        return self._report()

    def _submit(self, capture: HttpCapture) -> None:
        if not any(each is capture for each in self._open):
            return
        self._open = [each for each in self._open if each is not capture]
        self._queued_bytes += capture.kept_bytes
        chunks = [b"".join(capture.chunks)]
        self._queue.put(replace(capture, chunks=chunks, ended=capture.ended or now()))

    def _work(self) -> None:
        with suppress(OSError):
            self._start()
        receipt = Receipt()
        while capture := self._queue.get():
            self._keys |= find_keys(capture)
            while not (receipt.busy and self._must_go_on()):
                if not (receipt := self._write(capture)).busy:
                    break
            if receipt.problem:
                self._spool.add(self.session, capture, self._keys, receipt.problem)
            self._receipts[receipt] += 1
            self._written_bytes += capture.kept_bytes
        self._stop()
        self._spool.close()

    def _must_go_on(self) -> bool:
        return self._closing or self._queued_bytes - self._written_bytes > BACKLOG_MAX_BYTES

    def _start(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "evs.agents.proxy.writer"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl+C is for the agent
            )
            assert self._process.stdin
            pickle.dump(self._setup, self._process.stdin)
            self._process.stdin.flush()
        return self._process

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.communicate()

    def _write(self, capture: HttpCapture) -> Receipt:
        try:
            process = self._start()
            assert process.stdin and process.stdout
            pickle.dump(capture, process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            return Receipt(*pickle.load(process.stdout))
        except (OSError, EOFError, pickle.UnpicklingError):
            self._stop()
            return Receipt(problem="The recording process ended.")

    def _report(self) -> Report:
        receipts = list(self._receipts.elements())
        warnings = [f"{count_calls(n)} {what}" for what, n in self._spool.outcomes.items()]
        if self._foreign:
            warnings.append(f"{count_calls(self._foreign)} not recorded. {OTHER_API}")
        if unread := sum(receipt.unread for receipt in receipts):
            warnings.append(
                f"{count_calls(unread)} recorded without the reply, which evs cannot read."
            )
        if masked := sum(receipt.masked for receipt in receipts):
            warnings.append(f"{count_calls(masked)} recorded without a key that the messages held.")
        if calls := sum(receipt.called for receipt in receipts):
            lines = [f"{count_calls(calls)} recorded in session {self.session}."]
            frames = self._list_conversations()
            if len(frames) > 1:
                lines.append(
                    f"{len(frames):,} other conversations are beside the main thread. "
                    f"`evs tree {self.session}` lists them."
                )
            elif frames:
                lines.append(
                    "Another conversation is beside the main thread. "
                    f"Read it with --frame {frames[0]}."
                )
            return Report("\n".join(lines), warnings)
        return Report("", warnings or [NOTHING_RECORDED])

    def _list_conversations(self) -> list[str]:
        """Return the frames, beside the main thread, in which the user talked during this run."""
        with suppress(StoreError, OSError), Log(self._setup[0]) as log:
            if stream := log.find(self.session):
                calls = History(log, stream).state.calls.values()
                frames = dict.fromkeys(c.frame.id for c in calls if c.record.time >= self._began)
                return [name for name in frames if name.startswith(CONVERSATION)]
        return []


def count_calls(calls: int) -> str:
    return "1 call was" if calls == 1 else f"{calls:,} calls were"
