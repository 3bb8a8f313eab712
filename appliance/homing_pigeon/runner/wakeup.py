"""The pipe that the runner's main thread sleeps on. Signals and other threads write to it."""

import os
import select
from contextlib import suppress


class WakeupPipe:
    def __init__(self) -> None:
        self._reader, self.writer = os.pipe()
        os.set_blocking(self.writer, False)

    def wake(self) -> None:
        with suppress(BlockingIOError):  # the pipe is full, so the sleeper wakes anyway
            os.write(self.writer, b".")

    def wait(self, timeout: float) -> None:
        if select.select([self._reader], [], [], max(0, timeout))[0]:
            os.read(self._reader, 4096)
