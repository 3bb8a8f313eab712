"""Long-lived threads, restarted with back-off when they fail."""

import logging
import threading
import time
from collections.abc import Callable

from homing_pigeon.errors import PigeonError

log = logging.getLogger(__name__)

FIRST_PAUSE_SEC = 0.5
LONGEST_PAUSE_SEC = 60


def supervise(
    name: str,
    work: Callable[[], object],
    stop: threading.Event,
    on_failure: Callable[[Exception], object] = lambda _error: None,
) -> threading.Thread:
    """Run `work` in a thread until it returns or `stop` is set."""

    def keep_working() -> None:
        pause = FIRST_PAUSE_SEC
        while not stop.is_set():
            began = time.monotonic()
            try:
                work()
                return
            except Exception as error:
                if stop.is_set():
                    return
                pause = FIRST_PAUSE_SEC if time.monotonic() - began > LONGEST_PAUSE_SEC else pause
                expected = isinstance(error, PigeonError | OSError)
                log.error("%s: %s (trying again in %g s)", name, error, pause, exc_info=not expected)
                on_failure(error)
            stop.wait(pause)
            pause = min(pause * 2, LONGEST_PAUSE_SEC)

    thread = threading.Thread(target=keep_working, name=name, daemon=True)
    thread.start()
    return thread
