"""Deciding what becomes of a verified job: recorded and queued, answered at once, rejected, or known already."""

import hashlib
import logging
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from homing_pigeon.config.platform import platform_card
from homing_pigeon.config.settings import Settings
from homing_pigeon.context import AppContext
from homing_pigeon.events import MessageRefused
from homing_pigeon.execution.builder import SandboxBuilder
from homing_pigeon.execution.run import ENDED_BY_RUNNER
from homing_pigeon.handlers.refusals import Refusals
from homing_pigeon.jobs.queue import JobQueue
from homing_pigeon.jobs.replies import Replies, result_header
from homing_pigeon.jobs.spec import JobSpec, resolve
from homing_pigeon.protocol import admission
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.messages import Job
from homing_pigeon.runner.intake import VerifiedRequest
from homing_pigeon.senses.service import Senses
from homing_pigeon.store.answered import Answered
from homing_pigeon.store.jobs import JobRecord, Ledger
from homing_pigeon.store.pause import is_paused
from homing_pigeon.store.rollback import RollbackGuard
from homing_pigeon.transports.interface import Receipt
from homing_pigeon.workspaces.trees import disk_is_full
from homing_pigeon.workspaces.workdir import Workdir

log = logging.getLogger(__name__)

RESEND_EVERY_SEC = 60
PAUSED = "the owner has paused this box"
DISK_FULL = "the box's disk is full"
_TITLE_CHARS = 120
_ABANDONED = {
    "exit_code": ENDED_BY_RUNNER,
    "timed_out": False,
    "duration_sec": 0,
    "interrupted": True,
    "stdout": "",
    "stderr": "",
}


def admit(request: VerifiedRequest, context: AppContext) -> JobSpec:
    """The checks that depend on the message and the settings alone. Raises Rejection."""
    settings, opened = context.settings, request.opened
    request.check_header()
    if settings.security.modes.audience == "audit" and admission.audience(opened) != settings.runner_id:
        log.warning(
            "job %s is not addressed to %s; audience `enforce` would reject it", request.job_id, settings.runner_id
        )
    settings.policy_for(opened.key).check_kind(opened.payload.get("kind"))
    order = resolve(admission.read_shape(Job, opened.payload), opened.key, settings)
    if order.job.kind != "ping":
        order.check_programs(order.written_programs())
    return order


class Admissions:
    def __init__(
        self,
        context: AppContext,
        builder: SandboxBuilder,
        rollback_guard: RollbackGuard,
        replies: Replies,
        scheduler: JobQueue,
        senses: Senses,
        refusals: Refusals,
    ) -> None:
        self._context, self._builder, self._rollback_guard, self._replies = context, builder, rollback_guard, replies
        self._scheduler, self._senses, self._refusals = scheduler, senses, refusals
        self._ledger, self._answered = Ledger(context.db), Answered(context.db)

    def take(self, request: VerifiedRequest) -> Receipt:
        if request.opened.payload.get("kind") == "sensor_alert":
            return self._take_alert(request)
        if request.claim and admission.audience(request.opened) not in (None, self._context.settings.runner_id):
            return Receipt.NOT_OURS
        if not request.opened.sealed and not self._takes_cleartext(request):
            return Receipt.RECORDED
        custody = "ours"
        if request.claim and self._ledger.find(request.job_id) is None:
            custody = request.claim(request.job_id, request.opened.digest)
        if custody == "taken":
            return Receipt.NOT_OURS
        try:
            verdict: JobSpec | Rejection = admit(request, self._context)
        except Rejection as rejection:
            verdict = rejection
        # One transaction from the look-up to the insert, so that the same job over two transports is recorded once.
        with self._context.db.transaction():
            if known := self._ledger.find(request.job_id):
                self._repeat(request, known)
            elif custody == "abandoned":
                reason = "the runner that took it has died"
                self._replies.finish(
                    self._record(request, None), "interrupted", _ABANDONED | {"reason": reason}, reason
                )
            else:
                self._first_sight(request, verdict)
        return Receipt.RECORDED

    def together(self, jobs: int) -> AbstractContextManager[None]:
        """One commit for the next few jobs. They count as queued only after it, so there must be room for them all."""
        return self._context.db.transaction() if jobs <= self._room(self._context.settings) else nullcontext()

    def _room(self, settings: Settings) -> int:
        return settings.max_queued_jobs - self._scheduler.queued - self._ledger.count("held")

    def _first_sight(self, request: VerifiedRequest, verdict: JobSpec | Rejection) -> None:
        record = self._record(request, verdict if isinstance(verdict, JobSpec) else None)
        try:
            if isinstance(verdict, Rejection):
                raise verdict
            if verdict.job.kind == "ping":
                self._replies.finish(record, "ok", self._pong())
            elif self._answered.was_cancelled(record.job_id, record.key):
                self._replies.reject_cancelled(record)
            else:
                self._check_room(request)
                self._context.db.after_commit(lambda: self._enqueue(record))
        except Rejection as rejection:
            refused = MessageRefused(rejection.reason, request.origin.transport, signed=True)
            self._context.db.after_commit(lambda: self._context.events.publish(refused))
            self._replies.reject(record, str(rejection))

    def _enqueue(self, record: JobRecord) -> None:
        log.info("job %s received by %s from the key %s", record.job_id, record.origin.transport, record.key_name)
        self._scheduler.submit(record)

    def _check_room(self, request: VerifiedRequest) -> None:
        settings = self._context.settings
        if self._rollback_guard.hides(request.issued_at):
            raise Rejection(
                "this box no longer knows whether it ran a job this old; send it with a new id and time", "expired"
            )
        if is_paused(self._context.db):
            raise Rejection(PAUSED, "paused")
        if self._room(settings) <= 0:
            raise Rejection(f"max_queued_jobs ({settings.max_queued_jobs}) are waiting; send it again later", "quota")
        if disk_is_full(settings.base_dir):
            raise Rejection(DISK_FULL, "quota")

    def _repeat(self, request: VerifiedRequest, known: JobRecord) -> None:
        if (known.digest, known.key) != (request.opened.digest, request.origin.key):
            self._reject_aside(request, Rejection("another job has used this job_id; pick a new one", "reused_id"))
        elif known.state != "finished":
            log.info("job %s came again while it is under way; it runs once", known.job_id)
        elif self._ledger.may_resend(known, RESEND_EVERY_SEC) and (result := self._ledger.result(known)):
            log.info("job %s came again; sending its result again", known.job_id)
            # Sealed as the first time, so that a replay cannot ask for the result in the clear.
            origin = replace(request.origin, sealed=known.origin.sealed or request.origin.sealed)
            self._replies.send(request.subject.reply, result, origin)

    def _takes_cleartext(self, request: VerifiedRequest) -> bool:
        """A refusal for this does not use up the id: the same job may come again, sealed."""
        try:
            if not request.rules.allow_cleartext:
                request.check_header()
        except Rejection as rejection:
            self._reject_aside(request, rejection)
        return request.rules.allow_cleartext and f"{request.origin.key} {request.opened.digest}" not in self._answered

    def _reject_aside(self, request: VerifiedRequest, rejection: Rejection) -> None:
        """Answer once, with no row in the ledger."""
        digest, origin = request.opened.digest, request.origin
        with self._context.db.transaction():
            if self._answered.add(f"{origin.key} {digest}", request.forget_at):
                result = result_header(request.job_id, _kind(request), digest)
                self._replies.send(
                    request.subject.reply, result | self._replies.rejection(str(rejection), digest), origin
                )
                self._context.db.after_commit(lambda: self._note(request, rejection))

    def _take_alert(self, request: VerifiedRequest) -> Receipt:
        try:
            request.check_header()
        except Rejection as rejection:
            self._note(request, rejection)
            return Receipt.REFUSED
        self._senses.accept(request.opened, request.origin.transport)
        return Receipt.RECORDED

    def _note(self, request: VerifiedRequest, rejection: Rejection) -> None:
        self._refusals.note(request.origin.transport, rejection.reason, request.job_id, str(rejection), signed=True)

    def _record(self, request: VerifiedRequest, order: JobSpec | None) -> JobRecord:
        opened = request.opened
        about = (opened.payload.get(member) for member in ("recipe", "script_url", "script"))
        title = next(filter(None, about), " / ".join(step.name for step in order.steps) if order else "")
        return self._ledger.receive(
            opened.text if opened.payload else b"{}",
            request.origin,
            job_id=request.job_id,
            key_name=opened.key.name,
            digest=opened.digest,
            kind=_kind(request),
            title=" ".join(str(title)[:_TITLE_CHARS].split()),
            workspace=order.workspace if order else None,
            issued_at=request.issued_at,
        )

    def _pong(self) -> dict[str, Any]:
        settings = self._context.settings
        environment = self._builder.environment(Workdir(settings.base_dir, settings.base_dir / "jobs"), {})
        members: dict[str, Any] = {"exit_code": 0, "timed_out": False, "duration_sec": 0.0, "view": "full"}
        members |= {"stdout": "pong", "stderr": "", "stdout_truncated": False, "stderr_truncated": False}
        members["output_digest"] = hashlib.sha384(b"pong").hexdigest()
        return members | {"platform": platform_card(settings.pong_platform, settings, environment.which)}


def _kind(request: VerifiedRequest) -> str:
    return str(request.opened.payload.get("kind", ""))[:40]
