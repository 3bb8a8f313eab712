"""A background task that does what is due, then sleeps until it is woken or more is due."""

import threading
import time
from collections.abc import Callable

from homing_pigeon.threads import Thread, start_thread

# Given the time, does one piece of work. Returns when to be called again, or None to sleep until woken.
Step = Callable[[float], float | None]


class PeriodicTask:
    def __init__(self, name: str, step: Step) -> None:
        self._name = name
        self._step = step
        self._thread: Thread | None = None
        self._woken, self._stop = threading.Event(), threading.Event()
        self._finishing = False

    def start(self) -> None:
        """Start its thread, unless it has one."""
        self._thread = self._thread or start_thread(self._name, self._work, retry_until=self._stop)

    def wake(self) -> None:
        self._woken.set()

    def finish(self, timeout_sec: float) -> None:
        """Do what is due now, waiting at most `timeout_sec` for it, and stop."""
        self._finishing = True
        self.wake()
        if self._thread:
            self._thread.join(max(0, timeout_sec))
        self._stop.set()

    def cancel(self, timeout_sec: float) -> None:
        """Stop after the step that is under way, waiting at most `timeout_sec` for it."""
        self._stop.set()
        self.finish(timeout_sec)

    def _work(self) -> None:
        while not self._stop.is_set():
            finishing = self._finishing
            again_at = self._step(time.time())
            idle_sec = None if again_at is None else max(0, again_at - time.time())
            if idle_sec == 0:
                continue
            if finishing:
                return
            self._woken.wait(idle_sec)
            self._woken.clear()
