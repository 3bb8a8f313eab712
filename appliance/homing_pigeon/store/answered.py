"""What is remembered about messages that are not jobs in the ledger."""

from homing_pigeon.store.database import Database


class Answered:
    def __init__(self, db: Database) -> None:
        self._db = db

    def __contains__(self, digest: str) -> bool:
        return self._db.value("SELECT 1 FROM answered WHERE digest = ?", (digest,)) is not None

    def add(self, digest: str, forget_at: float) -> bool:
        """False if it has had its answer."""
        return self._db.execute("INSERT OR IGNORE INTO answered VALUES (?, ?)", (digest, forget_at)) == 1

    def cancel_in_advance(self, job_id: str, key: str, forget_at: float) -> None:
        self._db.execute("REPLACE INTO cancellations VALUES (?, ?, ?)", (job_id, key, forget_at))

    def was_cancelled(self, job_id: str, key: str) -> bool:
        return self._db.value("SELECT 1 FROM cancellations WHERE job_id = ? AND key = ?", (job_id, key)) is not None

    def sweep(self, now: float) -> None:
        self._db.execute("DELETE FROM answered WHERE forget_at < ?", (now,))
        self._db.execute("DELETE FROM cancellations WHERE forget_at < ?", (now,))
