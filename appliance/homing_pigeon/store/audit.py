"""The owner's list of refusals and other events that are not jobs."""

import time
from typing import Any

from homing_pigeon.store.database import Database


def record(db: Database, event: str, ident: str, detail: str, *, keep: int) -> None:
    """`keep` is `security.audit_max_lines`."""
    with db.transaction(synced=False):
        values = (time.time(), event, ident, detail[:1000])
        newest = db.value("INSERT INTO audit (at, event, ident, detail) VALUES (?, ?, ?, ?) RETURNING id", values)
        db.execute("DELETE FROM audit WHERE id <= ?", (newest - keep,))


def latest(db: Database, limit: int) -> list[dict[str, Any]]:
    return [
        dict(row) for row in db.rows("SELECT at, event, ident, detail FROM audit ORDER BY id DESC LIMIT ?", (limit,))
    ]
