"""The runner: builds every part, recovers from the last stop, and runs until told to stop."""

import logging
import signal
import threading
import time
from contextlib import suppress
from functools import partial
from typing import Any

from homing_pigeon import __version__
from homing_pigeon.config.watch import watch_config
from homing_pigeon.context import AppContext
from homing_pigeon.control.health import Health
from homing_pigeon.control.registry import Control, OwnerDecided
from homing_pigeon.control.server import ControlServer
from homing_pigeon.disclosure.redaction import redactor_for
from homing_pigeon.disclosure.service import Disclosure
from homing_pigeon.errors import ConfigError
from homing_pigeon.events import JobHeld
from homing_pigeon.execution.backends.selection import open_backend
from homing_pigeon.handlers import dispatch, query
from homing_pigeon.handlers.refusals import Refusals
from homing_pigeon.handlers.request import Services
from homing_pigeon.jobs.results import Results
from homing_pigeon.jobs.running import ProgramRunner
from homing_pigeon.jobs.service import Jobs
from homing_pigeon.jobs.tracking import index_offered_folders, recover_offered_folders, sweep_changes
from homing_pigeon.llm.client import LocalModel
from homing_pigeon.oracle.review import Reviewer
from homing_pigeon.oracle.watch import Watch
from homing_pigeon.owner.service import OwnerService
from homing_pigeon.runner.delivery import Delivery
from homing_pigeon.runner.intake import TransportIntake
from homing_pigeon.runner.sweep import Sweeper
from homing_pigeon.runner.wakeup import WakeupPipe
from homing_pigeon.senses.service import Senses
from homing_pigeon.store.database import StoreError
from homing_pigeon.store.jobs import Ledger
from homing_pigeon.store.pause import is_paused
from homing_pigeon.store.rollback import RollbackGuard
from homing_pigeon.store.salvage import check_readable
from homing_pigeon.threads import Thread, start_thread
from homing_pigeon.transports.registry import open_box_transport

log = logging.getLogger(__name__)

_STOPPED = "the runner was stopped while it ran"
_FLUSH_SEC = 4  # for each of: ended jobs to be answered, and answers to be sent


class Runner:
    """The running box. Build it while holding the state folder's lock."""

    def __init__(self, context: AppContext, control: ControlServer, *, allow_cleartext: bool) -> None:
        names = list(dict.fromkeys(context.settings.transports))
        self._context, self._control, self._allow_cleartext = context, control, allow_cleartext
        Ledger(context.db).check()
        check_readable(context.db)
        self._health = Health(context, names)
        self._transports = {name: open_box_transport(name, context) for name in names}
        backend, model = open_backend(context.config), LocalModel(context, redactor_for)
        rollback_guard = RollbackGuard(context.db)
        rollback_guard.check_ledger()
        self._senses = Senses(context, model)
        reviewer, watch = Reviewer(context, model), Watch(context, model)
        disclosure = Disclosure(context, model, self._senses.query)
        self._programs, self._results = ProgramRunner(context, backend, watch), Results(context, disclosure)
        self._jobs = Jobs(context, reviewer, self._programs, self._results, rollback_guard)
        mail: Any = self._transports.get("email")
        self._owner = OwnerService(context, model, mail, self._jobs)
        self._services = Services(context, self._jobs, self._senses, Refusals(context))
        self._deliveries = {
            name: Delivery(context, name, transport, self._results.replies)
            for name, transport in self._transports.items()
        }
        swept = (disclosure, reviewer, watch, self._senses, self._jobs.approvals, self._owner)
        sweeps = [part.sweep for part in swept]
        self._sweeper = Sweeper(context, rollback_guard, [*sweeps, partial(sweep_changes, context)])
        self._wakeup = WakeupPipe()
        self._sent_all = threading.Event()
        self._sending: list[Thread] = []
        self._second_signal = False

    def serve(self) -> None:
        context = self._context
        if context.settings.metrics.port:
            from homing_pigeon.runner.exporter import start_exporter

            start_exporter(context, self._health)
        self._begin()
        self._senses.start()
        for name in self._transports:
            self._start_receiving(name)
        backend = self._programs.backend
        backend.start(lambda: self._jobs.queue.queued, context.stopping)
        start_thread("config", partial(watch_config, context.config, context.stopping), retry_until=context.stopping)
        start_thread("folder index", partial(index_offered_folders, context))
        start_thread("sweep", self._sweeper.keep_sweeping, retry_until=context.stopping)
        log.info("pigeon %s ready on %s; jobs are %s", __version__, ", ".join(self._transports), backend.description)
        while not context.stopping.is_set():
            self._start_added_transports()
            self._wakeup.wait(self._apply_owner_decisions())
        self._end()

    def serve_once(self) -> None:
        """Take what is waiting, answer it, and return."""
        self._begin()
        try:
            self._apply_owner_decisions()
            for name, transport in self._transports.items():
                transport.drain(self._intake(name), consume=True)
            self._sweeper.sweep(self._sweeper.believed_time())
        finally:
            while not (self._jobs.queue.wait_until_idle(0.2) or self._context.stopping.is_set()):
                self._apply_owner_decisions()
            self._results.slow_queries.wait_until_idle(None)
            self._end(send_everything=not self._context.stopping.is_set())

    def _begin(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, getattr(signal, "SIGBREAK", signal.SIGINT)):  # Ctrl-Break
            signal.signal(number, self._on_signal)
        signal.set_wakeup_fd(self._wakeup.writer, warn_on_full_buffer=False)
        self._context.events.subscribe(JobHeld, lambda _held: self._wakeup.wake())
        self._context.config.on_reload(lambda _settings, _loaded: self._wakeup.wake())
        self._owner.start()
        recover_offered_folders(self._context)
        self._jobs.recover()
        query.resume(self._services)
        self._context.events.subscribe(OwnerDecided, lambda _event: self._act_on_decisions())
        self._control.start(lambda by: Control(self._context, by, self._jobs))
        for name in self._deliveries:
            self._start_sending(name)

    def _start_receiving(self, name: str) -> None:
        stopping = self._context.stopping
        receive = partial(self._transports[name].receive, self._intake(name), stopping)
        start_thread(name, receive, retry_until=stopping, on_failure=partial(self._note_failure, name))

    def _start_sending(self, name: str) -> None:
        send = partial(self._deliveries[name].work, self._sent_all)
        self._sending.append(start_thread(f"sending by {name}", send, retry_until=self._sent_all))

    def _start_added_transports(self) -> None:
        """Start a transport that a reload has added to the settings in force, which only `file` can be."""
        context = self._context
        for name in set(context.settings.transports) - self._transports.keys():
            self._health.add(name)
            try:
                transport = open_box_transport(name, context)
            except ConfigError as error:
                log.error("%s", error)
                self._note_failure(name, error)
                continue
            # New dictionaries, since other threads may be walking the old ones.
            self._transports = self._transports | {name: transport}
            self._deliveries = self._deliveries | {name: Delivery(context, name, transport, self._results.replies)}
            self._start_sending(name)
            self._start_receiving(name)
            log.info("now taking jobs on %s too", name)

    def _act_on_decisions(self) -> None:
        self._context.principals.all()  # records the keys, so that one can be revoked while the config is broken
        self._jobs.apply_owner_decisions()
        for delivery in self._deliveries.values():
            delivery.wake()

    def _apply_owner_decisions(self) -> float:
        """Act on the owner's decisions from the main thread. Return the time until it must be called again."""
        try:
            self._act_on_decisions()
            expiry = self._jobs.approvals.next_expiry()
        except StoreError as error:
            log.error("%s", error)
            return 30
        return 3600 if expiry is None else min(3600, expiry - time.time() + 0.01)

    def _end(self, *, send_everything: bool = False) -> None:
        self._context.stopping.set()
        log.info("stopping: no more jobs are taken")
        for transport in self._transports.values():
            transport.wake()
        self._senses.stop()
        deadline = time.monotonic() + self._context.settings.shutdown_grace_sec
        while not self._jobs.queue.wait_until_idle(0.1) and time.monotonic() < deadline and not self._second_signal:
            continue
        self._jobs.queue.halt_all("interrupted", _STOPPED)
        deadline = time.monotonic() + _FLUSH_SEC
        self._jobs.services.end_all(_STOPPED, _FLUSH_SEC)  # only now, since the jobs may have needed them
        self._jobs.queue.wait_until_idle(max(0, deadline - time.monotonic()))
        self._results.slow_queries.wait_until_idle(max(0, deadline - time.monotonic()))
        self._sent_all.set()
        for delivery in self._deliveries.values():
            delivery.wake()
        deadline = time.monotonic() + (3600 if send_everything else _FLUSH_SEC)
        for thread in self._sending:
            thread.join(max(0, deadline - time.monotonic()))
        self._owner.stop()
        if not any(thread.is_alive() for thread in self._sending):
            for transport in self._transports.values():
                transport.close()
        log.info("stopped")

    def _on_signal(self, *_: object) -> None:
        """Begin to stop. The first signal gives running jobs their grace period, and a second ends them at once."""
        self._second_signal = self._context.stopping.is_set()
        self._context.stopping.set()

    def _intake(self, name: str) -> TransportIntake:
        return TransportIntake(
            self._context,
            name,
            self._allow_cleartext,
            self._services.refusals,
            answer=partial(dispatch, services=self._services),
            alive=partial(self._health.alive, name),
            wait_for_worker=self._wait_for_worker,
            retry_replies=self._deliveries[name].hasten,
            one_commit_for=self._jobs.one_commit_for,
        )

    def _wait_for_worker(self, timeout: float) -> bool:
        if is_paused(self._context.db):  # it would only reject what the rest of its fleet could run
            self._context.stopping.wait(timeout)
            return False
        return self._jobs.queue.wait_for_worker(timeout)

    def _note_failure(self, name: str, error: Exception) -> None:
        with suppress(StoreError):  # which may be the very failure
            self._health.failed(name, str(error))
