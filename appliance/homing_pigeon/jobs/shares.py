"""Decide whether a key has room for one more job, in the queue and in the hour."""

import math
import time

from homing_pigeon.config.settings import Settings
from homing_pigeon.jobs.queue import JobQueue
from homing_pigeon.jobs.spec import JobSpec
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.store.database import Database
from homing_pigeon.store.jobs import Ledger

_HOUR_SEC = 3600


class Shares:
    def __init__(self, db: Database, queue: JobQueue) -> None:
        self._db, self._ledger, self._queue = db, Ledger(db), queue

    def room_for_any_key(self, settings: Settings) -> int:
        """How many more jobs are sure to find room in the queue, whichever keys send them."""
        own_limits = (policy.max_queued for policy in settings.key_policies.values() if policy.max_queued)
        return min([settings.max_queued_jobs, *own_limits]) - self._queue.queued - self._ledger.count("held")

    def refusal(self, spec: JobSpec) -> Rejection | None:
        """Why the job's key may not add it now, if it may not."""
        return self._queue_refusal(spec) or self._hourly_refusal(spec)

    def note_accepted(self, spec: JobSpec) -> None:
        """Count the job towards its key's hourly limit. Call it in the transaction that accepts the job."""
        if spec.policy.max_jobs_per_hour:
            now = time.time()
            self._db.execute(
                "DELETE FROM accepted_jobs WHERE key = ? AND at <= ?", (spec.principal.id, now - _HOUR_SEC)
            )
            self._db.execute("INSERT INTO accepted_jobs VALUES (?, ?)", (spec.principal.id, now))

    def _queue_refusal(self, spec: JobSpec) -> Rejection | None:
        settings, key, own_limit = spec.settings, spec.principal.id, spec.policy.max_queued
        if self.room_for_any_key(settings) > 0:
            return None
        waiting = self._queue.queued_for(key) + self._ledger.count_held_of(key)
        if own_limit and waiting >= own_limit:
            return Rejection(f"this key has max_queued ({own_limit}) jobs waiting; send it again later", "quota")
        most = settings.max_queued_jobs
        # A key keeps its equal part of a queue that others have filled, so the total stays under twice the limit.
        if self._queue.queued + self._ledger.count("held") >= most and waiting >= most / len(list(settings.keyring)):
            return Rejection(f"max_queued_jobs ({most}) are waiting; send it again later", "quota")
        return None

    def _hourly_refusal(self, spec: JobSpec) -> Rejection | None:
        if not (most := spec.policy.max_jobs_per_hour):
            return None
        sql = "SELECT at FROM accepted_jobs WHERE key = ? ORDER BY at DESC LIMIT 1 OFFSET ?"
        oldest_counted = self._db.value(sql, (spec.principal.id, most - 1))
        if oldest_counted is None or (wait := oldest_counted + _HOUR_SEC - time.time()) <= 0:
            return None
        again = f"send it again in {math.ceil(wait / 60)} min"
        return Rejection(f"this key has sent max_jobs_per_hour ({most}) in the last hour; {again}", "rate_limit")
