"""Take one queued job to its result: resolve, review, approve, download, start, run, and store the outcome."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from homing_pigeon.context import AppContext
from homing_pigeon.disclosure.findings import Findings
from homing_pigeon.disclosure.rendering import JUDGE_OBJECTS
from homing_pigeon.execution.files import FetchedFile, place_inputs
from homing_pigeon.execution.lifetime import CancelToken
from homing_pigeon.execution.run import Halt
from homing_pigeon.jobs.approval import Approvals
from homing_pigeon.jobs.fetching import Fetcher
from homing_pigeon.jobs.kinds import StartedJob, kind_named
from homing_pigeon.jobs.resolving import resolve
from homing_pigeon.jobs.results import Results, until_stored
from homing_pigeon.jobs.running import PreparedJob, ProgramRunner, remove_working_files
from homing_pigeon.jobs.services.registry import RunningService
from homing_pigeon.jobs.spec import JobSpec
from homing_pigeon.jobs.tracking import track_job
from homing_pigeon.jobs.workspace_use import check_before_start, is_new_workspace
from homing_pigeon.oracle.review import Review, Reviewer
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.store.host_grants import HostGrants
from homing_pigeon.store.jobs import JobRecord, Ledger
from homing_pigeon.store.pause import PAUSED, is_paused
from homing_pigeon.store.principals import Principal
from homing_pigeon.store.rollback import RollbackGuard
from homing_pigeon.workspaces.catalog import prepare_workdir
from homing_pigeon.workspaces.trees import disk_is_full

log = logging.getLogger(__name__)

KEY_GONE = "its key has been removed or revoked"


class Worker:
    def __init__(
        self, context: AppContext, reviewer: Reviewer, programs: ProgramRunner, results: Results, guard: RollbackGuard
    ) -> None:
        self._context, self._reviewer, self._programs, self._results = context, reviewer, programs, results
        self._ledger, self._approvals, self._rollback_guard = Ledger(context.db), Approvals(context), guard
        self.a_job_started = threading.Event()

    def work(self, record: JobRecord, cancel_token: CancelToken, on_arrival: JobSpec | None) -> None:
        """Whatever happens, the job ends up finished, held, or still `received` for the runner's next start."""
        try:
            self._work(record, self._resolve_again(record, on_arrival), cancel_token)
        except Rejection as rejection:
            halt: Halt | None = "timed_out" if rejection.reason == "timed_out" else None
            if cancel_token.halt != "interrupted":
                until_stored(partial(self._results.replies.reject, record, str(rejection), halt=halt))
        except Exception as error:  # noqa: BLE001 - it is logged and reported
            remove_working_files(self._ledger.folder(record))  # the fault may be a full disk
            self._results.report_fault(record, error)
        remove_working_files(self._ledger.folder(record))

    def _resolve_again(self, record: JobRecord, on_arrival: JobSpec | None) -> JobSpec:
        """The job under the rules of this moment, since the owner may have tightened one while it waited."""
        principal = self._check_authority(record)
        settings = self._context.config.last_read  # finding the principal looked at the file
        granted = HostGrants(self._context.db).hosts_of(principal.id)
        if on_arrival and on_arrival.was_resolved_from(principal, settings, granted):
            return on_arrival
        return resolve(self._ledger.request(record) or {}, principal, settings, record.origin, granted)

    def _work(self, record: JobRecord, spec: JobSpec, cancel_token: CancelToken) -> None:
        if spec.script_url and spec.approval == "always" and not self._approvals.allows_download(record, spec):
            self._approvals.hold(record, spec, Findings())
            return
        fetcher = Fetcher(spec, cancel_token)
        job = self._programs.prepare(record, fetcher.with_script())
        review = self._reviewer.review(
            record, spec.job, job.spec.programs, job.environment, spec.check_programs, spec.settings
        )
        if review.programs != job.spec.programs:  # it was repaired
            job = replace(job, spec=replace(job.spec, programs=review.programs))
        if not self._is_cleared(job, review):
            return
        inputs = list(fetcher.files(self._ledger.folder(record) / "downloads"))
        if inputs or job.workdir.lasting:  # the next lines leave traces, before `_start` checks again
            self._check_authority(record)
        if self._is_called_off(cancel_token):
            return
        check_before_start(job.spec, job.workdir, inputs)
        created = is_new_workspace(job.workdir)
        prepare_workdir(job.workdir)
        kind = kind_named(spec.kind)
        with track_job(self._context, record, job.workdir, spec.settings, kind.changes_workspace) as tracking:
            if inputs:  # the first look at a large folder takes a while
                self._check_authority(record)
                if self._is_called_off(cancel_token):
                    return
            place_inputs(inputs, job.workdir, tracking.lasting_bytes)
            if not self._start(job, review):
                return
            started = StartedJob(
                self._context,
                record,
                job.spec,
                job.workdir,
                cancel_token,
                tracking,
                self._programs.services,
                run_programs=partial(self._programs.run, job, inputs, fetcher.seconds_left, cancel_token, tracking),
                start_service=partial(self._start_service, job, review, inputs),
            )
            completion = kind.run(started)
        if job.workdir.lasting:
            changes = partial(tracking.members, with_paths=job.spec.may_list_workspace)
            completion = replace(completion, extras=(*completion.extras, changes))
        if created:
            completion = replace(completion, extras=(*completion.extras, lambda _view: {"workspace_created": True}))
        if disk_is_full(spec.settings.base_dir):
            remove_working_files(self._ledger.folder(record))  # the result needs the room
        self._reviewer.score(review, completion.run.ending)
        self._results.conclude(record, spec.job.result_policy, completion, review)

    def _check_authority(self, record: JobRecord) -> Principal:
        """Raise Rejection if the owner has paused the box or taken the job's key away."""
        if is_paused(self._context.db):
            raise Rejection(PAUSED, "paused")
        if (principal := self._context.principals.find(record.key)) is None:
            raise Rejection(KEY_GONE)
        return principal

    def _is_called_off(self, cancel_token: CancelToken) -> bool:
        """Whether the job was cancelled or the runner is stopping."""
        return cancel_token.halt is not None or self._context.stopping.is_set()

    def _is_cleared(self, job: PreparedJob, review: Review) -> bool:
        """Whether the judge and the owner let the job run. If not, it has been rejected or put on hold."""
        record, spec, findings = job.record, job.spec, review.findings
        is_gated = spec.approval == "always" or (spec.approval == "flagged" and findings.objections)
        must_wait = is_gated and not self._approvals.allows_run(record, spec, findings)
        blocked = review.blocked
        if must_wait and spec.approval == "always" and spec.settings.judge == "enforce":
            # A file can turn the verdict either way, so even "held" would tell of it before the owner has agreed.
            findings = review.findings_without_workspace()
            blocked = bool(findings.objections)
        if blocked:
            until_stored(partial(self._results.replies.reject, record, JUDGE_OBJECTS, findings, spec.view))
        elif must_wait:
            self._approvals.hold(record, spec, review.findings)
        return not (blocked or must_wait)

    def _start(self, job: PreparedJob, review: Review) -> bool:
        """Mark the job as started. A pause, revocation or cancel comes either before this, or finds a started job."""
        record = job.record
        with self._context.db.transaction():
            self._check_authority(record)
            if not self._ledger.start(record):
                return False
            self._reviewer.record_prediction(review)
            self._rollback_guard.note_start(record.issued_at)
        self.a_job_started.set()
        log.info("job %s started%s", record.job_id, "" if job.environment.sandboxed else ", unsandboxed")
        return True

    def _start_service(self, job: PreparedJob, review: Review, inputs: Sequence[FetchedFile]) -> RunningService:
        from homing_pigeon.jobs.services.supervisor import ServiceSupervisor

        return ServiceSupervisor(self._context, self._programs, self._results).start(job, review, inputs)
