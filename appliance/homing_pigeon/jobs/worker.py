"""The path of one job, from the ledger to its result: prepare, review, approve, execute, disclose."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from homing_pigeon.config.settings import Settings
from homing_pigeon.context import Box
from homing_pigeon.disclosure import Disclosure
from homing_pigeon.disclosure.findings import Findings
from homing_pigeon.events import Outcome
from homing_pigeon.execution.backends.pool import Spare
from homing_pigeon.execution.builder import Stage
from homing_pigeon.execution.executor import Execution, Plan
from homing_pigeon.execution.files import collect_outputs, place_inputs
from homing_pigeon.execution.lifetime import Brake, Lookout
from homing_pigeon.execution.output import Output
from homing_pigeon.execution.process import ProcessTree
from homing_pigeon.execution.quota import Quota
from homing_pigeon.execution.run import ENDED_BY_RUNNER, Ending, Run
from homing_pigeon.handlers.job import PAUSED
from homing_pigeon.jobs.approval import Approvals, Case
from homing_pigeon.jobs.preparation import Prepared, prepare
from homing_pigeon.jobs.replies import Replies
from homing_pigeon.jobs.slow_queries import Desk
from homing_pigeon.jobs.spec import read_order
from homing_pigeon.oracle.review import Review, Reviewer
from homing_pigeon.oracle.watch import Watch
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.messages import Job
from homing_pigeon.store.database import StoreError
from homing_pigeon.store.jobs import JobRecord, Ledger
from homing_pigeon.store.pause import is_paused
from homing_pigeon.store.revocations import is_revoked
from homing_pigeon.store.rollback import Horizon
from homing_pigeon.workspaces.catalog import prepare_site
from homing_pigeon.workspaces.trees import disk_is_full, remove_tree

log = logging.getLogger(__name__)

_STORE_RETRY_SEC = 2


@dataclass(frozen=True)
class Worker:
    box: Box
    ledger: Ledger
    horizon: Horizon
    stage: Stage
    spare: Spare
    reviewer: Reviewer
    approvals: Approvals
    watch: Watch
    disclosure: Disclosure
    replies: Replies
    desk: Desk

    def work(self, record: JobRecord, brake: Brake) -> None:
        """However it goes, the job ends up answered, held, or still `received` for the next start."""
        try:
            self._take_through(record, brake)
        except Rejection as rejection:
            if brake.halt != "interrupted":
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

    def _take_through(self, record: JobRecord, brake: Brake) -> None:
        settings = self.box.settings
        key = settings.keyring.find(record.key)
        if key is None or is_revoked(self.box.db, key):
            raise Rejection("its key has been removed or revoked")
        # Read anew, since the owner may have tightened something while it waited.
        order = read_order(Job.model_validate(self.ledger.request(record)), key, settings)
        prepared = prepare(order, record.key, self.ledger.folder(record), self.stage, settings, brake)
        review = self.reviewer.review(record, order.job, prepared.programs, prepared.scene, order.check_programs)
        if review.blocked:
            reason = "the judge objects: " + "; ".join(review.findings.objections or ())
            self._persist(lambda: self.replies.reject(record, reason, review.findings, order.job.result_policy.view))
        elif self._is_approved(record, prepared, review, settings) and self._start(record, prepared, review, brake):
            run, findings = self._execute(record, prepared, review, settings, brake)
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

    def _start(self, record: JobRecord, prepared: Prepared, review: Review, brake: Brake) -> bool:
        if is_paused(self.box.db):
            raise Rejection(PAUSED)
        if brake.halt is not None or self.box.stopping.is_set():
            return False
        prepare_site(prepared.site)
        place_inputs(prepared.inputs, prepared.site)
        with self.box.db.transaction():
            if not self.ledger.start(record):
                return False  # cancelled in this instant
            self.reviewer.freeze(record, review)
            self.horizon.note_start(record.issued_at)
        log.info("job %s started%s", record.job_id, "" if prepared.scene.sandboxed else ", unsandboxed")
        return True

    def _execute(
        self, record: JobRecord, prepared: Prepared, review: Review, settings: Settings, brake: Brake
    ) -> tuple[Run, Findings]:
        order, site, scene = prepared.order, prepared.site, prepared.scene
        plan = Plan(
            review.programs,
            order.steps,
            site,
            scene,
            self.stage,
            order.timeout_sec,
            settings.max_retained_bytes,
            self.spare,
        )
        egress = None
        if scene.network == "allow-list":
            from homing_pigeon.execution.network.proxy import Egress

            egress = Egress(record.job_id, scene.allowed_hosts, (settings.metrics.port, settings.local_signal_port))
        quota = Quota(site, settings, brake)
        with self.watch.over(record, plan, prepared.inputs, order.env, brake) as vigil:

            def look(tree: ProcessTree) -> None:
                vigil.look(tree)
                quota.look()

            run = Execution(plan, brake, Lookout(settings.remediation_sample_sec, look), egress).run()
            run = replace(run, files=tuple(collect_outputs(order.job.outputs, site, settings.max_output_file_bytes)))
            report = vigil.conclude(run)
        if disk_is_full(settings.base_dir):
            self._tidy(record)  # the result needs the room
        return quota.settle(run), replace(review.findings, watch=report)

    def _conclude(self, record: JobRecord, job: Job, run: Run, findings: Findings) -> None:
        self._persist(lambda: self.reviewer.score(record, run))
        disclose = partial(self._disclose, record, job, run, findings)
        slow = self.disclosure.may_wait(job.result_policy.queries, findings)
        if not (slow and self.desk.hand(f"job {record.job_id}", lambda: self._persist(partial(disclose, wait=True)))):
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
