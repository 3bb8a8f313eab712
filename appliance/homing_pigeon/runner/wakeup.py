"""The pipe that the runner's main thread sleeps on. Signals and other threads write to it."""

import os
from contextlib import suppress

from homing_pigeon.system import pipes


class WakeupPipe:
    def __init__(self) -> None:
        self._reader, self.writer = pipes.pipe()
        pipes.set_blocking(self.writer, False)
        self._poll = pipes.poll()
        self._poll.register(self._reader, pipes.POLLIN)

    def wake(self) -> None:
        with suppress(OSError):  # the pipe is full, so the sleeper wakes anyway
            os.write(self.writer, b".")

    def wait(self, timeout: float) -> None:
        if self._poll.poll(max(0, timeout) * 1000):
            pipes.read(self._reader, 4096)
