"""What a handler is given: a verified request, and the parts of the box that it may call."""

import time
from dataclasses import dataclass

from homing_pigeon.context import AppContext
from homing_pigeon.handlers.refusals import Refusals
from homing_pigeon.jobs.service import Jobs
from homing_pigeon.protocol import admission
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.fields import parse_time
from homing_pigeon.protocol.framing import Subject
from homing_pigeon.protocol.sealing import Opened
from homing_pigeon.senses.service import Senses
from homing_pigeon.store.jobs import Origin
from homing_pigeon.store.principals import Principal
from homing_pigeon.transports.interface import Claim


@dataclass(frozen=True)
class VerifiedRequest:
    """A message that one of our keys signed, and that gets an answer."""

    subject: Subject
    opened: Opened
    principal: Principal
    origin: Origin
    rules: admission.Rules
    claim: Claim | None = None  # set when other runners share its transport

    @property
    def issued_at(self) -> float:
        return parse_time(self.opened.payload.get("issued_at")) or time.time()

    @property
    def forget_at(self) -> float:
        """After this, a replay of it is too old for an answer."""
        return max(self.issued_at, time.time()) + max(admission.ANSWER_WITHIN_SEC, self.rules.max_age_sec)

    @property
    def job_id(self) -> str:
        return str(self.opened.payload.get("job_id")) if self.subject.verb == "query" else self.subject.ident

    @property
    def needs_worker(self) -> bool:
        return self.subject.verb == "job" and self.opened.payload.get("kind") not in ("ping", "sensor_alert")

    def check_header(self) -> None:
        admission.check_header(self.opened, self.subject, self.rules, time.time())


@dataclass(frozen=True)
class Services:
    context: AppContext
    jobs: Jobs
    senses: Senses
    refusals: Refusals

    def note_refusal(self, request: VerifiedRequest, rejection: Rejection) -> None:
        ident = request.subject.ident
        self.refusals.note(request.origin.transport, rejection.reason, ident, str(rejection), signed=True)
