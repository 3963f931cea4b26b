"""Small ways to fill a store, to read it back, and to work on it from other processes."""

import json
import os
import pickle
import traceback
from pathlib import Path

from evs.eventstore import content
from evs.eventstore.db import schema
from evs.eventstore.events import ROOT, MessageAdded
from evs.eventstore.messages import Message
from evs.eventstore.records import draft_message
from evs.eventstore.source_text import to_utf8
from evs.migrations import upgrade
from evs.projections.history import History


def said(text, frame=ROOT):
    return draft_message(Message.of("user", text), frame)


def texts(log, session):
    """Every message of a session, in or out of the context."""
    history = History(log, log.find(session))
    seqs = [record.seq for record in history.state.records if type(record.event) is MessageAdded]
    return [message.text for message in history.originals(seqs)]


class Child:
    """A function that runs in a forked process, which spares it the imports."""

    def __init__(self, function, *arguments):
        self._answer, answer = os.pipe()
        self.pid = os.fork()
        if self.pid:
            os.close(answer)
            return
        try:
            try:
                outcome = function(*arguments), None
            except BaseException:
                outcome = None, traceback.format_exc()
            with open(answer, "wb") as pipe:
                pickle.dump(outcome, pipe)
        finally:
            os._exit(0)

    def wait(self):
        """Its pickled outcome, which is empty if it was killed."""
        with open(self._answer, "rb") as pipe:
            data = pipe.read()
        os.waitpid(self.pid, 0)
        return data

    def result(self):
        value, failure = pickle.loads(self.wait())
        assert failure is None, failure
        return value


def become_the_next_release(monkeypatch):
    """Give evs one more Alembic revision, so that opening a store upgrades it."""
    folders = [*upgrade.REVISION_FOLDERS, Path(__file__).parents[1] / "migrations" / "next"]
    monkeypatch.setattr(upgrade, "REVISION_FOLDERS", folders)
    monkeypatch.setattr(schema, "REVISION", "9000")


def claude_log(path, *messages, session="logged", hidden=""):
    """A made-up Claude Code log. `hidden` goes in a field that no event carries."""
    records = [
        {
            "type": "user",
            "uuid": f"u{number}",
            "parentUuid": f"u{number - 1}" if number else None,
            "sessionId": session,
            "timestamp": f"2026-01-01T00:{number // 60:02}:{number % 60:02}.000Z",
            "message": {"role": "user", "content": text},
            "unmodelled": "" if number else hidden,
        }
        for number, text in enumerate(messages)
    ]
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def stored_bytes(log):
    """All that the store's tables hold, with what is compressed unpacked."""
    rows = (log.database.execute(f"SELECT * FROM {name}") for name in schema.metadata.tables)
    cells = (cell for table in rows for row in table for cell in row)
    return b"\n".join(
        to_utf8(content.unpack(cell)) if type(cell) is bytes else str(cell).encode()
        for cell in cells
    )
