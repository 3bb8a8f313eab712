"""The queue of jobs and its worker threads. Jobs start in order, and those that share a workspace never overlap."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from homing_pigeon.context import AppContext
from homing_pigeon.execution.lifetime import CancelToken
from homing_pigeon.execution.run import Halt
from homing_pigeon.store.jobs import JobRecord
from homing_pigeon.threads import start_thread
from homing_pigeon.workspaces.catalog import concurrency_key


class JobQueue:
    def __init__(self, context: AppContext, work: Callable[[JobRecord, CancelToken], None]) -> None:
        self._context, self._work = context, work
        self._changed = threading.Condition()
        self._queue: dict[int, tuple[JobRecord, str | None]] = {}
        self._active: dict[int, tuple[CancelToken, str | None]] = {}
        self._threads = 0

    @property
    def queued(self) -> int:
        return len(self._queue)

    def add(self, record: JobRecord) -> None:
        settings = self._context.settings
        with self._changed:
            self._queue[record.seq] = record, concurrency_key(record.key, record.workspace, settings)
            while self._threads < min(settings.workers, len(self._queue) + len(self._active)):
                self._threads += 1
                start_thread(f"worker {self._threads}", self._keep_working, retry_until=self._context.stopping)
            self._changed.notify_all()

    def halt(self, record: JobRecord, halt: Halt, detail: str | None = None) -> None:
        with self._changed:
            self._queue.pop(record.seq, None)
            if record.seq in self._active:
                self._active[record.seq][0].cancel(halt, detail)
            self._changed.notify_all()

    def halt_all(self, halt: Halt, detail: str) -> None:
        with self._changed:
            for cancel_token, _ in self._active.values():
                cancel_token.cancel(halt, detail)

    def wait_for_worker(self, timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self._has_room() and self._next() is None, timeout)

    def wait_until_idle(self, timeout: float | None) -> bool:
        """Once the box is stopping, queued jobs do not count: they stay in the ledger for the next start."""
        with self._changed:
            return self._changed.wait_for(
                lambda: not self._active and (not self._queue or self._context.stopping.is_set()), timeout
            )

    def _keep_working(self) -> None:
        while True:
            with self._turn() as (record, cancel_token):
                self._work(record, cancel_token)

    @contextmanager
    def _turn(self) -> Iterator[tuple[JobRecord, CancelToken]]:
        with closing(CancelToken()) as cancel_token:
            with self._changed:
                while (seq := self._next()) is None or not self._has_room():
                    self._changed.wait()
                record, its_key = self._queue.pop(seq)
                self._active[seq] = cancel_token, its_key
                self._changed.notify_all()
            try:
                yield record, cancel_token
            finally:
                with self._changed:
                    del self._active[seq]
                    self._changed.notify_all()

    def _has_room(self) -> bool:
        return not self._context.stopping.is_set() and len(self._active) < self._context.settings.workers

    def _next(self) -> int | None:
        busy = {its_key for _, its_key in self._active.values()} - {None}
        return next(
            (seq for seq, (_, its_key) in self._queue.items() if its_key not in busy and seq not in self._active),
            None,
        )
