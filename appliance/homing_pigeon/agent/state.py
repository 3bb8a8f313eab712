"""What `pigeon agent run` keeps across restarts: the messages that it still owes an answer, and its reading places."""

import json
import sqlite3
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any, Literal

from homing_pigeon.agent.home import AgentHome
from homing_pigeon.agent.turns import OwnerMessage
from homing_pigeon.store.kv import KeyValueStore

REMEMBERED_SEC = 30 * 86_400

# `acted`: its turn has begun to change something on the box, so the turn must not run again.
Stage = Literal["waiting", "acted", "answered", "sent"]

_SCHEMA = """
CREATE TABLE IF NOT EXISTS heard (
    id TEXT NOT NULL UNIQUE,
    channel TEXT NOT NULL,
    sender TEXT NOT NULL,
    heard_at REAL NOT NULL,
    stage TEXT NOT NULL,
    message TEXT,  -- JSON; this and the next two are NULL once the reply is sent
    route TEXT,  -- JSON: what the channel needs in order to reply
    reply TEXT
);
CREATE TABLE IF NOT EXISTS places (name TEXT PRIMARY KEY, value TEXT NOT NULL);
PRAGMA secure_delete = ON;
"""


@dataclass(frozen=True)
class PendingMessage:
    message: OwnerMessage
    channel: str
    sender: str
    route: Mapping[str, Any]
    stage: Stage = "waiting"
    reply: str = ""


class PendingMessages:
    """A queue of the owner's messages, from their arrival until their replies have gone. Threads may share it."""

    def __init__(self, home: AgentHome) -> None:
        self._home = home

    def add(self, pending: PendingMessage) -> bool:
        """Store a message. Returns False if it was heard before."""
        known = (pending.message.id, pending.channel, pending.sender, time.time(), pending.stage)
        content = (json.dumps(asdict(pending.message)), json.dumps(pending.route), pending.reply)
        with _transaction(self._home) as db:
            db.execute("DELETE FROM heard WHERE stage = 'sent' AND heard_at < ?", (time.time() - REMEMBERED_SEC,))
            added = db.execute("INSERT OR IGNORE INTO heard VALUES (?, ?, ?, ?, ?, ?, ?, ?)", known + content)
        return added.rowcount > 0

    def keep_only(self, senders: Collection[str]) -> None:
        with _transaction(self._home) as db:
            db.execute(
                "DELETE FROM heard WHERE stage != 'sent' AND sender NOT IN (SELECT value FROM json_each(?))",
                (json.dumps(list(senders)),),
            )

    def count_since(self, sender: str, since: float) -> int:
        with _transaction(self._home) as db:
            row = db.execute("SELECT count(*) FROM heard WHERE sender = ? AND heard_at > ?", (sender, since)).fetchone()
        return int(row[0])

    def next_to_answer(self) -> PendingMessage | None:
        return self._oldest("stage IN ('waiting', 'acted')")

    def next_to_send(self, channel: str) -> PendingMessage | None:
        return self._oldest("stage = 'answered' AND channel = ?", channel)

    def advance(self, pending: PendingMessage, stage: Stage, reply: str = "") -> None:
        with _transaction(self._home) as db:
            db.execute("UPDATE heard SET stage = ?, reply = ? WHERE id = ?", (stage, reply, pending.message.id))
            if stage == "sent":
                db.execute(
                    "UPDATE heard SET message = NULL, route = NULL, reply = NULL WHERE id = ?", (pending.message.id,)
                )

    def _oldest(self, condition: str, *values: str) -> PendingMessage | None:
        with _transaction(self._home) as db:
            row = db.execute(f"SELECT * FROM heard WHERE {condition} ORDER BY rowid LIMIT 1", values).fetchone()
        if row is None:
            return None
        message, route = OwnerMessage(**json.loads(row["message"])), json.loads(row["route"])
        return PendingMessage(message, row["channel"], row["sender"], route, row["stage"], row["reply"])


class ReadingPlaces(KeyValueStore):
    """How far each channel has been read. The box's readers take it in place of the box's own store."""

    def __init__(self, home: AgentHome) -> None:
        self._home = home

    def get(self, name: str, default: Any = None) -> Any:
        with _transaction(self._home) as db:
            row = db.execute("SELECT value FROM places WHERE name = ?", (name,)).fetchone()
        return json.loads(row[0]) if row else default

    def set(self, name: str, value: Any) -> None:
        with _transaction(self._home) as db:
            db.execute("REPLACE INTO places VALUES (?, ?)", (name, json.dumps(value)))

    def clear(self, name: str) -> None:
        with _transaction(self._home) as db:
            db.execute("DELETE FROM places WHERE name = ?", (name,))


@contextmanager
def _transaction(home: AgentHome) -> Iterator[sqlite3.Connection]:
    with home.database("pending.db", _SCHEMA) as db, db:
        yield db
