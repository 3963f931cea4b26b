"""The process that writes a run's exchanges: pickled captures come in, and receipts go out."""

import pickle
import sys
from contextlib import suppress
from typing import NamedTuple

from evs.agents.capture import CaptureWriter, HttpCapture, describe_fault, find_keys, parse_capture
from evs.agents.readers.exchange import ModelExchange
from evs.errors import StoreBusy
from evs.eventstore import codec
from evs.providers.tools import REDACTED

AGENT = "run"


class Receipt(NamedTuple):
    """What became of one exchange."""

    called: bool = False
    """A model call was written."""
    unread: bool = False
    """Its reply arrived, in no form that evs knows."""
    masked: bool = False
    problem: str = ""
    """Why nothing was written."""
    busy: bool = False
    """The store was locked, so it can be tried again."""


def _write(writer: CaptureWriter, capture: HttpCapture, keys: set[str]) -> Receipt:
    try:
        keys |= find_keys(capture)
        if exchange := parse_capture(capture, keys):
            writer.write(exchange, capture.began)
    except Exception as error:
        return Receipt(problem=describe_fault(error), busy=isinstance(error, StoreBusy))
    if not isinstance(exchange, ModelExchange):
        return Receipt()
    answered = capture.status < 400 and not (capture.failure or exchange.wire.error)
    mark = REDACTED.encode()
    masked = mark in codec.encode(exchange.sent.body) and mark not in capture.request
    return Receipt(True, answered and exchange.wire.response is None, masked)


def main() -> None:
    source, sink = sys.stdin.buffer, sys.stdout.buffer
    store, session, folder, keys = pickle.load(source)
    writer = CaptureWriter(store, session, folder, AGENT, many_users=True)
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            pickle.dump(tuple(_write(writer, pickle.load(source), keys)), sink)
            sink.flush()
    writer.close()


if __name__ == "__main__":
    main()
