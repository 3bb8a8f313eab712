"""What is remembered about messages that are not jobs in the ledger."""

from typing import NamedTuple

from homing_pigeon.store.database import Database
from homing_pigeon.store.jobs import Origin


class PendingQuery(NamedTuple):
    identity: str
    query_id: str
    origin: Origin
    text: bytes


class Answered:
    def __init__(self, db: Database) -> None:
        self._db = db

    def __contains__(self, digest: str) -> bool:
        return self._db.value("SELECT 1 FROM answered WHERE digest = ?", (digest,)) is not None

    def add(self, digest: str, forget_at: float) -> bool:
        """Record that a message has been answered. Return False if it had been already."""
        self.forget_pending(digest)
        return self._db.execute("INSERT OR IGNORE INTO answered VALUES (?, ?)", (digest, forget_at)) == 1

    def add_pending(self, query: PendingQuery) -> None:
        values = (query.identity, query.query_id, query.origin.dump(), query.text)
        self._db.execute("INSERT OR IGNORE INTO pending_queries VALUES (?, ?, ?, ?)", values)

    def pending_queries(self) -> list[PendingQuery]:
        rows = self._db.rows("SELECT identity, query_id, origin, text FROM pending_queries")
        return [
            PendingQuery(identity, query_id, Origin.load(origin), text) for identity, query_id, origin, text in rows
        ]

    def forget_pending(self, identity: str) -> None:
        self._db.execute("DELETE FROM pending_queries WHERE identity = ?", (identity,))

    def cancel_in_advance(self, job_id: str, key: str, forget_at: float) -> None:
        self._db.execute("REPLACE INTO cancellations VALUES (?, ?, ?)", (job_id, key, forget_at))

    def was_cancelled(self, job_id: str, key: str) -> bool:
        return self._db.value("SELECT 1 FROM cancellations WHERE job_id = ? AND key = ?", (job_id, key)) is not None

    def sweep(self, now: float) -> None:
        self._db.execute("DELETE FROM answered WHERE forget_at < ?", (now,))
        self._db.execute("DELETE FROM cancellations WHERE forget_at < ?", (now,))
