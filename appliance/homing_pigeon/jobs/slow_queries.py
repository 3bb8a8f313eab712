"""Where answers that wait for the local model or a long search are written, so that no worker or transport waits."""

import logging
import threading
from collections.abc import Callable
from functools import partial

from homing_pigeon.threads import start_thread

log = logging.getLogger(__name__)

MAX_WAITING = 32


class SlowQueryPool:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._tasks: set[str] = set()

    def hand(self, name: str, task: Callable[[], object]) -> bool:
        """False if the desk is full. A task whose name is already here is not done twice."""
        with self._changed:
            if name not in self._tasks:
                if len(self._tasks) >= MAX_WAITING:
                    return False
                self._tasks.add(name)
                start_thread("desk", partial(self._do, name, task))
        return True

    def wait_until_clear(self, timeout: float | None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._tasks, timeout)

    def _do(self, name: str, task: Callable[[], object]) -> None:
        try:
            task()
        except Exception:
            log.exception("%s could not be answered", name)
        finally:
            with self._changed:
                self._tasks.remove(name)
                self._changed.notify_all()
