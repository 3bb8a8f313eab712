"""`Jobs`: the one way to make a job, and the ways to end one that is under way."""

import logging
import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from homing_pigeon.context import AppContext
from homing_pigeon.disclosure.findings import Findings
from homing_pigeon.disclosure.outcome import JobOutcome
from homing_pigeon.events import MessageRefused
from homing_pigeon.execution.run import ENDED_BY_RUNNER, Ending, Halt
from homing_pigeon.jobs.access import drop_ended_grants
from homing_pigeon.jobs.approval import Approvals
from homing_pigeon.jobs.kinds import kind_named
from homing_pigeon.jobs.queue import JobQueue
from homing_pigeon.jobs.replies import CANCELLED
from homing_pigeon.jobs.resolving import resolve
from homing_pigeon.jobs.results import Results
from homing_pigeon.jobs.running import ProgramRunner, remove_working_files
from homing_pigeon.jobs.shares import Shares
from homing_pigeon.jobs.spec import JobSpec
from homing_pigeon.jobs.worker import KEY_GONE, Worker
from homing_pigeon.oracle.review import Reviewer
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.store.answered import Answered
from homing_pigeon.store.host_grants import HostGrants
from homing_pigeon.store.jobs import JobRecord, Ledger, Origin
from homing_pigeon.store.kv import sync_earlier_writes
from homing_pigeon.store.pause import PAUSED, is_paused
from homing_pigeon.store.principals import Principal
from homing_pigeon.store.rollback import RollbackGuard
from homing_pigeon.workspaces.trees import disk_is_full

log = logging.getLogger(__name__)

RESEND_EVERY_SEC = 60
_TITLE_CHARS = 120
_START_WAIT_SEC = 0.01
_MAY_BE_UNTIDY = 200  # a job's working files go after its result is stored, so a kill can leave the last jobs' there


@dataclass(frozen=True)
class JobRequest:
    """A job as it was asked for, by somebody who is known to hold a key."""

    job_id: str
    payload: dict[str, Any]
    text: bytes  # the payload as JSON, which the ledger keeps
    digest: str
    issued_at: float
    fault: Rejection | None = None  # set if its message is already known to be unacceptable, as when it has expired

    @property
    def kind(self) -> str:
        return str(self.payload.get("kind", ""))[:40]


class Jobs:
    def __init__(
        self, context: AppContext, reviewer: Reviewer, programs: ProgramRunner, results: Results, guard: RollbackGuard
    ) -> None:
        self._context, self._db, self._ledger = context, context.db, Ledger(context.db)
        self.backend, self._rollback_guard = programs.backend, guard
        self._worker = Worker(context, reviewer, programs, results, guard)
        self.results, self.approvals, self.queue = results, Approvals(context), JobQueue(context, self._worker.work)
        self.services, self._shares = programs.services, Shares(context.db, self.queue)

    def submit(self, request: JobRequest, principal: Principal, origin: Origin) -> None:
        """Record a job, and then queue, answer or reject it. A repeat of a known job runs nothing.

        The record is on disk when this returns, or when the caller's own transaction ends.

        Raises Rejection only if another job has the same id, since that answer cannot be kept under the id.
        """
        settings, spec, fault = self._context.settings, None, request.fault
        granted = HostGrants(self._db).hosts_of(principal.id)
        try:
            spec = None if fault else resolve(request.payload, principal, settings, origin, granted)
        except Rejection as rejection:
            fault = rejection
        may_start_now = spec is not None and not self.queue.queued and self.queue.wait_for_worker(0)
        self._worker.a_job_started.clear()
        # One transaction from the look-up to the insert, so that the same job over two transports is recorded once.
        with self._db.transaction(synced=not may_start_now):
            record = self._admit(request, principal, origin, spec, fault)
            if self._db.is_synced:
                return
        if record is None or not self._starts_soon(record):
            sync_earlier_writes(self._db)

    def report_abandoned(self, request: JobRequest, principal: Principal, origin: Origin) -> None:
        """Answer for a job that a runner of the fleet took before it died. It may have run, so it is not run here."""
        ending = Ending(ENDED_BY_RUNNER, 0, halt="interrupted", detail="the runner that took it has died")
        outcome = JobOutcome(request.job_id, request.kind, request.digest, ending, content={"stdout": "", "stderr": ""})
        with self._db.transaction():
            if not self._ledger.find(request.job_id):
                self.results.replies.finish(self._record(request, principal, origin, None), "interrupted", outcome)

    def one_commit_for(self, count: int) -> AbstractContextManager[None]:
        """Share a commit between the next few jobs. They count as queued only after it, so all must have room."""
        has_room = count <= self._shares.room_for_any_key(self._context.settings)
        return self._db.transaction() if has_room else nullcontext()

    def stop(self, record: JobRecord, reason: str | None = None, halt: Halt | None = "cancelled") -> JobRecord:
        """End a job, or keep it from starting. Returns its record as it stood just before.

        A job that had not started is rejected with `reason`, and marked with `halt`.
        """
        with self._db.transaction():  # so that the job cannot start between our look and our act
            current = self._ledger.find(record.job_id) or record
            self._db.after_commit(lambda: self.queue.halt(current, "cancelled", reason))
            self._db.after_commit(lambda: self.services.halt(current, "cancelled", reason))
            if current.state in ("received", "held"):
                self.results.replies.reject(current, reason or CANCELLED, halt=halt)
        return current

    def apply_owner_decisions(self) -> None:
        """Act on the pause switch, on removed and revoked keys, and on approvals that are decided or have expired."""
        with self._db.transaction():
            paused = is_paused(self._db)
            for principal_id in self._ledger.keys_with_open_jobs():
                if paused or self._context.principals.find(principal_id) is None:
                    for record in self._ledger.open_jobs_of(principal_id):
                        self.stop(record, PAUSED if paused else KEY_GONE, halt=None)
            drop_ended_grants(self._context)
        for record, refusal in self.approvals.due(time.time()):
            if refusal is not None:
                self.results.replies.reject(record, refusal)
            elif self._ledger.release(record):
                self.queue.add(record)
        self.queue.wake()

    def recover(self) -> None:
        """At the runner's start: report the jobs that were running when it died, and queue those that were waiting."""
        self.backend.end_leftovers()
        for record in self._ledger.in_state("started"):
            self.results.give_up(record, "the runner died while it ran; it is not run again", Findings())
            remove_working_files(self._ledger.folder(record))
        for record in self._ledger.last_finished(_MAY_BE_UNTIDY):
            remove_working_files(self._ledger.folder(record))
        for record in self._ledger.in_state("received"):
            remove_working_files(self._ledger.folder(record))
            self.queue.add(record)

    def _admit(
        self, request: JobRequest, principal: Principal, origin: Origin, spec: JobSpec | None, fault: Rejection | None
    ) -> JobRecord | None:
        """Record a new job, and accept or reject it. Returns None for a repeat of a known one."""
        if known := self._ledger.find(request.job_id):
            self._repeat(request, known, origin)
            return None
        record = self._record(request, principal, origin, spec)
        if fault := self._accept(record, spec) if spec else fault:
            refused = MessageRefused(fault.reason, origin.transport, signed=True)
            self._db.after_commit(lambda: self._context.events.publish(refused))
            self.results.replies.reject(record, str(fault))
        return record

    def _accept(self, record: JobRecord, spec: JobSpec) -> Rejection | None:
        """Answer or queue a job that its policy allows. Returns the reason if the box cannot take it now."""
        settings = spec.settings
        if (members := kind_named(spec.kind).answer_at_once(spec, self.backend, self._db)) is not None:
            outcome = JobOutcome(record.job_id, record.kind, record.digest, Ending(0, 0.0), content=dict(members))
            self.results.replies.finish(record, "ok", outcome)
        elif Answered(self._db).was_cancelled(record.job_id, record.key):
            self.results.replies.reject(record, CANCELLED, halt="cancelled")
        elif self._rollback_guard.hides(record.issued_at):
            return Rejection(
                "this box no longer knows whether it ran a job this old; send it with a new id and time", "expired"
            )
        elif is_paused(self._db):
            return Rejection(PAUSED, "paused")
        elif refusal := self._shares.refusal(spec):
            return refusal
        elif disk_is_full(settings.base_dir):
            return Rejection("the box's disk is full", "quota")
        elif refusal := kind_named(spec.kind).admit(self._context, record):
            return refusal
        else:
            self._shares.note_accepted(spec)
            if spec.wanted_hosts:  # there is nothing to review, so the owner is asked even while all workers are busy
                self.approvals.hold(record, spec, Findings())
            else:
                self._db.after_commit(lambda: self._enqueue(record, spec))
        return None

    def _starts_soon(self, record: JobRecord) -> bool:
        """Wait a moment for a job's start. That is synced, so the job then needs no sync for its arrival."""
        if self.queue.holds(record):
            self._worker.a_job_started.wait(_START_WAIT_SEC)
        return self._ledger.has_started(record)

    def _enqueue(self, record: JobRecord, spec: JobSpec) -> None:
        log.info("job %s received by %s from the key %s", record.job_id, record.origin.transport, record.key_name)
        self.queue.add(record, spec)

    def _repeat(self, request: JobRequest, known: JobRecord, origin: Origin) -> None:
        if (known.digest, known.key) != (request.digest, origin.key):
            raise Rejection("another job has used this job_id; pick a new one", "reused_id")
        if known.state != "finished":
            log.info("job %s came again while it is under way; it runs once", known.job_id)
        elif is_paused(self._db):
            log.info("job %s came again; its result is not sent again while the box is paused", known.job_id)
        elif self._ledger.may_resend(known, RESEND_EVERY_SEC) and (stored := self._ledger.result(known)):
            log.info("job %s came again; sending its result again", known.job_id)
            # Sealed as the first time, so that a replay cannot ask for the result in the clear.
            sealed = replace(origin, sealed=known.origin.sealed or origin.sealed)
            self.results.replies.queue_result(known.job_id, stored, sealed)

    def _record(self, request: JobRequest, principal: Principal, origin: Origin, spec: JobSpec | None) -> JobRecord:
        if spec:
            title = kind_named(spec.kind).title(spec)
        else:  # it may have any shape
            named = ("recipe",) if request.kind == "recipe" else ("script_url", "script")
            title = str(next(filter(None, map(request.payload.get, named)), ""))
        return self._ledger.receive(
            request.text if request.payload else b"{}",
            origin,
            job_id=request.job_id,
            key_name=principal.key.name,
            digest=request.digest,
            kind=request.kind,
            title=" ".join(title[:_TITLE_CHARS].split()),
            workspace=spec.workspace if spec else None,
            issued_at=request.issued_at,
        )
