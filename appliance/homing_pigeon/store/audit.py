"""The audit list: the owner's own acts, and refused messages. `security.audit_max_lines` of each are kept."""

import time
from typing import Any

from homing_pigeon.store.database import Database


def record(db: Database, event: str, ident: str, detail: str, *, keep: int, is_refusal: bool = False) -> None:
    """Set `is_refusal` for every entry that somebody other than the owner can cause."""
    with db.transaction(synced=False):
        db.execute(
            "INSERT INTO audit (at, event, ident, detail, is_refusal) VALUES (?, ?, ?, ?, ?)",
            (time.time(), event, ident, detail[:1000], is_refusal),
        )
        db.execute(
            "DELETE FROM audit WHERE is_refusal = :kind AND id <="
            " (SELECT id FROM audit WHERE is_refusal = :kind ORDER BY id DESC LIMIT 1 OFFSET :keep)",
            {"kind": is_refusal, "keep": keep},
        )


def latest(db: Database, limit: int) -> list[dict[str, Any]]:
    sql = "SELECT at, event, ident, detail FROM audit ORDER BY id DESC LIMIT ?"
    return [dict(row) for row in db.rows(sql, (limit,))]
