"""What one runner of a fleet does with each message: pass it on, take it, or check on whoever has it."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from nats import errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from homing_pigeon.protocol.framing import parse_subject
from homing_pigeon.transports.interface import Incoming, Intake, Preview
from homing_pigeon.transports.nats.broker import Broker
from homing_pigeon.transports.nats.claims import ClaimRecord, Claims, TryLater
from homing_pigeon.transports.nats.streams import Streams

log = logging.getLogger(__name__)

MISSES_TO_BE_DEAD = 3
PROBE_TIMEOUT_SEC = 2
MAX_CANCEL_BYTES = 16 * 1024
WATCHED = {"fleet": "watched"}  # the route of a job whose message stays in the shared queue


async def probe(client: Client, subject: str, job_id: str) -> bytes | None:
    """Ask a runner whether it is at work on a job. The answer is `yes` or `no`, or None if it is silent."""
    try:
        return (await client.request(subject, job_id.encode(), PROBE_TIMEOUT_SEC)).data
    except (errors.NoRespondersError, errors.TimeoutError):
        return None


@dataclass(frozen=True)
class Router:
    """Routes a fleet's messages for one runner.

    Each step returns whether the message is finished with, and so can be acknowledged.
    """

    me: str
    broker: Broker
    streams: Streams
    claims: Claims
    intake: Intake
    working_on: set[str]  # watched jobs that this process took and has not answered
    has_worker: Callable[[], bool]

    def handle(self, message: Msg) -> None:
        try:
            if self._route(message):
                self.broker.call(message.ack())
        except TryLater as reason:
            log.info("nats: %s", reason)

    def _route(self, message: Msg) -> bool:
        incoming = Incoming.from_text(message.data)
        subject, request = parse_subject(incoming.subject), self.intake.preview(incoming)
        if subject is None or request is None:
            self.intake.accept(replace(incoming, claim=_decline))  # to be logged and counted
            return True
        record = self.claims.read(request.job_id)
        if record.watch == message.metadata.sequence.stream and message.subject == self.streams.shared:
            return record.answered or self._check_on(message, request.job_id, record)
        if (runner := request.audience or record.runner) and runner != self.me:
            return self._pass_on(message, self.streams.queue_of(runner))
        if subject.verb != "job":
            return self._answer(message, subject.verb, request, record)
        if runner or not request.needs_worker:
            self._take(incoming, request.job_id, record, watch=0)
            return True
        if message.subject != self.streams.shared:
            return self._pass_on(message, self.streams.shared)
        if not self.has_worker():  # it had one when it began to wait for this message
            self.broker.call(message.nak())
            return False
        return not self._take(incoming, request.job_id, record, watch=message.metadata.sequence.stream)

    def _pass_on(self, message: Msg, queue: str) -> bool:
        self.broker.call(self.broker.client().jetstream().publish(queue, message.data))
        return True

    def _answer(self, message: Msg, verb: str, request: Preview, record: ClaimRecord) -> bool:
        if verb == "cancel" and not record.runner and len(message.data) <= MAX_CANCEL_BYTES:
            cancels = record.cancels | {request.key: message.data.decode(errors="replace")}
            self.claims.change(request.job_id, record, cancels=cancels)
        self.intake.accept(Incoming.from_text(message.data))
        return True

    def _take(self, incoming: Incoming, job_id: str, record: ClaimRecord, watch: int) -> bool:
        """Hand a job to the intake, and return whether that made the claim.

        A repeat of one of our own jobs makes none.
        """
        claimed = False

        def claim(_job_id: str, _digest: str) -> Literal["ours", "taken", "abandoned"]:
            nonlocal claimed
            if record.runner:  # if it is us, we claimed it and died before recording it, or lost our records
                return "abandoned" if record.runner == self.me and not record.answered else "taken"
            self.claims.change(job_id, record, runner=self.me, watch=watch, cancels={})
            claimed = True
            return "ours"

        for cancel in record.cancels.values():
            self.intake.accept(Incoming.from_text(cancel.encode(), claim=_decline))
        if watch:
            self.working_on.add(job_id)  # first, because a quick job is answered before `accept` returns
        recorded = False
        try:
            self.intake.accept(replace(incoming, claim=claim, route=WATCHED if watch else {}))
            recorded = claimed
        finally:
            if watch and not recorded:
                self.working_on.discard(job_id)
        return claimed

    def _check_on(self, message: Msg, job_id: str, record: ClaimRecord) -> bool:
        answer = self.broker.call(probe(self.broker.client(), self.streams.probe_of(record.runner), job_id))
        if answer == b"no":  # it has answered just now, or it restarted and its own ledger knows best
            return self.claims.read(job_id).answered or self._pass_on(message, self.streams.queue_of(record.runner))
        missed = 0 if answer else record.missed + 1
        if missed < MISSES_TO_BE_DEAD:
            if missed != record.missed:
                self.claims.change(job_id, record, missed=missed)
            return False
        log.warning("nats: runner %s is gone, so job %s is reported as interrupted", record.runner, job_id)
        self.claims.change(job_id, record, runner=self.me, missed=0)
        self.intake.accept(Incoming.from_text(message.data, WATCHED, lambda _job_id, _digest: "abandoned"))
        return True


def _decline(_job_id: str, _digest: str) -> Literal["taken"]:
    return "taken"
