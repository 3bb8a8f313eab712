"""Replies that are waiting to be sent."""

import sqlite3
import time
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from homing_pigeon.protocol.framing import Subject
from homing_pigeon.store.database import Database
from homing_pigeon.store.jobs import Origin

_COLUMNS = "id, verb, ident, origin, arrived_at, queued_at, attempts, shortened, last_error, view_stamp"
_DUE = "FROM outbox WHERE transport = ? AND due_at <= ? ORDER BY due_at, id LIMIT ?"
_SMALL_CHARS = 16_384


@dataclass(frozen=True)
class QueuedReply:
    id: int
    subject: Subject
    body: str  # JSON to render it from; with no `view_stamp`, a text that 1.0.0 sealed
    origin: Origin
    arrived_at: float | None
    queued_at: float
    attempts: int
    shortened: bool
    last_error: str | None
    view_stamp: str | None


class Outbox:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(
        self, subject: Subject, body: str, origin: Origin, arrived_at: float | None = None, view_stamp: str = ""
    ) -> None:
        self._db.execute(
            "INSERT INTO outbox (transport, verb, ident, origin, arrived_at, queued_at, due_at, body, view_stamp)"
            " VALUES (?, ?, ?, ?, ?, ?, 0, ?, ?)",
            (origin.transport, subject.verb, subject.ident, origin.dump(), arrived_at, time.time(), body, view_stamp),
        )

    def next_due(self, transport: str, now: float) -> QueuedReply | None:
        row = self._db.row(f"SELECT {_COLUMNS}, body {_DUE}", (transport, now, 1))
        return None if row is None else _queued(row)

    def small_due(self, transport: str, now: float, most: int) -> list[QueuedReply]:
        """The next replies in order, as far as the first large one."""
        sql = f"SELECT {_COLUMNS}, iif(length(body) <= {_SMALL_CHARS}, body, NULL) AS body {_DUE}"
        rows = self._db.rows(sql, (transport, now, most))
        return list(map(_queued, takewhile(lambda row: row["body"] is not None, rows)))

    def next_due_at(self, transport: str) -> float | None:
        due_at: float | None = self._db.value("SELECT min(due_at) FROM outbox WHERE transport = ?", (transport,))
        return due_at

    def remove(self, *replies: QueuedReply) -> None:
        # Losing this only sends them again.
        sql = f"DELETE FROM outbox WHERE id IN ({', '.join('?' * len(replies))})"
        self._db.execute(sql, [reply.id for reply in replies], synced=False)

    def postpone(self, reply: QueuedReply, error: str, due_at: float | None) -> None:
        """Record a failed attempt, and when to try again. With no `due_at` it is given up, and waits for the owner."""
        sql = "UPDATE outbox SET attempts = attempts + 1, last_error = ?, due_at = ? WHERE id = ?"
        self._db.execute(sql, (error, due_at, reply.id))

    def shorten(self, reply: QueuedReply, why: str) -> None:
        """Mark a reply to be sent without its bulky members from now on."""
        self._db.execute("UPDATE outbox SET last_error = ?, shortened = 1 WHERE id = ?", (why, reply.id))

    def forget_given_up(self, before: float) -> None:
        self._db.execute("DELETE FROM outbox WHERE due_at IS NULL AND queued_at < ?", (before,))

    def hasten(self, transport: str) -> None:
        """Make all that is waiting for its next try due now."""
        self._db.execute("UPDATE outbox SET due_at = 0 WHERE transport = ? AND due_at > 0", (transport,))

    def retry(self, ident: str | None) -> int:
        """Reset the attempts of one job's replies, or of all, given up or not. Return how many there were."""
        sql = "UPDATE outbox SET due_at = 0, attempts = 0, queued_at = :now WHERE :ident IS NULL OR ident = :ident"
        return self._db.execute(sql, {"now": time.time(), "ident": ident})

    def listing(self) -> list[dict[str, Any]]:
        rows = self._db.rows(
            "SELECT ident AS id, verb, transport, iif(due_at IS NULL, 'given up', 'waiting') AS state, queued_at,"
            " attempts, last_error FROM outbox ORDER BY outbox.id"
        )
        return [dict(row) for row in rows]


def _queued(row: sqlite3.Row) -> QueuedReply:
    subject, origin = Subject(row["verb"], row["ident"]), Origin.load(row["origin"])
    history = (row["arrived_at"], row["queued_at"], row["attempts"], bool(row["shortened"]))
    return QueuedReply(row["id"], subject, row["body"], origin, *history, row["last_error"], row["view_stamp"])
