"""A thread that does what is due, then sleeps until it is woken or more is due."""

import threading
import time
from collections.abc import Callable

from homing_pigeon.threads import supervise

# Does one piece of work. Returns when to be called again, or None for "when woken".
Step = Callable[[float], float | None]


class Chore:
    def __init__(self, name: str, step: Step) -> None:
        self._name = name
        self._step = step
        self._woken = threading.Event()

    def start(self, stop: threading.Event) -> threading.Thread:
        return supervise(self._name, lambda: self._work(stop), stop)

    def wake(self) -> None:
        self._woken.set()

    def _work(self, stop: threading.Event) -> None:
        while not stop.is_set():
            again_at = self._step(time.time())
            self._woken.wait(None if again_at is None else max(0, again_at - time.time()))
            self._woken.clear()
