"""Seeing one process tree to its end: draining its output, watching the clock, and stopping it when told."""

import math
import os
import select
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from homing_pigeon.execution.output import StreamWriter
from homing_pigeon.execution.process import ProcessTree
from homing_pigeon.execution.run import Halt

TERM_GRACE_SEC = 1
_READ_BYTES = 65536
_MOST_LEFTOVER_READS = 32  # more than a pipe holds, and an end even if something still writes to it


class CancelToken:
    """How any thread ends a job. The first reason given is the one that counts."""

    def __init__(self) -> None:
        self.halt: Halt | None = None
        self.detail: str | None = None
        self._lock = threading.Lock()
        self._pulled, self._cord = os.pipe()

    def cancel(self, halt: Halt, detail: str | None = None) -> None:
        with self._lock:
            if self.halt is None and self._cord >= 0:
                self.halt, self.detail = halt, detail
                os.write(self._cord, b".")

    def fileno(self) -> int:
        return self._pulled

    def close(self) -> None:
        with self._lock:
            os.close(self._pulled)
            os.close(self._cord)
            self._cord = -1


@dataclass
class PeriodicCheck:
    """Calls `look` this often while a job runs, counting across a runbook's steps. `look` may cancel the job."""

    every_sec: float = math.inf
    look: Callable[[ProcessTree], None] = lambda _tree: None

    def __post_init__(self) -> None:
        self.due = time.monotonic() + self.every_sec

    def run_if_due(self, tree: ProcessTree) -> None:
        if time.monotonic() >= self.due:
            self.look(tree)
            self.due = time.monotonic() + self.every_sec


def wait_for_exit(
    tree: ProcessTree,
    pipes: Mapping[int, StreamWriter],
    deadline: float,
    cancel_token: CancelToken,
    periodic_check: PeriodicCheck,
) -> bool:
    """Return when the main process has ended: True if we ended it."""
    poll = select.poll()
    for descriptor in (*pipes, tree.fileno(), cancel_token.fileno()):
        poll.register(descriptor, select.POLLIN)
    kill_at, stopping = math.inf, False
    while True:
        alarm = kill_at if stopping else min(deadline, periodic_check.due)
        ready = dict(poll.poll(max(0, min(alarm - time.monotonic(), 3600)) * 1000))
        for descriptor in ready.keys() & pipes.keys():
            if not _copy(descriptor, pipes[descriptor], cancel_token):
                poll.unregister(descriptor)
        if tree.fileno() in ready:
            return stopping
        now = time.monotonic()
        if now >= deadline:
            cancel_token.cancel("timed_out")
        if cancel_token.halt is None:
            periodic_check.run_if_due(tree)
        if cancel_token.halt is not None and not stopping:
            poll.unregister(cancel_token.fileno())
            stopping, kill_at = True, now  # a job that tripped a wire gets no time to tidy up
            if cancel_token.halt != "remediated":
                tree.terminate()
                kill_at += TERM_GRACE_SEC
        if now >= kill_at:
            tree.kill()
            kill_at = math.inf


def drain(pipes: Mapping[int, StreamWriter], cancel_token: CancelToken) -> None:
    """Take what the dead tree left in its pipes."""
    for descriptor, writer in pipes.items():
        os.set_blocking(descriptor, False)
        for _ in range(_MOST_LEFTOVER_READS):
            if not _copy(descriptor, writer, cancel_token):
                break


def _copy(descriptor: int, writer: StreamWriter, cancel_token: CancelToken) -> bool:
    try:
        data = os.read(descriptor, _READ_BYTES)
    except BlockingIOError:
        return False
    try:
        writer.write(data)
    except OSError as error:
        cancel_token.cancel("aborted", f"its output could not be stored: {error.strerror}")
    return bool(data)
