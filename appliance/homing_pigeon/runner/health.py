"""Whether each transport works, kept where `pigeon health` in another process can read it."""

import logging
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from homing_pigeon.config.settings import Settings
from homing_pigeon.context import Box
from homing_pigeon.store.database import Database, StoreError
from homing_pigeon.store.kv import Marks
from homing_pigeon.text import one_line

log = logging.getLogger(__name__)

MARK = "health.v1"
SAVE_EVERY_SEC = 60
SILENT_AFTER_SEC = 15 * 60  # a working transport reports at least every 5 minutes


class Pulse(NamedTuple):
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
    """Building one forgets what an earlier runner reported."""

    def __init__(self, box: Box, names: Sequence[str]) -> None:
        self._marks = Marks(box.db)
        self._lock = threading.Lock()
        self._pulses = dict.fromkeys(names, Pulse())
        self._save_due = 0.0
        self._marks.set(MARK, self._pulses)

    def alive(self, name: str) -> None:
        self._note(name, Pulse(time.time()))

    def failed(self, name: str, error: str) -> None:
        self._note(name, Pulse(self._pulses[name].alive_at, one_line(error, 500)))

    def pulses(self) -> dict[str, Pulse]:
        return dict(self._pulses)

    def _note(self, name: str, pulse: Pulse) -> None:
        with self._lock:
            before, self._pulses[name] = self._pulses[name], pulse
            if before.error != pulse.error or before.alive_at is None or time.monotonic() >= self._save_due:
                self._save()

    def _save(self) -> None:
        try:
            self._marks.set(MARK, self._pulses)
            self._save_due = time.monotonic() + SAVE_EVERY_SEC
        except StoreError as error:  # must not end the transport's thread; `pigeon health` meets the same fault
            self._save_due = 0
            log.warning("health not recorded: %s", error)


def saved_pulses(db: Database) -> dict[str, Pulse]:
    return {name: Pulse(*pulse) for name, pulse in Marks(db).get(MARK, {}).items()}
