"""Single values that outlast a restart: cursors and switches."""

import json
import time
from typing import Any

from homing_pigeon.store.database import Database


class KeyValueStore:
    def __init__(self, db: Database, prefix: str = "") -> None:
        self._db = db
        self._prefix = prefix

    def get(self, name: str, default: Any = None) -> Any:
        stored = self._db.value("SELECT value FROM marks WHERE name = ?", (self._prefix + name,))
        return default if stored is None else json.loads(stored)

    def set(self, name: str, value: Any) -> None:
        self._db.execute("REPLACE INTO marks VALUES (?, ?)", (self._prefix + name, json.dumps(value)))

    def clear(self, name: str) -> None:
        self._db.execute("DELETE FROM marks WHERE name = ?", (self._prefix + name,))


def sync_earlier_writes(db: Database) -> None:
    """Make all that was committed unsynced outlast a power cut. Any synced write does that."""
    KeyValueStore(db).set("synced_at", time.time())
