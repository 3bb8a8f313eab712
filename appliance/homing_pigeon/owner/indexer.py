"""Add jobs to the Oracle's memory while the box is quiet, so that a search has few left to add."""

import time
from typing import TYPE_CHECKING

from homing_pigeon.context import AppContext
from homing_pigeon.events import JobFinished
from homing_pigeon.periodic import PeriodicTask
from homing_pigeon.store import searchable

if TYPE_CHECKING:
    from homing_pigeon.owner.memory import IndexWriter

BACKLOG = 500  # jobs; a search adds this many in a tenth of a second, and a box with fewer saves 4 MB
_QUIET_SEC = 0.05
_BATCH = 25  # jobs in one step; a job that arrives meanwhile competes with no more than this


class MemoryIndexer:
    """It costs no thread and no import until the ledger has `BACKLOG` jobs. A search adds whatever it has not."""

    def __init__(self, context: AppContext) -> None:
        self._context = context
        self._task = PeriodicTask("memory index", self._step)
        self._reached = 0  # the number of the last job that was looked at
        self._newest = 0  # the number of the newest job, at the last step
        self._writer: IndexWriter | None = None
        self._finished = 0  # jobs since the last wake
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
        if self._finished >= BACKLOG:
            self._finished = 0
            self._task.start()
            self._task.wake()

    def _step(self, now: float) -> float | None:
        db = self._context.db
        previous, self._newest = self._newest, searchable.newest_job_number(db)
        if self._newest != previous or time.monotonic() < self._quiet_at:  # a job has just arrived or ended
            return now + _QUIET_SEC
        from homing_pigeon.owner.memory import IndexWriter

        if self._writer is None or self._writer.settings is not self._context.settings:
            # New settings may have emptied the index, so every job is looked at again.
            self._writer, self._reached = IndexWriter(self._context), searchable.oldest_job_number(db) - 1
        up_to = min(self._reached + _BATCH, self._newest)
        self._writer.add_missing("job", searchable.job_listing(self._reached, up_to))
        self._reached = up_to
        return now if up_to < self._newest else None
