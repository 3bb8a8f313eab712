"""The queue of jobs and its worker threads.

Keys take turns. One key's jobs start in order, and jobs that share a workspace never overlap.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from homing_pigeon.config.settings import Settings
from homing_pigeon.context import AppContext
from homing_pigeon.execution.lifetime import CancelToken
from homing_pigeon.execution.run import Halt
from homing_pigeon.jobs.spec import JobSpec
from homing_pigeon.protocol.keys import Key
from homing_pigeon.store.jobs import JobRecord
from homing_pigeon.system.scheduling import favour_throughput
from homing_pigeon.threads import start_thread
from homing_pigeon.workspaces.catalog import concurrency_key

_BURST_BEGINS_AT, _BURST_LASTS_TO = 16, 6  # waiting jobs
_SMALL_BYTES = 2048  # a larger request waits on disk alone


class QueuedJob(NamedTuple):
    record: JobRecord
    needs: str | None  # its `concurrency_key`
    spec: JobSpec | None  # as it was resolved on arrival, if that was kept


@dataclass
class KeyQueue:
    """One key's waiting jobs, oldest first, and what decides when its turn comes."""

    key: Key | None = None
    waiting: dict[int, QueuedJob] = field(default_factory=dict)
    running: int = 0
    last_turn: int = 0

    def may_start(self, settings: Settings) -> bool:
        policy = settings.written_policy(self.key) if self.running and self.key else None
        return policy is None or policy.max_running is None or self.running < policy.max_running


class JobQueue:
    def __init__(self, context: AppContext, work: Callable[[JobRecord, CancelToken, JobSpec | None], None]) -> None:
        self._context, self._work = context, work
        self._changed = threading.Condition()
        self._queues: dict[str, KeyQueue] = {}  # by the principal's id
        self._active: dict[int, tuple[CancelToken, str | None]] = {}
        self._turns = count(1)
        self._threads = 0
        self.queued = 0

    def queued_for(self, principal_id: str) -> int:
        queue = self._queues.get(principal_id)
        return len(queue.waiting) if queue else 0

    def holds(self, record: JobRecord) -> bool:
        """Whether the job waits for a worker, or has one."""
        with self._changed:
            return record.seq in self._active or record.seq in self._queues.get(record.key, KeyQueue()).waiting

    def add(self, record: JobRecord, spec: JobSpec | None = None) -> None:
        principals = [spec.principal] if spec else self._context.principals.all()
        key = next((each.key for each in principals if each.id == record.key), None)
        settings = self._context.config.last_read
        with self._changed:
            queue = self._queues.setdefault(record.key, KeyQueue())
            self.queued += record.seq not in queue.waiting
            self._note_backlog()
            queue.key = key
            needs = concurrency_key(record.key, record.workspace, settings)
            queue.waiting[record.seq] = QueuedJob(record, needs, spec if record.stored_bytes <= _SMALL_BYTES else None)
            while self._threads < min(settings.workers, self.queued + len(self._active)):
                self._threads += 1
                start_thread(f"worker {self._threads}", self._keep_working, retry_until=self._context.stopping)
            self._changed.notify_all()

    def wake(self) -> None:
        """Have idle workers look at the queue again, since the owner may have raised a limit."""
        with self._changed:
            self._changed.notify_all()

    def halt(self, record: JobRecord, halt: Halt, detail: str | None = None) -> None:
        with self._changed:
            self._remove(record)
            if record.seq in self._active:
                self._active[record.seq][0].cancel(halt, detail)
            self._changed.notify_all()

    def halt_all(self, halt: Halt, detail: str) -> None:
        with self._changed:
            for cancel_token, _ in self._active.values():
                cancel_token.cancel(halt, detail)

    def wait_for_worker(self, timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(self._has_spare_worker, timeout)

    def wait_until_idle(self, timeout: float | None) -> bool:
        """Once the box is stopping, queued jobs do not count: they stay in the ledger for the next start."""
        with self._changed:
            return self._changed.wait_for(
                lambda: not self._active and (not self.queued or self._context.stopping.is_set()), timeout
            )

    def _keep_working(self) -> None:
        while True:
            with self._turn() as (job, cancel_token):
                self._work(job.record, cancel_token, job.spec)

    @contextmanager
    def _turn(self) -> Iterator[tuple[QueuedJob, CancelToken]]:
        with closing(CancelToken()) as cancel_token:
            with self._changed:
                while (job := self._next_to_start()) is None:
                    self._changed.wait()
                record, queue = job.record, self._queues[job.record.key]
                self._remove(record)
                self._active[record.seq] = cancel_token, job.needs
                queue.running += 1
                queue.last_turn = next(self._turns)
                self._changed.notify_all()
            try:
                yield job, cancel_token
            finally:
                with self._changed:
                    del self._active[record.seq]
                    queue.running -= 1
                    self._changed.notify_all()

    def _remove(self, record: JobRecord) -> None:
        if (queue := self._queues.get(record.key)) and queue.waiting.pop(record.seq, None):
            self.queued -= 1
            self._note_backlog()

    def _note_backlog(self) -> None:
        """A burst ends a little before the queue does, so that the last replies are not held back."""
        in_burst = self._context.in_burst
        if self.queued >= _BURST_BEGINS_AT and not in_burst.is_set():
            in_burst.set()
            favour_throughput(True)
        elif self.queued < _BURST_LASTS_TO and in_burst.is_set():
            in_burst.clear()
            favour_throughput(False)

    def _has_spare_worker(self) -> bool:
        settings = self._context.settings
        return self._has_room(settings) and self._next(settings) is None

    def _next_to_start(self) -> QueuedJob | None:
        if not self.queued:
            return None
        settings = self._context.settings
        return self._next(settings) if self._has_room(settings) else None

    def _has_room(self, settings: Settings) -> bool:
        return not self._context.stopping.is_set() and len(self._active) < settings.workers

    def _next(self, settings: Settings) -> QueuedJob | None:
        """The oldest job that can start, of the key that runs the fewest and then has waited longest for a turn."""
        busy = {needs for _, needs in self._active.values()} - {None}
        queues = [queue for queue in self._queues.values() if queue.waiting and queue.may_start(settings)]
        for queue in sorted(queues, key=lambda queue: (queue.running, queue.last_turn)):
            for seq, job in queue.waiting.items():
                if job.needs not in busy and seq not in self._active:
                    return job
        return None
