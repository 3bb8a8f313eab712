"""Threads for answers that wait for the local model or a long search, so that no worker or transport waits."""

import threading
from collections.abc import Callable

from homing_pigeon.threads import start_thread

MAX_WAITING = 32


class SlowQueryPool:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._tasks: set[str] = set()

    def submit(self, name: str, task: Callable[[], object]) -> bool:
        """False if the pool is full. A task whose name is already here is not run twice."""

        def run() -> None:
            try:
                task()
            finally:
                with self._changed:
                    self._tasks.remove(name)
                    self._changed.notify_all()

        with self._changed:
            if name not in self._tasks:
                if len(self._tasks) >= MAX_WAITING:
                    return False
                self._tasks.add(name)
                start_thread(f"answering {name}", run)
        return True

    def wait_until_idle(self, timeout: float | None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._tasks, timeout)
