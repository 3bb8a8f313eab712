"""Start background threads. Every thread of the product starts here, which the linter enforces."""

import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from homing_pigeon.errors import PigeonError

if TYPE_CHECKING:
    from concurrent.futures import Executor

log = logging.getLogger(__name__)

Thread = threading.Thread  # noqa: TID251 - for annotations

FIRST_PAUSE_SEC = 0.5
LONGEST_PAUSE_SEC = 60


def start_thread(
    name: str,
    work: Callable[[], object],
    *,
    retry_until: threading.Event | None = None,
    on_failure: Callable[[Exception], object] = lambda _error: None,
) -> Thread:
    """Run `work` in a daemon thread, and log its failure.

    With `retry_until`, work that fails is started again after a growing pause, until that event is set.
    """

    def run() -> None:
        pause = FIRST_PAUSE_SEC
        while not (retry_until and retry_until.is_set()):
            began = time.monotonic()
            try:
                work()
                return
            except Exception as error:
                if retry_until and retry_until.is_set():
                    return
                pause = FIRST_PAUSE_SEC if time.monotonic() - began > LONGEST_PAUSE_SEC else pause
                retry = f" (trying again in {pause:g} s)" if retry_until else ""
                log.error("%s: %s%s", name, error, retry, exc_info=not isinstance(error, PigeonError | OSError))
                on_failure(error)
            if retry_until is None:
                return
            retry_until.wait(pause)
            pause = min(pause * 2, LONGEST_PAUSE_SEC)

    thread = Thread(target=run, name=name, daemon=True)
    thread.start()
    return thread


def thread_pool(name: str, most: int) -> "Executor":
    """Threads for short tasks whose results are waited for. One is started only when none is idle, and then stays."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(most, name)


@contextmanager
def hang_up_when(connection: socket.socket, deadline: float, cancelled: Callable[[], bool] = bool) -> Iterator[None]:
    """Shut the connection down if the block lasts past a monotonic deadline, or `cancelled` becomes true.

    A socket's own timeout is for each read, so it does not stop a server that sends one byte at a time.
    """
    done = threading.Event()

    def watch() -> None:
        while not done.wait(min(0.1, deadline - time.monotonic())):
            if cancelled() or time.monotonic() >= deadline:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
                return

    start_thread("connection deadline", watch)
    try:
        yield
    finally:
        done.set()
