"""Forgetting what is old, and keeping the state folder under its cap."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from homing_pigeon.context import AppContext
from homing_pigeon.events import JobFinished
from homing_pigeon.protocol.admission import ANSWER_WITHIN_SEC
from homing_pigeon.runner.allocator import release_free_memory
from homing_pigeon.store.answered import Answered
from homing_pigeon.store.database import StoreError
from homing_pigeon.store.jobs import JobRecord, Ledger
from homing_pigeon.store.kv import KeyValueStore
from homing_pigeon.store.outbox import Outbox
from homing_pigeon.store.rollback import RollbackGuard
from homing_pigeon.workspaces.catalog import list_homes, list_workspaces
from homing_pigeon.workspaces.partial import PartialFiles, transfers_folder
from homing_pigeon.workspaces.trees import remove_tree

log = logging.getLogger(__name__)

DAY_SEC = 86_400
GIVEN_UP_KEPT_SEC = 30 * DAY_SEC
_EVERY_SEC = 3600
_BATCH = 200
# What a job costs beyond its texts and output: its rows, and the blocks of its folder and files.
_OVERHEAD_BYTES = 12 * 1024
# Of the cap. The rest is for growth between sweeps, remembered ids, the database's log and the inbox's `done`.
_JOBS_SHARE = 0.6


class Sweeper:
    def __init__(
        self, context: AppContext, rollback_guard: RollbackGuard, others: Sequence[Callable[[float], object]]
    ) -> None:
        self._context, self._rollback_guard, self._others = context, rollback_guard, others
        self._ledger = Ledger(context.db)
        self._sweep_due = threading.Event()
        self._grown_bytes = 0
        context.events.subscribe(JobFinished, self._note_growth)

    def keep_sweeping(self) -> None:
        """Sweep hourly, and whenever jobs have added a tenth of the cap."""
        while True:
            self._sweep_due.clear()
            self._grown_bytes = 0
            self.sweep(self.believed_time())
            release_free_memory()
            self._sweep_due.wait(_EVERY_SEC)

    def believed_time(self) -> float:
        """The time to sweep by.

        A clock that leaps ahead must hold for a day before anything is deleted because of it.
        """
        kv, now = KeyValueStore(self._context.db, "sweep."), time.time()
        believed, leapt_to = kv.get("clock", (now, None))
        if now - believed <= DAY_SEC or (leapt_to is not None and now - leapt_to >= DAY_SEC):
            believed, leapt_to = now, None
        elif leapt_to is None or now < leapt_to:
            days, leapt_to = (now - believed) / DAY_SEC, now
            log.warning(
                "the clock is %.0f days past the last sweep; nothing expires for a day, in case it is wrong", days
            )
        with suppress(StoreError):  # on a full disk, the sweep is what makes room
            kv.set("clock", (believed, leapt_to))
        return float(believed)

    def _note_growth(self, finished: JobFinished) -> None:
        self._grown_bytes += _OVERHEAD_BYTES + finished.stored_bytes
        if self._grown_bytes > self._context.config.last_read.max_state_bytes / 10:
            self._sweep_due.set()

    def sweep(self, now: float) -> None:
        db = self._context.db
        self._sweep_jobs(now)
        self._forget_ids(now)
        self._expire_workspaces(now)
        for folder in self._ledger.orphaned_folders():
            if folder.stat().st_mtime < now - self._context.settings.output_retention_days * DAY_SEC:
                remove_tree(folder)
        Answered(db).sweep(now)
        Outbox(db).forget_given_up(now - GIVEN_UP_KEPT_SEC)
        for sweep in self._others:
            sweep(now)
        db.rows("PRAGMA incremental_vacuum")
        db.rows("PRAGMA shrink_memory")  # the pages that a sweep or a migration read are not those that jobs need

    def _sweep_jobs(self, now: float) -> None:
        """Drop jobs' contents, oldest first: all that are past their time, and then as many as the cap asks for."""
        settings = self._context.settings
        excess = self._ledger.stored_bytes(_OVERHEAD_BYTES) - settings.max_state_bytes * _JOBS_SHARE
        cutoff, count = now - settings.output_retention_days * DAY_SEC, 0
        while not self._context.stopping.is_set():
            batch = []
            for record in self._ledger.oldest_kept(_BATCH):
                if excess > 0 or (record.finished_at or now) < cutoff:
                    excess -= record.stored_bytes + _OVERHEAD_BYTES
                    batch.append(record)
            if not batch:
                break
            self._drop_contents(batch)
            count += len(batch)
        if count:
            log.info("swept the output and texts of %d old jobs", count)

    def _drop_contents(self, records: Sequence[JobRecord]) -> None:
        for record in records:
            remove_tree(self._ledger.folder(record))
        with self._context.db.transaction():
            for record in records:
                self._ledger.drop_contents(record)

    def _forget_ids(self, now: float) -> None:
        """Forget the ids whose messages are too old to pass.

        The rollback guard keeps refusing those messages if the clock goes back.
        """
        cutoff = now - max(ANSWER_WITHIN_SEC, self._context.settings.max_job_age_sec)
        with self._context.db.transaction():
            if newest := self._ledger.forget_issued_before(cutoff):
                self._rollback_guard.forget_until(newest)

    def _expire_workspaces(self, now: float) -> None:
        settings = self._context.settings
        for workspace in (*list_workspaces(settings), *list_homes(settings)):
            with self._context.db.transaction():  # no job can be admitted for it meanwhile
                unused = workspace.used_at < now - settings.workspace_retention_days * DAY_SEC
                if unused and not self._ledger.uses_workspace(workspace.key, workspace.name):
                    log.info("workspace %s has expired", workspace.name)
                    workspace.set_aside()
        for folder in transfers_folder(settings.base_dir).glob("*"):
            PartialFiles(folder).sweep()
        for removed in (settings.base_dir / "workspaces").glob(".removed-*"):
            remove_tree(removed)
