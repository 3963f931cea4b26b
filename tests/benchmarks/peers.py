"""evs and the stores that it is compared with, each behind `add`, `load` and `close`.

All keep one conversation in an SQLite file in WAL mode, and sync before `add` returns. Making one
opens the file, and `load` gives the messages, or only the first `count`.
"""

import asyncio
import json
import sqlite3
import sys
import uuid
from typing import Annotated, TypedDict

from agents import SQLiteSession
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph, add_messages

import evs


class Evs:
    def __init__(self, path):
        self.store = evs.open(path)
        self.session = self.store.session("chat")

    def add(self, messages):
        self.session.extend(messages)

    def load(self, count=None):
        return self.session.context(at=count and count + 1).items

    def close(self):
        self.store.close()


class Raw:
    """The limit: one table, with no checks, no compression and no objects."""

    def __init__(self, path):
        self.db = sqlite3.connect(path, isolation_level=None)
        self.db.execute("PRAGMA journal_mode=WAL")
        self.db.execute("PRAGMA synchronous=FULL")
        self.db.execute(
            "CREATE TABLE IF NOT EXISTS log (chat, seq, role, text, blocks, UNIQUE (chat, seq))"
        )

    def add(self, messages):
        self.db.execute("BEGIN IMMEDIATE")
        [(last,)] = self.db.execute("SELECT coalesce(max(seq), 0) FROM log WHERE chat = 1")
        rows = [
            (seq, message["role"], content, None)
            if type(content := message["content"]) is str
            else (seq, message["role"], None, json.dumps(content))
            for seq, message in enumerate(messages, last + 1)
        ]
        self.db.executemany("INSERT INTO log VALUES (1, ?, ?, ?, ?)", rows)
        self.db.execute("COMMIT")

    def load(self, count=None):
        query = "SELECT role, text, blocks FROM log WHERE chat = 1 AND seq <= ? ORDER BY seq"
        rows = self.db.execute(query, (count or sys.maxsize,))
        return [(role, json.loads(blocks) if blocks else text) for role, text, blocks in rows]

    def close(self):
        self.db.close()


class Chat(Aggregate):
    ID = uuid.UUID(int=1)

    def __init__(self):
        self.messages = []

    @staticmethod
    def create_id():
        return Chat.ID

    @event("Said")
    def say(self, role, content):
        self.messages.append((role, content))


class Eventsourcing:
    def __init__(self, path):
        settings = {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": str(path)}
        self.application, self.chat = Application(env=settings), None

    def add(self, messages):
        self.chat = self.chat or Chat()
        for message in messages:
            self.chat.say(message["role"], message["content"])
        self.application.save(self.chat)

    def load(self, count=None):
        return self.application.repository.get(Chat.ID, version=count and count + 1).messages

    def close(self):
        self.application.close()


class OpenAIAgents:
    def __init__(self, path):
        self.loop, self.session = asyncio.new_event_loop(), SQLiteSession("chat", path)

    def add(self, messages):
        self.loop.run_until_complete(self.session.add_items(messages))

    def load(self):
        return self.loop.run_until_complete(self.session.get_items())

    def close(self):
        self.session.close()
        self.loop.close()


class _Messages(TypedDict):
    messages: Annotated[list, add_messages]


class LangGraph:
    """The usual `add_messages` state, which writes the whole list at each checkpoint."""

    def __init__(self, path):
        self.db = sqlite3.connect(path, check_same_thread=False)
        graph = StateGraph(_Messages).add_node("agent", lambda _: {}).add_edge(START, "agent")
        self.graph = graph.compile(checkpointer=SqliteSaver(self.db))
        self.thread = {"configurable": {"thread_id": "chat"}}

    def add(self, messages):
        self.graph.update_state(self.thread, {"messages": messages}, as_node="agent")

    def load(self):
        return self.graph.get_state(self.thread).values["messages"]

    def close(self):
        self.db.close()


STORES = {
    "evs": Evs,
    "raw sqlite3": Raw,
    "eventsourcing": Eventsourcing,
    "openai-agents": OpenAIAgents,
    "LangGraph": LangGraph,
}
