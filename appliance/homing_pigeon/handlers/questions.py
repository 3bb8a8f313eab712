"""What the verbs that ask about a job share. Each is answered once, and another key's job reads as unknown."""

import logging
from collections.abc import Callable
from typing import cast

from homing_pigeon.handlers.request import Services, VerifiedRequest
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.framing import REPLY_TYPES
from homing_pigeon.protocol.replies import QueryReply, QuestionReply
from homing_pigeon.store.answered import Answered
from homing_pigeon.store.jobs import JobRecord, Ledger
from homing_pigeon.transports.interface import Receipt

log = logging.getLogger(__name__)

_REFUSALS = {"expired": "expired", "invalid": "unsupported", "rate_limit": "rate_limit"}


def handle_question(
    request: VerifiedRequest,
    services: Services,
    answer: Callable[[], object],
    for_another_runner: Callable[[], object] = lambda: None,
) -> Receipt:
    """Check the message and call `answer`, which may raise Rejection. In a fleet, only the job's runner answers."""
    context = services.context
    if identity(request) in Answered(context.db):
        return Receipt.RECORDED
    elsewhere = request.claim is not None and Ledger(context.db).find(request.job_id) is None
    try:
        request.check_header()
        context.settings.check_may_send_jobs(request.principal.key)
        for_another_runner() if elsewhere else answer()
    except Rejection as rejection:
        if not elsewhere:
            refuse(request, services, rejection)
    return Receipt.NOT_OURS if elsewhere else Receipt.RECORDED


def reply_once(
    request: VerifiedRequest, services: Services, make_reply: Callable[[], QuestionReply], view_stamp: str = ""
) -> None:
    """Queue the reply, unless this message has had one. A reply that holds a job's text needs its `view_stamp`."""
    subject, db = request.subject, services.context.db
    with db.transaction():
        if Answered(db).add(identity(request), request.forget_at):
            header = QueryReply(v=1, type=REPLY_TYPES[subject.reply.verb], job_id=request.job_id[:128])
            header["received_digest"] = request.opened.digest
            if subject.verb == "query":
                header.update({"query_id": subject.ident, "answers": []})
            reply = cast(QuestionReply, {**header, **make_reply()})
            services.jobs.results.replies.queue_answer(subject.reply, reply, request.origin, view_stamp)
            log.info("%s %s answered", subject.verb, subject.ident)


def refuse(request: VerifiedRequest, services: Services, rejection: Rejection) -> None:
    reply = QuestionReply(rejected=_REFUSALS.get(rejection.reason, "policy"), reason=str(rejection))
    reply_once(request, services, lambda: reply)
    services.note_refusal(request, rejection)


def own_job(request: VerifiedRequest, services: Services) -> JobRecord | None:
    record = Ledger(services.context.db).find(request.job_id)
    return record if record and record.key == request.principal.id else None


def identity(request: VerifiedRequest) -> str:
    return f"{request.subject.verb} {request.principal.id} {request.opened.digest}"
