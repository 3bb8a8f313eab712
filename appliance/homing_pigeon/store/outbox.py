"""Replies that are waiting to be sent."""

import time
from dataclasses import dataclass
from typing import Any

from homing_pigeon.protocol.framing import Subject
from homing_pigeon.store.database import Database
from homing_pigeon.store.jobs import Origin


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
        sql = "SELECT * FROM outbox WHERE transport = ? AND due_at <= ? ORDER BY due_at, id LIMIT 1"
        if (row := self._db.row(sql, (transport, now))) is None:
            return None
        subject, origin = Subject(row["verb"], row["ident"]), Origin.load(row["origin"])
        history = (row["arrived_at"], row["queued_at"], row["attempts"], bool(row["shortened"]))
        return QueuedReply(row["id"], subject, row["body"], origin, *history, row["last_error"], row["view_stamp"])

    def next_due_at(self, transport: str) -> float | None:
        due_at: float | None = self._db.value("SELECT min(due_at) FROM outbox WHERE transport = ?", (transport,))
        return due_at

    def remove(self, reply: QueuedReply) -> None:
        # Losing this only sends the reply again.
        self._db.execute("DELETE FROM outbox WHERE id = ?", (reply.id,), synced=False)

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
