"""`stop_service`: end one of the key's services, and answer once it has ended."""

from homing_pigeon.jobs.kinds import Completion, JobKind, StartedJob
from homing_pigeon.jobs.services.answers import find_service, no_such_service, report
from homing_pigeon.jobs.spec import JobSpec
from homing_pigeon.protocol.service_jobs import StopService

_LAST_LINES = 10


class StopServiceKind(JobKind):
    model = StopService
    makes_workspace = changes_workspace = False

    def title(self, spec: JobSpec) -> str:
        return f"stop_service {spec.members['name']}"

    def run(self, job: StartedJob) -> Completion:
        name = job.spec.members["name"]
        if (service := find_service(job, name)) is None:
            return no_such_service(job, name)
        has_ended = True
        if running := job.services.find(service.job.job_id):
            running.cancel_token.cancel("cancelled", f"its key asked for that in job {job.record.job_id}")
            has_ended = running.ended.wait(job.spec.timeout_sec)
        return report(job, service, exit_code=0 if has_ended else 1, lines=_LAST_LINES)


KIND = StopServiceKind()
