"""The verb `job`: check the message, and submit the job or file the alert that it holds."""

import logging

from homing_pigeon.config.settings import Settings
from homing_pigeon.disclosure.outcome import JobOutcome
from homing_pigeon.execution.run import REJECTED, Ending
from homing_pigeon.handlers.request import Services, VerifiedRequest
from homing_pigeon.jobs.service import JobRequest
from homing_pigeon.protocol import admission
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.store.answered import Answered
from homing_pigeon.store.jobs import Ledger
from homing_pigeon.transports.interface import Receipt

log = logging.getLogger(__name__)


def handle(request: VerifiedRequest, services: Services) -> Receipt:
    context, opened = services.context, request.opened
    settings = context.config.last_read  # intake has just looked at the file
    if opened.payload.get("kind") == "sensor_alert":
        return _file_alert(request, services)
    if request.claim and admission.audience(opened) not in (None, settings.runner_id):
        return Receipt.NOT_OURS
    job = read_job(request, settings)
    try:
        # Neither of these refusals may use up the id: a real job may come under it later.
        settings.check_may_send_jobs(opened.key)
        if job.fault and job.fault.reason == "cleartext":
            raise job.fault
        if not opened.sealed and _identity(request) in Answered(context.db):
            return Receipt.RECORDED  # it was refused before the runner took cleartext
        is_new = request.claim is not None and Ledger(context.db).find(job.job_id) is None
        custody = request.claim(job.job_id, job.digest) if request.claim and is_new else "ours"
        if custody == "taken":
            return Receipt.NOT_OURS
        if custody == "abandoned":
            services.jobs.report_abandoned(job, request.principal, request.origin)
        else:
            services.jobs.submit(job, request.principal, request.origin)
    except Rejection as rejection:
        _reject_without_record(request, job, rejection, services)
    return Receipt.RECORDED


def read_job(request: VerifiedRequest, settings: Settings) -> JobRequest:
    opened, fault = request.opened, None
    try:
        request.check_header()
    except Rejection as rejection:
        fault = Rejection(str(rejection), rejection.reason)  # without its traceback, which would hold the message
    if settings.security.modes.audience == "audit" and admission.audience(opened) != settings.runner_id:
        log.warning("job %s is not for %s; audience `enforce` would reject it", request.job_id, settings.runner_id)
    return JobRequest(request.job_id, opened.payload, opened.text, opened.digest, request.issued_at, fault)


def _reject_without_record(request: VerifiedRequest, job: JobRequest, rejection: Rejection, services: Services) -> None:
    """Answer once, with no row in the ledger."""
    db = services.context.db
    outcome = JobOutcome(job.job_id, job.kind, job.digest, Ending(REJECTED, 0, detail=str(rejection)))
    with db.transaction():
        if Answered(db).add(_identity(request), request.forget_at):
            services.jobs.results.replies.queue_result(job.job_id, outcome.dump(), request.origin)
            db.after_commit(lambda: services.note_refusal(request, rejection))


def _file_alert(request: VerifiedRequest, services: Services) -> Receipt:
    try:
        request.check_header()
    except Rejection as rejection:
        services.note_refusal(request, rejection)
        return Receipt.REFUSED
    services.senses.accept(request.opened, request.origin.transport)
    return Receipt.RECORDED


def _identity(request: VerifiedRequest) -> str:
    return f"{request.origin.key} {request.opened.digest}"
