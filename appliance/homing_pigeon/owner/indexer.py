"""Add jobs to the Oracle's memory in the background, so that a search has few left to add."""

import time

from homing_pigeon.context import AppContext
from homing_pigeon.events import JobFinished
from homing_pigeon.periodic import PeriodicTask
from homing_pigeon.store import searchable
from homing_pigeon.store.jobs import Ledger

BACKLOG = 500  # jobs; a search adds this many in a tenth of a second, and a box with fewer saves 4 MB
_WAKE_EVERY = 50  # jobs
_QUIET_SEC = 0.05
_BATCH = 25  # jobs in one step; a job that arrives meanwhile competes with no more than this


class MemoryIndexer:
    """It costs no thread and no import until the ledger has `BACKLOG` jobs. A search adds whatever it has not.

    While jobs come and go it stays `BACKLOG` jobs behind, so that only a long burst pays for it. It then adds no more
    than one for each job that ends, and leaves any older ones, as after a new secret, until the box is quiet.
    """

    def __init__(self, context: AppContext) -> None:
        self._context = context
        self._task = PeriodicTask("memory index", self._step)
        self._newest = 0  # the number of the newest job, at the last step
        self._finished = 0  # jobs since the start
        self._matched = 0  # of those, how many have had one job added for them
        self._quiet_at = 0.0
        context.events.subscribe(JobFinished, self._note_job)
        context.config.on_reload(lambda _settings, _loaded: self._task.wake())  # a new secret empties the index

    def start(self) -> None:
        if searchable.newest_job_number(self._context.db) >= BACKLOG:
            self._task.start()

    def stop(self) -> None:
        self._task.cancel(1)

    def sweep(self) -> None:
        """Drop the entries of records that have been swept."""
        if self._context.db.value("SELECT 1 FROM memory_entries LIMIT 1"):
            from homing_pigeon.owner.memory import forget_expired

            forget_expired(self._context.db)

    def _note_job(self, _event: JobFinished) -> None:
        self._quiet_at = time.monotonic() + _QUIET_SEC
        self._finished += 1
        if self._finished == BACKLOG:
            self._task.start()
        if self._finished % _WAKE_EVERY == 0:
            self._task.wake()

    def _step(self, now: float) -> float | None:
        from homing_pigeon.owner.memory import IndexWriter

        db = self._context.db
        previous, self._newest = self._newest, searchable.newest_job_number(db)
        is_busy = self._newest != previous or time.monotonic() < self._quiet_at  # a job has just arrived or ended
        writer = IndexWriter(self._context)
        reached = max(writer.last_job, searchable.oldest_job_number(db) - 1)
        due = self._newest - reached
        if is_busy:
            due = min(due - Ledger(db).count("received") - BACKLOG, self._finished - self._matched)
        if (count := min(due, _BATCH)) > 0:
            writer.add_jobs(reached + count)
            self._matched = min(self._matched + count, self._finished)
            return now
        if is_busy:
            return now + _QUIET_SEC
        writer.update_unfinished_jobs()
        return None
