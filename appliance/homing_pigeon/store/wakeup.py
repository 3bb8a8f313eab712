"""How a command tells the runner that the database has news for it: a FIFO in the state folder."""

import os
import select
from contextlib import suppress
from pathlib import Path

_NAME = "doorbell"


def wake_runner(base_dir: Path) -> None:
    with suppress(OSError):  # no runner is listening, or it has rings enough waiting
        descriptor = os.open(base_dir / _NAME, os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(descriptor, b".")
        finally:
            os.close(descriptor)


class WakeupPipe:
    def __init__(self, base_dir: Path) -> None:
        (base_dir / _NAME).unlink(missing_ok=True)
        os.mkfifo(base_dir / _NAME, 0o600)
        # Held open for writing too, or it would read as ended after each ring.
        self.descriptor = os.open(base_dir / _NAME, os.O_RDWR | os.O_NONBLOCK)

    def wait(self, timeout: float) -> None:
        if select.select([self.descriptor], [], [], max(0, timeout))[0]:
            os.read(self.descriptor, 4096)
