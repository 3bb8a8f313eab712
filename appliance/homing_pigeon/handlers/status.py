"""The verb `status`: say how far a job has come, with its last lines where the view allows them."""

import time

from homing_pigeon.handlers.questions import handle_question, own_job, reply_once
from homing_pigeon.handlers.request import Services, VerifiedRequest
from homing_pigeon.protocol.replies import StatusReply
from homing_pigeon.store.pause import is_paused
from homing_pigeon.transports.interface import Receipt

_STATES = {"received": "queued", "held": "held", "started": "running", "finished": "finished"}


def handle(request: VerifiedRequest, services: Services) -> Receipt:
    def answer() -> None:
        view_stamp = services.jobs.results.disclosure.filter_for(request.principal.id).stamp
        reply = _status(request, services)
        reply_once(request, services, lambda: reply, view_stamp)

    return handle_question(request, services, answer)


def _status(request: VerifiedRequest, services: Services) -> StatusReply:
    if (record := own_job(request, services)) is None:
        return StatusReply(state="unknown", elapsed_sec=0)
    elapsed = (record.finished_at or time.time()) - record.started_at if record.started_at else 0
    reply = StatusReply(state=_STATES[record.state], elapsed_sec=round(max(0, elapsed), 3))
    if record.started_at and not record.swept and not is_paused(services.context.db):
        results = services.jobs.results
        if (tail := results.disclosure.progress(record, results.policy_of(record))) is not None:
            reply["tail"] = tail
    return reply
