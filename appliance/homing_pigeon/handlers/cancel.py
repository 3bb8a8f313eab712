"""The verb `cancel`: end a job, or keep it from starting, even if it has not yet arrived."""

from homing_pigeon.handlers.questions import handle_question, own_job, reply_once
from homing_pigeon.handlers.request import Services, VerifiedRequest
from homing_pigeon.protocol.replies import CancelReply
from homing_pigeon.store.answered import Answered
from homing_pigeon.store.services import ServiceRecords
from homing_pigeon.transports.interface import Receipt


def handle(request: VerifiedRequest, services: Services) -> Receipt:
    def refuse_when_it_comes() -> None:
        Answered(services.context.db).cancel_in_advance(request.job_id, request.principal.id, request.forget_at)

    def cancel() -> CancelReply:
        if (record := own_job(request, services)) is None:
            refuse_when_it_comes()
            return CancelReply(status="will_refuse")
        record = ServiceRecords(services.context.db).standing_for(record)
        if record.state == "finished":
            return CancelReply(status="finished")
        return CancelReply(status="killed" if services.jobs.stop(record).state == "started" else "will_refuse")

    return handle_question(request, services, lambda: reply_once(request, services, cancel), refuse_when_it_comes)
