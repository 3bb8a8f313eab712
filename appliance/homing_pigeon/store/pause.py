"""The stop switch. The phone can throw it; only a command on the box can undo it."""

import time

from homing_pigeon.context import Box
from homing_pigeon.store import audit, wakeup
from homing_pigeon.store.database import Database
from homing_pigeon.store.kv import Marks

_MARK = "paused_at"


def is_paused(db: Database) -> bool:
    return Marks(db).get(_MARK) is not None


def pause(box: Box, by: str) -> None:
    settings = box.settings
    with box.db.transaction():
        Marks(box.db).set(_MARK, time.time())
        audit.record(box.db, "paused", "", f"from {by}", keep=settings.security.audit_max_lines)
    wakeup.ring(settings.base_dir)


def resume(box: Box) -> bool:
    """Whether the box was paused."""
    settings = box.settings
    with box.db.transaction():
        if not is_paused(box.db):
            return False
        Marks(box.db).clear(_MARK)
        audit.record(box.db, "resumed", "", "from the terminal", keep=settings.security.audit_max_lines)
    wakeup.ring(settings.base_dir)
    return True
