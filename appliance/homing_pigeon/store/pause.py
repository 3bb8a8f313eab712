"""The pause switch. Chat can turn it on, but only a command on the box turns it off."""

import time

from homing_pigeon.store.database import Database
from homing_pigeon.store.kv import KeyValueStore

PAUSED = "the owner has paused this box"
_MARK = "paused_at"


def is_paused(db: Database) -> bool:
    return KeyValueStore(db).get(_MARK) is not None


def set_paused(db: Database, *, paused: bool) -> None:
    if paused:
        KeyValueStore(db).set(_MARK, time.time())
    else:
        KeyValueStore(db).clear(_MARK)
