"""`service_logs`: say how one of the key's services is, with its last lines."""

from typing import cast

from homing_pigeon.jobs.file_job import TextViewKind
from homing_pigeon.jobs.kinds import Completion, StartedJob
from homing_pigeon.jobs.services.answers import find_service, no_such_service, report
from homing_pigeon.jobs.spec import JobSpec
from homing_pigeon.protocol.service_jobs import ServiceLogs


class ServiceLogsKind(TextViewKind):
    model = ServiceLogs
    makes_workspace = changes_workspace = False

    def title(self, spec: JobSpec) -> str:
        return f"service_logs {spec.members['name']}"

    def run(self, job: StartedJob) -> Completion:
        request = cast(ServiceLogs, job.spec.job)
        service = find_service(job, request.name)
        return report(job, service, lines=request.lines) if service else no_such_service(job, request.name)


KIND = ServiceLogsKind()
