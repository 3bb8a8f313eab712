"""Queries, status and cancel. None of them waits for a worker, and another key's job reads as unknown."""

import logging
import time
from collections.abc import Callable
from typing import Any

from homing_pigeon.context import AppContext
from homing_pigeon.disclosure import Disclosure
from homing_pigeon.handlers.refusals import Refusals
from homing_pigeon.jobs.queue import JobQueue
from homing_pigeon.jobs.replies import Replies
from homing_pigeon.jobs.slow_queries import SlowQueryPool
from homing_pigeon.protocol.admission import read_shape
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.messages import Job, Query
from homing_pigeon.runner.intake import VerifiedRequest
from homing_pigeon.store.answered import Answered
from homing_pigeon.store.jobs import JobRecord, Ledger
from homing_pigeon.transports.interface import Receipt

log = logging.getLogger(__name__)

_QUICK_TO_SEARCH_BYTES = 1024 * 1024
_REPLY_TYPES = {"query": "qresult", "status": "state", "cancel": "cancel_ack"}
_STATES = {"received": "queued", "held": "held", "started": "running", "finished": "finished"}
_QUERY_REFUSALS = {"expired": "expired", "invalid": "unsupported", "rate_limit": "rate_limit"}


class Questions:
    def __init__(
        self,
        context: AppContext,
        disclosure: Disclosure,
        replies: Replies,
        scheduler: JobQueue,
        slow_queries: SlowQueryPool,
        refusals: Refusals,
    ) -> None:
        self._context, self._disclosure, self._replies = context, disclosure, replies
        self._scheduler, self._slow_queries, self._refusals = scheduler, slow_queries, refusals
        self._ledger, self._answered = Ledger(context.db), Answered(context.db)

    def take(self, request: VerifiedRequest) -> Receipt:
        if _identity(request) in self._answered:
            return Receipt.RECORDED
        elsewhere = request.claim is not None and self._ledger.find(request.job_id) is None
        try:
            request.check_header()
            if elsewhere:
                if request.subject.verb == "cancel":
                    self._answered.cancel_in_advance(request.job_id, request.origin.key, request.forget_at)
            elif request.subject.verb == "query":
                self._query(request)
            elif request.subject.verb == "status":
                state = self._status(request)
                self._answer_once(request, lambda: state)
            else:
                self._answer_once(request, lambda: self._cancel(request))
        except Rejection as rejection:
            if not elsewhere:
                self._refuse(request, rejection)
        return Receipt.NOT_OURS if elsewhere else Receipt.RECORDED

    def _query(self, request: VerifiedRequest) -> None:
        query = read_shape(Query, request.opened.payload)

        def answer() -> None:
            members = self._disclosure.follow_up(request.origin.key, query)
            self._answer_once(request, lambda: members)

        record = self._own_job(request)
        if not (self._disclosure.may_wait(query.queries) or (record and record.stored_bytes > _QUICK_TO_SEARCH_BYTES)):
            answer()
        elif not self._slow_queries.hand(_identity(request), answer):
            raise Rejection("too many questions are waiting; ask again later", "rate_limit")

    def _status(self, request: VerifiedRequest) -> dict[str, Any]:
        if (record := self._own_job(request)) is None:
            return {"state": "unknown", "elapsed_sec": 0}
        elapsed = (record.finished_at or time.time()) - record.started_at if record.started_at else 0
        members: dict[str, Any] = {"state": _STATES[record.state], "elapsed_sec": round(max(0, elapsed), 3)}
        if record.started_at and (signed := self._ledger.request(record)):
            tail = self._disclosure.progress(record, Job.model_validate(signed | {"files": []}))
            members |= {} if tail is None else {"tail": tail}
        return members

    def _cancel(self, request: VerifiedRequest) -> dict[str, Any]:
        """Runs in a transaction, so the job cannot start between our look at it and our answer."""
        if (record := self._own_job(request)) is None:
            self._answered.cancel_in_advance(request.job_id, request.origin.key, request.forget_at)
            return {"status": "will_refuse"}
        if record.state == "finished":
            return {"status": "finished"}
        self._context.db.after_commit(lambda: self._scheduler.halt(record, "cancelled"))
        if record.state == "started":
            return {"status": "killed"}
        self._replies.reject_cancelled(record)
        return {"status": "will_refuse"}

    def _refuse(self, request: VerifiedRequest, rejection: Rejection) -> None:
        members: dict[str, Any] = {
            "rejected": _QUERY_REFUSALS.get(rejection.reason, "policy"),
            "reason": str(rejection),
        }
        self._answer_once(request, lambda: members | ({"answers": []} if request.subject.verb == "query" else {}))
        self._refusals.note(
            request.origin.transport, rejection.reason, request.subject.ident, str(rejection), signed=True
        )

    def _answer_once(self, request: VerifiedRequest, members: Callable[[], dict[str, Any]]) -> None:
        verb, ident = request.subject.verb, request.subject.ident
        header = {"v": 1, "type": _REPLY_TYPES[verb], "job_id": request.job_id[:128]}
        header |= {"received_digest": request.opened.digest} | ({"query_id": ident} if verb == "query" else {})
        with self._context.db.transaction():
            if self._answered.add(_identity(request), request.forget_at):
                self._replies.send(request.subject.reply, header | members(), request.origin)
                log.info("%s %s answered", verb, ident)

    def _own_job(self, request: VerifiedRequest) -> JobRecord | None:
        record = self._ledger.find(request.job_id)
        return record if record and record.key == request.origin.key else None


def _identity(request: VerifiedRequest) -> str:
    return f"{request.subject.verb} {request.origin.key} {request.opened.digest}"
