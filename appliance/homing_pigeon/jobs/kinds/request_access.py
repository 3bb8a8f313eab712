"""`request_access`: ask the owner for hosts. The approval makes the grants, and the job then reports them."""

from dataclasses import replace
from typing import Any, cast

from homing_pigeon.context import AppContext
from homing_pigeon.execution.backends.interface import Backend
from homing_pigeon.file_tools.access import FileAccess, ToolAnswer
from homing_pigeon.jobs.access import grant_report, grant_term, host_warnings
from homing_pigeon.jobs.file_job import run_operation
from homing_pigeon.jobs.kinds import Completion, JobKind, StartedJob, text_members
from homing_pigeon.jobs.spec import JobSpec
from homing_pigeon.protocol.access import AccessRequest
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.store.database import Database
from homing_pigeon.store.host_grants import HostGrants
from homing_pigeon.store.jobs import JobRecord, Ledger

MOST_WAITING = 5
MOST_PER_HOUR = 20


class RequestAccessKind(JobKind):
    model = AccessRequest
    makes_workspace = changes_workspace = False

    def resolve(self, spec: JobSpec) -> JobSpec:
        # `hosts` is emptied because the approval adds to it, and the card's digest must stay the same.
        request = cast(AccessRequest, spec.job)
        warnings = [warning for host in request.hosts for warning in host_warnings(host)]
        return replace(spec, wanted_hosts=request.hosts, warnings=warnings, reason=request.reason, hosts=[], members={})

    def title(self, spec: JobSpec) -> str:
        return " ".join([spec.kind, *spec.wanted_hosts])

    def answer_at_once(self, spec: JobSpec, backend: Backend, db: Database) -> dict[str, Any] | None:
        if spec.proposed_by or not (spec.open_network or set(spec.wanted_hosts) <= set(spec.listed_hosts)):
            return None
        return text_members("This key's jobs can already reach these hosts, so the owner was not asked.\n")

    def admit(self, context: AppContext, record: JobRecord) -> Rejection | None:
        others = [job for job in Ledger(context.db).open_jobs_of(record.key) if job.seq != record.seq]
        if sum(job.kind == record.kind for job in others) >= MOST_WAITING:
            return Rejection(f"{MOST_WAITING} of this key's requests already wait; wait for one, or cancel it", "quota")
        if not HostGrants(context.db).count_request(record.key, MOST_PER_HOUR):
            return Rejection(f"this key has asked for access {MOST_PER_HOUR} times in an hour; ask later", "quota")
        return None

    def run(self, job: StartedJob) -> Completion:
        def report(_access: FileAccess) -> ToolAnswer:
            grants = {grant.host: grant for grant in HostGrants(job.context.db).in_force(job.record.key)}
            lines = [
                f"The owner allows {host} {grant_term(grants[host])}, from the next job on.\n"
                if host in grants
                else f"The grant of {host} has already ended.\n"
                for host in job.spec.wanted_hosts
            ]
            granted = [grant_report(grants[host]) for host in job.spec.wanted_hosts if host in grants]
            return ToolAnswer("".join(lines), members={"grants": granted})

        return run_operation(job, report)


KIND = RequestAccessKind()
