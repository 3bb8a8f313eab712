"""Wait for one process tree to end: copy its output, watch the clock, and stop it when asked."""

import math
import os
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from homing_pigeon.execution.output import StreamWriter
from homing_pigeon.execution.process import ProcessTree
from homing_pigeon.execution.run import Halt
from homing_pigeon.system.pipes import POLLIN, pipe, poll, read, set_blocking

TERM_GRACE_SEC = 1
_READ_BYTES = 65536
_MOST_LEFTOVER_READS = 32  # enough to empty a pipe, and a bound in case something still writes to it


class CancelToken:
    """Lets any thread end a job. The first reason given counts, and `fileno` becomes readable."""

    def __init__(self) -> None:
        self.halt: Halt | None = None
        self.detail: str | None = None
        self._lock = threading.Lock()
        self._read_end, self._write_end = pipe()

    def cancel(self, halt: Halt, detail: str | None = None) -> None:
        with self._lock:
            if self.halt is None and self._write_end >= 0:
                self.halt, self.detail = halt, detail
                os.write(self._write_end, b".")

    def fileno(self) -> int:
        return self._read_end

    def close(self) -> None:
        with self._lock:
            os.close(self._read_end)
            os.close(self._write_end)
            self._write_end = -1


@dataclass
class PeriodicCheck:
    """Calls `look` this often while a job runs, counting across a runbook's steps. `look` may cancel the job."""

    every_sec: float = math.inf
    look: Callable[[ProcessTree], None] = lambda _tree: None

    def __post_init__(self) -> None:
        self.due = time.monotonic() + self.every_sec

    def run_if_due(self, tree: ProcessTree, cancel_token: CancelToken) -> None:
        if time.monotonic() >= self.due:
            if excess := tree.exceeded_limit():
                cancel_token.cancel("aborted", excess)
            self.look(tree)
            self.due = time.monotonic() + self.every_sec


def wait_for_exit(
    tree: ProcessTree,
    pipes: dict[int, StreamWriter],
    deadline: float,
    cancel_token: CancelToken,
    periodic_check: PeriodicCheck,
) -> bool:
    """Copy output until the main process has ended. Returns whether the runner ended it.

    A pipe that reaches its end is taken out of `pipes`.
    """
    waiter = poll()
    for descriptor in (*pipes, tree.fileno(), cancel_token.fileno()):
        waiter.register(descriptor, POLLIN)
    kill_at, stopping = math.inf, False
    while True:
        alarm = kill_at if stopping else min(deadline, periodic_check.due)
        ready = dict(waiter.poll(max(0, min(alarm - time.monotonic(), 3600)) * 1000))
        for descriptor in ready.keys() & pipes.keys():
            if not _copy(descriptor, pipes[descriptor], cancel_token):
                waiter.unregister(descriptor)
                del pipes[descriptor]
        if tree.fileno() in ready:
            return stopping
        now = time.monotonic()
        if now >= deadline:
            cancel_token.cancel("timed_out")
        if cancel_token.halt is None:
            periodic_check.run_if_due(tree, cancel_token)
        if cancel_token.halt is not None and not stopping:
            waiter.unregister(cancel_token.fileno())
            stopping, kill_at = True, now
            if cancel_token.halt != "remediated":  # a job that tripped a wire gets no time to tidy up
                tree.terminate()
                kill_at += TERM_GRACE_SEC
        if now >= kill_at:
            tree.kill()
            kill_at = math.inf


def drain(pipes: Mapping[int, StreamWriter], cancel_token: CancelToken) -> None:
    """Copy the output that is still in the pipes after the tree has ended."""
    for descriptor, writer in pipes.items():
        set_blocking(descriptor, False)
        for _ in range(_MOST_LEFTOVER_READS):
            if not _copy(descriptor, writer, cancel_token):
                break


def _copy(descriptor: int, writer: StreamWriter, cancel_token: CancelToken) -> bool:
    try:
        data = read(descriptor, _READ_BYTES)
    except BlockingIOError:
        return False
    try:
        writer.write(data)
    except OSError as error:
        cancel_token.cancel("aborted", f"its output could not be stored: {error.strerror}")
    return bool(data)
