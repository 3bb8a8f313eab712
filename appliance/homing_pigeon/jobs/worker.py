"""The path of one job, from the ledger to its result: prepare, review, approve, execute, disclose."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from homing_pigeon.config.settings import Settings
from homing_pigeon.context import AppContext
from homing_pigeon.disclosure import Disclosure
from homing_pigeon.disclosure.findings import Findings
from homing_pigeon.events import Outcome
from homing_pigeon.execution.backends.pool import SandboxPool
from homing_pigeon.execution.builder import SandboxBuilder
from homing_pigeon.execution.executor import Execution, ExecutionPlan
from homing_pigeon.execution.files import collect_outputs, place_inputs
from homing_pigeon.execution.lifetime import CancelToken, PeriodicCheck
from homing_pigeon.execution.output import Output
from homing_pigeon.execution.process import ProcessTree
from homing_pigeon.execution.quota import Quota
from homing_pigeon.execution.run import ENDED_BY_RUNNER, Ending, Run
from homing_pigeon.handlers.job import PAUSED
from homing_pigeon.jobs.approval import Approvals, Case
from homing_pigeon.jobs.preparation import Prepared, prepare
from homing_pigeon.jobs.replies import Replies
from homing_pigeon.jobs.slow_queries import SlowQueryPool
from homing_pigeon.jobs.spec import resolve
from homing_pigeon.oracle.review import Review, Reviewer
from homing_pigeon.oracle.watch import Watch
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.messages import Job
from homing_pigeon.store.database import StoreError
from homing_pigeon.store.jobs import JobRecord, Ledger
from homing_pigeon.store.pause import is_paused
from homing_pigeon.store.revocations import is_revoked
from homing_pigeon.store.rollback import RollbackGuard
from homing_pigeon.workspaces.catalog import prepare_workdir
from homing_pigeon.workspaces.trees import disk_is_full, remove_tree

log = logging.getLogger(__name__)

_STORE_RETRY_SEC = 2


@dataclass(frozen=True)
class Worker:
    context: AppContext
    ledger: Ledger
    rollback_guard: RollbackGuard
    builder: SandboxBuilder
    pool: SandboxPool
    reviewer: Reviewer
    approvals: Approvals
    watch: Watch
    disclosure: Disclosure
    replies: Replies
    slow_queries: SlowQueryPool

    def work(self, record: JobRecord, cancel_token: CancelToken) -> None:
        """However it goes, the job ends up answered, held, or still `received` for the next start."""
        try:
            self._take_through(record, cancel_token)
        except Rejection as rejection:
            if cancel_token.halt != "interrupted":
                self._persist(partial(self.replies.reject, record, str(rejection)))
        except Exception as error:
            expected = isinstance(error, OSError | StoreError)
            log.error("job %s: %s", record.job_id, error, exc_info=not expected)
            self._tidy(record)
            fault = f"a fault on the box: {getattr(error, 'strerror', None) or 'the owner can see it in the log'}"
            self._persist(lambda: self.give_up(record, fault))
        self._tidy(record)

    def give_up(self, record: JobRecord, reason: str) -> None:
        """Answer for a job that we lost hold of, truthfully as to whether it began."""
        current = self.ledger.find(record.job_id) or record
        if current.state != "started":
            self.replies.reject(current, reason)
            return
        job = Job.model_validate(self.ledger.request(current))
        ending = Ending(ENDED_BY_RUNNER, 0, halt="interrupted", detail=reason)
        self._disclose(current, job, Run(ending, Output(self.ledger.folder(current))), Findings())
        self._tidy(current)

    def _take_through(self, record: JobRecord, cancel_token: CancelToken) -> None:
        settings = self.context.settings
        key = settings.keyring.find(record.key)
        if key is None or is_revoked(self.context.db, key):
            raise Rejection("its key has been removed or revoked")
        # Read anew, since the owner may have tightened something while it waited.
        order = resolve(Job.model_validate(self.ledger.request(record)), key, settings)
        prepared = prepare(order, record.key, self.ledger.folder(record), self.builder, settings, cancel_token)
        review = self.reviewer.review(record, order.job, prepared.programs, prepared.environment, order.check_programs)
        if review.blocked:
            reason = "the judge objects: " + "; ".join(review.findings.objections or ())
            self._persist(lambda: self.replies.reject(record, reason, review.findings, order.job.result_policy.view))
        elif self._is_approved(record, prepared, review, settings) and self._start(
            record, prepared, review, cancel_token
        ):
            run, findings = self._execute(record, prepared, review, settings, cancel_token)
            self._conclude(record, order.job, run, findings)

    def _is_approved(self, record: JobRecord, prepared: Prepared, review: Review, settings: Settings) -> bool:
        order, objections = prepared.order, review.findings.objections or ()
        approval = order.policy.approval or settings.approval
        if approval == "off" or (approval == "flagged" and not objections):
            return True
        files = {file.name: file.sha384() for file in prepared.inputs}
        case = Case(
            programs=tuple(review.programs),
            env=order.env,
            files=files,
            workspace=order.workspace,
            timeout_sec=order.timeout_sec,
            objections=objections,
            prediction=review.findings.prediction,
        )
        return self.approvals.gate(record, case)

    def _start(self, record: JobRecord, prepared: Prepared, review: Review, cancel_token: CancelToken) -> bool:
        if is_paused(self.context.db):
            raise Rejection(PAUSED)
        if cancel_token.halt is not None or self.context.stopping.is_set():
            return False
        prepare_workdir(prepared.workdir)
        place_inputs(prepared.inputs, prepared.workdir)
        with self.context.db.transaction():
            if not self.ledger.start(record):
                return False  # cancelled in this instant
            self.reviewer.freeze(record, review)
            self.rollback_guard.note_start(record.issued_at)
        log.info("job %s started%s", record.job_id, "" if prepared.environment.sandboxed else ", unsandboxed")
        return True

    def _execute(
        self, record: JobRecord, prepared: Prepared, review: Review, settings: Settings, cancel_token: CancelToken
    ) -> tuple[Run, Findings]:
        order, workdir, environment = prepared.order, prepared.workdir, prepared.environment
        plan = ExecutionPlan(
            review.programs,
            order.steps,
            workdir,
            environment,
            self.builder,
            order.timeout_sec,
            settings.max_retained_bytes,
            self.pool,
        )
        proxy = None
        if environment.network == "allow-list":
            from homing_pigeon.execution.network.proxy import JobProxy

            proxy = JobProxy(
                record.job_id, environment.allowed_hosts, (settings.metrics.port, settings.local_signal_port)
            )
        quota = Quota(workdir, settings, cancel_token)
        with self.watch.over(record, plan, prepared.inputs, order.env, cancel_token) as monitor:

            def look(tree: ProcessTree) -> None:
                monitor.look(tree)
                quota.look()

            run = Execution(plan, cancel_token, PeriodicCheck(settings.remediation_sample_sec, look), proxy).run()
            run = replace(run, files=tuple(collect_outputs(order.job.outputs, workdir, settings.max_output_file_bytes)))
            report = monitor.conclude(run)
        if disk_is_full(settings.base_dir):
            self._tidy(record)  # the result needs the room
        return quota.settle(run), replace(review.findings, watch=report)

    def _conclude(self, record: JobRecord, job: Job, run: Run, findings: Findings) -> None:
        self._persist(lambda: self.reviewer.score(record, run))
        disclose = partial(self._disclose, record, job, run, findings)
        slow = self.disclosure.may_wait(job.result_policy.queries, findings)
        if not (
            slow and self.slow_queries.hand(f"job {record.job_id}", lambda: self._persist(partial(disclose, wait=True)))
        ):
            self._persist(disclose)

    def _disclose(self, record: JobRecord, job: Job, run: Run, findings: Findings, *, wait: bool = False) -> None:
        members = self.disclosure.result(record, job, run, findings, wait=wait)
        self.replies.finish(record, _outcome(run, findings), members, run.ending.detail, run.output.stored_bytes())

    def _persist(self, write: Callable[[], object]) -> None:
        """A result that cannot be stored now is kept in memory until it can."""
        complaint = None
        while True:
            try:
                write()
                return
            except StoreError as error:
                if str(error) != complaint:
                    log.error("%s (trying again until it works)", complaint := str(error))
                time.sleep(_STORE_RETRY_SEC)

    def _tidy(self, record: JobRecord) -> None:
        """Of a job's folder only its output is kept."""
        for leftover in _subfolders(self.ledger.folder(record)):
            remove_tree(leftover)


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if path.is_dir()] if folder.is_dir() else []


def _outcome(run: Run, findings: Findings) -> Outcome:
    if findings.watch.remediation:
        return "remediated"
    halt = run.ending.halt
    if halt is None or halt == "aborted":
        return "ok" if run.ending.exit_code == 0 else "failed"
    return halt
