"""Revoked keys. They are recorded here as well as removed from the config, so that no restart is needed."""

import time

from homing_pigeon.protocol.keys import Key
from homing_pigeon.store.database import Database


def revoke_fingerprint(db: Database, fingerprint: str, name: str) -> None:
    db.execute("INSERT OR IGNORE INTO revoked_keys VALUES (?, ?, ?)", (fingerprint, name, time.time()))


def last_known_key(db: Database, key_id: str) -> dict[str, str]:
    """The key that had this name or fingerprint when the config was last read, as {fingerprint: name}."""
    sql = "SELECT fingerprint, name FROM principals WHERE name IS NOT NULL AND ? IN (name, fingerprint)"
    return {row["fingerprint"]: row["name"] for row in db.rows(sql, (key_id,))}


def is_revoked(db: Database, key: Key) -> bool:
    return bool(db.rows("SELECT 1 FROM revoked_keys WHERE key = ?", (key.fingerprint,)))


def revoked_keys(db: Database) -> dict[str, str]:
    """The names of the revoked keys, by fingerprint."""
    return {row["key"]: row["name"] for row in db.rows("SELECT key, name FROM revoked_keys")}
