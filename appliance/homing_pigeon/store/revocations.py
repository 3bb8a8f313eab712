"""Keys that are no longer heard. Kept here as well as out of the config, so that no restart is needed."""

import time

from homing_pigeon.protocol.keys import Key
from homing_pigeon.store.database import Database


def revoke(db: Database, key: Key) -> None:
    db.execute("INSERT OR IGNORE INTO revoked_keys VALUES (?, ?, ?)", (key.fingerprint, key.name, time.time()))


def is_revoked(db: Database, key: Key) -> bool:
    return db.value("SELECT 1 FROM revoked_keys WHERE key = ?", (key.fingerprint,)) is not None
