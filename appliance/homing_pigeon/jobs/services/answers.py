"""What the three kinds of job for services answer: how a service is, and its last lines under the key's view."""

import time
from dataclasses import replace
from typing import Any

from homing_pigeon.disclosure.reading import StreamReader
from homing_pigeon.disclosure.views import ViewFilter
from homing_pigeon.execution.output import Output
from homing_pigeon.execution.run import Ending, Run
from homing_pigeon.jobs.file_job import keep_output
from homing_pigeon.jobs.kinds import Completion, StartedJob
from homing_pigeon.protocol.fields import format_time, narrower
from homing_pigeon.protocol.messages import ResultPolicy
from homing_pigeon.protocol.service_jobs import LOG_LINES
from homing_pigeon.store.disclosures import DisclosureRecords
from homing_pigeon.store.jobs import Ledger
from homing_pigeon.store.services import ServiceRecord, ServiceRecords

_ENDINGS = {"timed_out": "has timed out", "cancelled": "was stopped", "remediated": "was ended by the box's watch"}


def service_member(service: ServiceRecord) -> dict[str, Any]:
    """A service as results and `box_info` describe it. It holds nothing that the service made."""
    job = service.job
    member = {"name": service.name, "workspace": job.workspace, "job_id": job.job_id, "ports": list(service.ports)}
    if job.state == "finished":
        return member | {"state": "ended", "exit_code": job.exit_code}
    return member | {"state": "running", "expires_at": format_time(service.expires_at)}


def find_service(job: StartedJob, name: str) -> ServiceRecord | None:
    return ServiceRecords(job.context.db).latest(job.record.key, job.record.workspace or "", name)


def no_such_service(job: StartedJob, name: str) -> Completion:
    running = ", ".join(service.record.name for service in job.services.beside(job.record)) or "none"
    return failure(job, f"This key has no service {name} in {job.record.workspace}. Running there: {running}.")


def failure(job: StartedJob, sentence: str) -> Completion:
    keep_output(job.workdir.job_folder, "stderr", f"{sentence}\n")
    return Completion(Run(Ending(1, 0), Output(job.workdir.job_folder)))


def report(
    job: StartedJob, service: ServiceRecord, *, exit_code: int = 0, remark: str = "", lines: int = LOG_LINES
) -> Completion:
    """Answer with how the service is now and its last lines, which are kept as the job's own output."""
    service = replace(service, job=Ledger(job.context.db).find(service.job.job_id) or service.job)
    heading = " ".join(filter(None, (_state_in_words(service), remark)))
    keep_output(job.workdir.job_folder, "stdout", "\n".join([heading, *_log_lines(job, service, lines), ""]))
    started_at = (Ledger(job.context.db).find(job.record.job_id) or job.record).started_at or time.time()
    run = Run(Ending(exit_code, round(max(0, time.time() - started_at), 3)), Output(job.workdir.job_folder))
    return Completion(run, extras=[lambda _view: {"service": service_member(service)}])


def _state_in_words(service: ServiceRecord) -> str:
    job = service.job
    subject = f"The service {service.name} (job {job.job_id})"
    if job.state != "finished":
        return f"{subject} is running, until {format_time(service.expires_at)} at the latest."
    how = _ENDINGS.get(job.outcome or "", f"has ended with exit code {job.exit_code}")
    why = f": {job.reason}" if job.reason else ""
    return f"{subject} {'was interrupted' if job.outcome == 'interrupted' else how}{why}. It is not restarted."


def _log_lines(job: StartedJob, service: ServiceRecord, count: int) -> list[str]:
    db, record = job.context.db, service.job
    disclosed, running = DisclosureRecords(db).find(record.seq), job.services.find(record.job_id)
    if record.swept:
        return ["Its output is no longer kept."]
    if (disclosed and disclosed.withheld) or (running and running.withheld) or record.outcome == "remediated":
        return ["Its output is withheld. The owner can see why with `pigeon show`."]
    asked = ResultPolicy.model_validate((Ledger(db).request(record) or {}).get("result_policy") or {}).view
    view = narrower(disclosed.view if disclosed else asked, job.spec.view)
    view_filter = ViewFilter(view, view, job.spec.settings)
    if not view_filter.shows_text:
        return [f"The {view} view withholds its output."]
    lines = []
    for name, stream in zip(("stdout", "stderr"), Output(Ledger(db).folder(record)).streams(), strict=True):
        if last := StreamReader(stream, view_filter, record.state != "finished").last_lines(count):
            lines += [f"--- the last lines of {name} ---", *last]
    return lines or ["It has printed nothing."]
