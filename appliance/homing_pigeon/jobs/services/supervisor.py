"""Run a service in a thread of its own, from the `start_service` job that was cleared for it to its result."""

import logging
import secrets
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import cast

from homing_pigeon.context import AppContext
from homing_pigeon.execution.files import FetchedFile
from homing_pigeon.jobs.results import Results
from homing_pigeon.jobs.running import PreparedJob, ProgramRunner, remove_working_files
from homing_pigeon.jobs.services.registry import RunningService
from homing_pigeon.jobs.services.tracking import track_service
from homing_pigeon.oracle.review import Review
from homing_pigeon.protocol.service_jobs import StartService
from homing_pigeon.protocol.signing import compact
from homing_pigeon.store.jobs import Ledger
from homing_pigeon.store.services import SERVICE_KIND, ServiceRecord, ServiceRecords
from homing_pigeon.threads import start_thread
from homing_pigeon.workspaces.catalog import prepare_workdir

log = logging.getLogger(__name__)


class ServiceSupervisor:
    def __init__(self, context: AppContext, programs: ProgramRunner, results: Results) -> None:
        self._context, self._programs, self._results = context, programs, results
        self._ledger = Ledger(context.db)

    def start(self, job: PreparedJob, review: Review, inputs: Sequence[FetchedFile]) -> RunningService:
        """Run a started job's programs as a service, which is a job of its own in the ledger from here on.

        So a pause, a revocation, a stop and the recovery after a crash find it as they find any started job.
        Raises Rejection if there is no room for it.
        """
        db, services = self._context.db, self._programs.services
        # The transaction also keeps two starts from taking the last place.
        with ExitStack() as unless_recorded:
            with db.transaction():
                services.check_room(job.record, cast(StartService, job.spec.job), job.spec.policy.max_services)
                service = RunningService(self._record(job))
                services.add(service)
                unless_recorded.callback(services.remove, service)
            unless_recorded.pop_all()
        log.info("job %s started the service %s", job.record.job_id, service.record.job.job_id)
        # The kernel ends a sandbox with the thread that made it.
        start_thread(f"service {service.record.name}", partial(self._run, service, job, review, inputs))
        return service

    def _record(self, job: PreparedJob) -> ServiceRecord:
        start, request = job.record, cast(StartService, job.spec.job)
        record = self._ledger.receive(
            compact(self._ledger.request(start) or {}).encode(),
            start.origin,
            job_id=f"service-{request.name}-{secrets.token_hex(6)}",
            key_name=start.key_name,
            digest=start.digest,
            kind=SERVICE_KIND,
            title=start.title.removeprefix("start "),
            workspace=start.workspace,
            issued_at=start.issued_at,
        )
        self._ledger.start(record)
        record = self._ledger.find(record.job_id) or record
        service = ServiceRecord(record, request.name, request.ports, start.job_id, time.time() + job.spec.timeout_sec)
        ServiceRecords(self._context.db).add(service)
        return service

    def _run(self, service: RunningService, start: PreparedJob, review: Review, inputs: Sequence[FetchedFile]) -> None:
        record, spec = service.record.job, start.spec
        try:
            job = self._programs.prepare(record, spec)
            prepare_workdir(job.workdir)
            with track_service(self._context, record, job.workdir, spec.settings) as tracking:
                completion = self._programs.run(job, inputs, spec.timeout_sec, service.cancel_token, tracking)
            if (ending := completion.run.ending).halt == "timed_out":
                ending = replace(ending, detail=f"its lifetime of {spec.timeout_sec:g} s is over")
                completion = replace(completion, run=replace(completion.run, ending=ending))
            service.run, service.withheld = completion.run, completion.watch.remediation is not None
            self._results.conclude(record, spec.job.result_policy, completion, replace(review, reasoned=None))
        except Exception as error:  # noqa: BLE001 - it is logged and reported
            service.withheld = True
            self._results.report_fault(record, error)
        finally:
            self._programs.services.remove(service)
        remove_working_files(self._ledger.folder(record))
