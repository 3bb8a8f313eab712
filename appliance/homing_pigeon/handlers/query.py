"""The verb `query`: answer questions about a finished job's output."""

import json
import logging

from homing_pigeon.handlers.questions import handle_question, identity, own_job, refuse, reply_once
from homing_pigeon.handlers.request import Services, VerifiedRequest
from homing_pigeon.protocol.admission import Rules, read_shape
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.framing import Subject
from homing_pigeon.protocol.messages import Query
from homing_pigeon.protocol.sealing import Opened
from homing_pigeon.store.answered import Answered, PendingQuery
from homing_pigeon.store.database import StoreError
from homing_pigeon.store.pause import PAUSED, is_paused
from homing_pigeon.transports.interface import Receipt

log = logging.getLogger(__name__)

_QUICK_TO_SEARCH_BYTES = 1024 * 1024


def handle(request: VerifiedRequest, services: Services) -> Receipt:
    return handle_question(request, services, lambda: _answer_now_or_later(request, services))


def resume(services: Services) -> None:
    """At the runner's start, answer the slow queries that it had acknowledged and not answered."""
    context = services.context
    answered, rules = Answered(context.db), Rules(True, context.settings.max_job_age_sec, None)
    for pending in answered.pending_queries():
        if (principal := context.principals.find(pending.origin.key)) is None:
            answered.forget_pending(pending.identity)
            continue
        origin = pending.origin
        opened = Opened(principal.key, origin.key_id, origin.sealed, pending.text, json.loads(pending.text))
        _answer_later(VerifiedRequest(Subject("query", pending.query_id), opened, principal, origin, rules), services)


def _answer_now_or_later(request: VerifiedRequest, services: Services) -> None:
    query, record = read_shape(Query, request.opened.payload), own_job(request, services)
    is_large = record is not None and record.stored_bytes > _QUICK_TO_SEARCH_BYTES
    if is_large or services.jobs.results.disclosure.may_wait(query.queries):
        # It goes to disk first, since the transport is acknowledged as soon as this returns.
        pending = PendingQuery(identity(request), query.query_id, request.origin, request.opened.text)
        Answered(services.context.db).add_pending(pending)
        _answer_later(request, services)
    else:
        _answer(request, services)


def _answer_later(request: VerifiedRequest, services: Services) -> None:
    def answer() -> None:
        try:
            _answer(request, services)
        except Rejection as rejection:
            refuse(request, services, rejection)
        except StoreError:
            raise  # it stays pending until the next start
        except Exception:
            log.exception("query %s could not be answered", request.subject.ident)
            refuse(request, services, Rejection("a fault on the box: the owner can see it in the log"))

    if not services.jobs.results.slow_queries.submit(identity(request), answer):
        refuse(request, services, Rejection("too many questions are waiting; ask again later", "rate_limit"))


def _answer(request: VerifiedRequest, services: Services) -> None:
    disclosure, principal_id = services.jobs.results.disclosure, request.principal.id
    _check_not_paused(services)
    view_stamp = disclosure.filter_for(principal_id).stamp
    reply = disclosure.follow_up(principal_id, read_shape(Query, request.opened.payload))
    _check_not_paused(services)  # again, since the answer may have taken minutes
    reply_once(request, services, lambda: reply, view_stamp)


def _check_not_paused(services: Services) -> None:
    if is_paused(services.context.db):
        raise Rejection(PAUSED, "paused")
