"""The runner: builds every part, recovers from the last stop, and runs until told to stop."""

import logging
import signal
import threading
import time
from contextlib import suppress
from functools import partial
from typing import Any

from homing_pigeon import __version__
from homing_pigeon.context import AppContext
from homing_pigeon.disclosure import Disclosure
from homing_pigeon.disclosure.redaction import redactor_for
from homing_pigeon.events import JobHeld
from homing_pigeon.execution.backends.bubblewrap import kill_strays
from homing_pigeon.execution.backends.pool import SandboxPool
from homing_pigeon.handlers.job import PAUSED, Admissions
from homing_pigeon.handlers.query import Questions
from homing_pigeon.handlers.refusals import Refusals
from homing_pigeon.jobs.approval import Approvals
from homing_pigeon.jobs.queue import JobQueue
from homing_pigeon.jobs.replies import Replies
from homing_pigeon.jobs.slow_queries import SlowQueryPool
from homing_pigeon.jobs.worker import Worker
from homing_pigeon.llm.client import LocalModel
from homing_pigeon.oracle.review import Reviewer
from homing_pigeon.oracle.watch import Watch
from homing_pigeon.owner.service import OwnerService
from homing_pigeon.runner.delivery import Delivery
from homing_pigeon.runner.health import Health
from homing_pigeon.runner.intake import TransportIntake, VerifiedRequest
from homing_pigeon.runner.startup import open_sandbox_builder
from homing_pigeon.runner.sweep import Sweeper
from homing_pigeon.senses.service import Senses
from homing_pigeon.store.database import StoreError
from homing_pigeon.store.jobs import Ledger
from homing_pigeon.store.pause import is_paused
from homing_pigeon.store.revocations import revoked_keys
from homing_pigeon.store.rollback import RollbackGuard
from homing_pigeon.store.salvage import check_readable
from homing_pigeon.store.wakeup import WakeupPipe, wake_runner
from homing_pigeon.threads import Thread, start_thread
from homing_pigeon.transports.interface import Receipt
from homing_pigeon.transports.registry import open_transport

log = logging.getLogger(__name__)

_LAST_WORDS_SEC = 4  # for each of: ended jobs to be answered, and answers to be sent


class Runner:
    """Build it while holding the state folder's lock."""

    def __init__(self, context: AppContext, *, allow_cleartext: bool) -> None:
        settings, names = context.settings, list(dict.fromkeys(context.settings.transports))
        self._context, self._allow_cleartext, self._ledger = context, allow_cleartext, Ledger(context.db)
        self._ledger.check()
        check_readable(context.db)
        self._health = Health(context, names)
        self._transports = {
            name: open_transport(name, settings, context.db, context.events, context.config.loaded.files)
            for name in names
        }
        builder, model, rollback_guard = (
            open_sandbox_builder(context),
            LocalModel(context, redactor_for),
            RollbackGuard(context.db),
        )
        rollback_guard.check_ledger()
        self._senses, self._approvals = Senses(context, model), Approvals(context)
        mail: Any = self._transports.get("email")
        self._owner = OwnerService(context, model, mail)
        disclosure, reviewer, watch = (
            Disclosure(context, model, self._senses.query),
            Reviewer(context, model),
            Watch(context, model),
        )
        self._replies, self._refusals, self._slow_queries = (
            Replies(context, disclosure),
            Refusals(context),
            SlowQueryPool(),
        )
        self._worker = Worker(
            context,
            self._ledger,
            rollback_guard,
            builder,
            SandboxPool(builder),
            reviewer,
            self._approvals,
            watch,
            disclosure,
            self._replies,
            self._slow_queries,
        )
        self._scheduler = JobQueue(context, self._worker.work)
        self._admissions = Admissions(
            context, builder, rollback_guard, self._replies, self._scheduler, self._senses, self._refusals
        )
        self._questions = Questions(
            context, disclosure, self._replies, self._scheduler, self._slow_queries, self._refusals
        )
        self._deliveries = {
            name: Delivery(context, name, pipe, self._replies) for name, pipe in self._transports.items()
        }
        sweeping = (disclosure, reviewer, watch, self._senses, self._approvals, self._owner)
        self._sweeper = Sweeper(context, rollback_guard, [part.sweep for part in sweeping])
        self._wakeup = WakeupPipe(settings.base_dir)
        self._sent_all = threading.Event()
        self._sending: list[Thread] = []
        self._hurried = False

    def serve(self) -> None:
        context = self._context
        if context.settings.metrics.port:
            from homing_pigeon.runner.exporter import start_exporter

            start_exporter(context, self._health)
        self._begin()
        self._senses.start()
        for name, transport in self._transports.items():
            receive = partial(transport.receive, self._door(name), context.stopping)
            start_thread(name, receive, retry_until=context.stopping, on_failure=partial(self._note_failure, name))
        start_thread(
            "spare sandbox",
            partial(self._worker.pool.keep_ready, lambda: self._scheduler.queued),
            retry_until=context.stopping,
        )
        start_thread("sweep", self._sweeper.keep_sweeping, retry_until=context.stopping)
        sandbox = "sandboxed" if context.settings.sandboxed else "NOT sandboxed"
        log.info("pigeon %s ready on %s; jobs are %s", __version__, ", ".join(self._transports), sandbox)
        while not context.stopping.is_set():
            self._wakeup.wait(self._heed_owner())
        self._end()

    def serve_once(self) -> None:
        """Take what is waiting, answer it, and return."""
        self._begin()
        try:
            self._heed_owner()
            for name, transport in self._transports.items():
                transport.drain(self._door(name), consume=True)
            self._sweeper.sweep(self._sweeper.believed_time())
        finally:
            while not (self._scheduler.wait_until_idle(0.2) or self._context.stopping.is_set()):
                self._heed_owner()
            self._slow_queries.wait_until_clear(None)
            self._end(patient=not self._context.stopping.is_set())

    def _begin(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        signal.set_wakeup_fd(self._wakeup.descriptor, warn_on_full_buffer=False)
        self._context.events.subscribe(JobHeld, lambda _held: wake_runner(self._context.settings.base_dir))
        self._owner.start()
        self._recover()
        for name, delivery in self._deliveries.items():
            self._sending.append(
                start_thread(f"sending by {name}", partial(delivery.work, self._sent_all), retry_until=self._sent_all)
            )

    def _recover(self) -> None:
        if started := self._ledger.in_state("started"):
            kill_strays(self._worker.builder.folder)
        for record in started:
            self._worker.give_up(record, "the runner died while it ran; it is not run again")
        for record in self._ledger.in_state("received"):
            self._scheduler.submit(record)

    def _heed_owner(self) -> float:
        """Act on what commands have written to the database. Returns the time until the next look is due."""
        try:
            for record, refusal in self._approvals.due(time.time()):
                if refusal is not None:
                    self._replies.reject(record, refusal)
                elif self._ledger.release(record):
                    self._scheduler.submit(record)
            if is_paused(self._context.db):
                self._stop_jobs_for_pause()
            revoked = revoked_keys(self._context.db)
            for record in self._ledger.in_state("started"):
                if record.key in revoked:
                    self._scheduler.halt(record, "cancelled")
            expiry = self._approvals.next_expiry()
        except StoreError as error:
            log.error("%s", error)
            return 30
        for delivery in self._deliveries.values():
            delivery.wake()
        return 3600 if expiry is None else min(3600, expiry - time.time() + 0.01)

    def _stop_jobs_for_pause(self) -> None:
        with self._context.db.transaction():
            waiting = [*self._ledger.in_state("received"), *self._ledger.in_state("held")]
            for record in waiting:
                self._replies.reject(record, PAUSED)
        self._scheduler.halt_all("cancelled", PAUSED)
        for record in waiting:
            self._scheduler.halt(record, "cancelled")

    def _end(self, *, patient: bool = False) -> None:
        self._context.stopping.set()
        log.info("stopping: no more jobs are taken")
        for transport in self._transports.values():
            transport.wake()
        self._senses.stop()
        deadline = time.monotonic() + self._context.settings.shutdown_grace_sec
        while not self._scheduler.wait_until_idle(0.1) and time.monotonic() < deadline and not self._hurried:
            continue
        self._scheduler.halt_all("interrupted", "the runner was stopped while it ran")
        deadline = time.monotonic() + _LAST_WORDS_SEC
        self._scheduler.wait_until_idle(_LAST_WORDS_SEC)
        self._slow_queries.wait_until_clear(max(0, deadline - time.monotonic()))
        self._sent_all.set()
        for delivery in self._deliveries.values():
            delivery.wake()
        deadline = time.monotonic() + (3600 if patient else _LAST_WORDS_SEC)
        for thread in self._sending:
            thread.join(max(0, deadline - time.monotonic()))
        self._owner.stop()
        if not any(thread.is_alive() for thread in self._sending):
            for transport in self._transports.values():
                transport.close()
        log.info("stopped")

    def _on_signal(self, *_: object) -> None:
        """The first gives running jobs their grace period, and a second ends them at once."""
        self._hurried = self._context.stopping.is_set()
        self._context.stopping.set()

    def _door(self, name: str) -> TransportIntake:
        alive, hasten = partial(self._health.alive, name), self._deliveries[name].hasten
        wait, together = self._wait_for_worker, self._admissions.together
        return TransportIntake(
            self._context, name, self._allow_cleartext, self._refusals, self._answer, alive, wait, hasten, together
        )

    def _wait_for_worker(self, timeout: float) -> bool:
        if is_paused(self._context.db):  # it would only reject what the rest of its fleet could run
            self._context.stopping.wait(timeout)
            return False
        return self._scheduler.wait_for_worker(timeout)

    def _answer(self, request: VerifiedRequest) -> Receipt:
        return (self._admissions if request.subject.verb == "job" else self._questions).take(request)

    def _note_failure(self, name: str, error: Exception) -> None:
        with suppress(StoreError):  # which may be the very failure
            self._health.failed(name, str(error))
