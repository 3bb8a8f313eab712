"""Which secrets each job could use, and which it did. A use is stored before the request that makes it is sent."""

import time
from collections.abc import Iterable

from homing_pigeon.store.database import Database


class SecretUses:
    """The record of one job."""

    def __init__(self, db: Database, seq: int) -> None:
        self._db, self._seq = db, seq

    def note_allowed(self, names: Iterable[str]) -> None:
        with self._db.transaction(synced=False):
            for name in names:
                self._db.execute("INSERT OR IGNORE INTO secret_uses VALUES (?, ?, NULL)", (self._seq, name))

    def note_used(self, name: str) -> None:
        sql = "UPDATE secret_uses SET used_at = ? WHERE seq = ? AND name = ? AND used_at IS NULL"
        self._db.execute(sql, (time.time(), self._seq, name))

    def names(self) -> dict[str, list[str]]:
        """`secrets_allowed` and `secrets_used`, or nothing for a job that was given no secret."""
        rows = self._db.rows("SELECT name, used_at FROM secret_uses WHERE seq = ? ORDER BY name", (self._seq,))
        used = [name for name, used_at in rows if used_at is not None]
        return {"secrets_allowed": [name for name, _ in rows], "secrets_used": used} if rows else {}
