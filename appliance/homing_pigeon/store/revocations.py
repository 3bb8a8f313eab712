"""Keys that are no longer heard. Kept here as well as out of the config, so that no restart is needed."""

import time

from homing_pigeon.protocol.keys import Key
from homing_pigeon.store.database import Database


def revoke(db: Database, key: Key) -> None:
    db.execute("INSERT OR IGNORE INTO revoked_keys VALUES (?, ?, ?)", (key.fingerprint, key.name, time.time()))


def is_revoked(db: Database, key: Key) -> bool:
    return key.fingerprint in revoked_keys(db)


def revoked_keys(db: Database) -> dict[str, str]:
    """Their names, by fingerprint."""
    return {row["key"]: row["name"] for row in db.rows("SELECT key, name FROM revoked_keys")}
