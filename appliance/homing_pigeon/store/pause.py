"""The pause switch. Chat can turn it on, but only a command on the box turns it off."""

import time

from homing_pigeon.context import AppContext
from homing_pigeon.store import audit, wakeup
from homing_pigeon.store.database import Database
from homing_pigeon.store.kv import KeyValueStore

PAUSED = "the owner has paused this box"
_MARK = "paused_at"


def is_paused(db: Database) -> bool:
    return KeyValueStore(db).get(_MARK) is not None


def pause(context: AppContext, by: str) -> None:
    settings = context.settings
    with context.db.transaction():
        KeyValueStore(context.db).set(_MARK, time.time())
        audit.record(context.db, "paused", "", f"from {by}", keep=settings.security.audit_max_lines)
    wakeup.wake_runner(settings.base_dir)


def resume(context: AppContext) -> bool:
    """Whether the box was paused."""
    settings = context.settings
    with context.db.transaction():
        if not is_paused(context.db):
            return False
        KeyValueStore(context.db).clear(_MARK)
        audit.record(context.db, "resumed", "", "from the terminal", keep=settings.security.audit_max_lines)
    wakeup.wake_runner(settings.base_dir)
    return True
