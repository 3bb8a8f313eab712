"""Record in the database whether each transport works, for `pigeon health`, the status and the exporter."""

import logging
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from homing_pigeon.config.settings import Settings
from homing_pigeon.context import AppContext
from homing_pigeon.store.database import Database, StoreError
from homing_pigeon.store.kv import KeyValueStore
from homing_pigeon.text import one_line

log = logging.getLogger(__name__)

MARK = "health.v1"
SAVE_EVERY_SEC = 60
SILENT_AFTER_SEC = 15 * 60  # a working transport reports at least every 5 minutes


class TransportStatus(NamedTuple):
    """What was last heard from one transport."""

    alive_at: float | None = None
    error: str | None = None  # set while its last attempt has failed

    def fault(self, settings: Settings, now: float) -> str | None:
        if self.error is not None:
            return f"is failing: {self.error}"
        if self.alive_at is None:
            return "has not connected yet"
        if now - self.alive_at > max(SILENT_AFTER_SEC, 3 * settings.poll_interval_sec):
            return f"has been silent for {(now - self.alive_at) / 60:.0f} minutes"
        return None


class Health:
    """The runner's record of its transports. Building it clears what an earlier runner recorded."""

    def __init__(self, context: AppContext, names: Sequence[str]) -> None:
        self._kv = KeyValueStore(context.db)
        self._lock = threading.Lock()
        self._statuses = dict.fromkeys(names, TransportStatus())
        self._save_due = 0.0
        self._kv.set(MARK, self._statuses)

    def add(self, name: str) -> None:
        """Keep the status of a transport that is started later than the others."""
        with self._lock:
            self._statuses[name] = TransportStatus()

    def alive(self, name: str) -> None:
        self._note(name, TransportStatus(time.time()))

    def failed(self, name: str, error: str) -> None:
        self._note(name, TransportStatus(self._statuses[name].alive_at, one_line(error, 500)))

    def statuses(self) -> dict[str, TransportStatus]:
        return dict(self._statuses)

    def _note(self, name: str, status: TransportStatus) -> None:
        with self._lock:
            before, self._statuses[name] = self._statuses[name], status
            if before.error != status.error or before.alive_at is None or time.monotonic() >= self._save_due:
                self._save()

    def _save(self) -> None:
        try:
            self._kv.set(MARK, self._statuses)
            self._save_due = time.monotonic() + SAVE_EVERY_SEC
        except StoreError as error:  # must not end the transport's thread; `pigeon health` meets the same fault
            self._save_due = 0
            log.warning("health not recorded: %s", error)


def saved_statuses(db: Database) -> dict[str, TransportStatus]:
    return {name: TransportStatus(*status) for name, status in KeyValueStore(db).get(MARK, {}).items()}
