"""Recording refused messages. Each is counted, but a flood cannot fill the log or flush the audit list."""

import logging
import threading
import time

from homing_pigeon.context import AppContext
from homing_pigeon.events import MessageRefused
from homing_pigeon.store import audit

log = logging.getLogger(__name__)

RECORDED_PER_MINUTE = 30


class Refusals:
    def __init__(self, context: AppContext) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._minute, self._count = 0, 0

    def note(self, transport: str, reason: str, ident: str, detail: str, *, signed: bool = False) -> None:
        self._context.events.publish(MessageRefused(reason, transport, signed))
        with self._lock:
            minute = int(time.monotonic() // 60)
            self._minute, self._count = minute, self._count + 1 if minute == self._minute else 1
            count = self._count
        if count <= RECORDED_PER_MINUTE:
            log.warning("refused %s from %s: %s", ident or "a message", transport, detail)
            keep = self._context.settings.security.audit_max_lines
            audit.record(self._context.db, reason, ident, detail, keep=keep, is_refusal=True)
        elif count == RECORDED_PER_MINUTE + 1:
            log.warning("over %d refusals in a minute; the rest of this minute's are only counted", RECORDED_PER_MINUTE)
