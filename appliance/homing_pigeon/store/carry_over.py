"""Copy the owner's safety decisions from a database that is being replaced into the one that replaces it."""

import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from homing_pigeon.store.database import Database
from homing_pigeon.store.host_grants import HostGrants


@dataclass
class CarriedOver:
    """The decisions that the new database did not have."""

    revoked: list[str] = field(default_factory=list)  # keys' names
    rotated: list[str] = field(default_factory=list)  # the names of keys whose holder has since got a new secret
    paused: bool = False


def copy_decisions(old_file: Path, db: Database) -> CarriedOver:
    """Copy revocations and the pause switch, drop the grants that have since been revoked, and report rotated keys.

    What cannot be read of the old database is passed over, since damage may be the reason for replacing it.
    """
    carried = CarriedOver()
    with closing(sqlite3.connect(old_file)) as old:
        for row in _rows(old, "SELECT key, name, revoked_at FROM revoked_keys"):
            if db.execute("INSERT OR IGNORE INTO revoked_keys (key, name, revoked_at) VALUES (?, ?, ?)", row):
                carried.revoked.append(str(row[1]))
        for row in _rows(old, "SELECT name, value FROM marks WHERE name = 'paused_at'"):
            carried.paused = bool(db.execute("INSERT OR IGNORE INTO marks VALUES (?, ?)", row))
        for row in _rows(old, "SELECT id, name, fingerprint FROM principals WHERE name IS NOT NULL"):
            if db.row("SELECT 1 FROM principals WHERE id = ? AND name = ? AND fingerprint != ?", row):
                carried.rotated.append(str(row[1]))
        HostGrants(db).keep_only({row[0] for row in _rows(old, "SELECT id FROM host_grants")})
    return carried


def _rows(old: sqlite3.Connection, sql: str) -> list[tuple[object, ...]]:
    with suppress(sqlite3.DatabaseError):
        return old.execute(sql).fetchall()
    return []
