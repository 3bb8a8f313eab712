"""`pigeon run --dry-run`: say what would become of each waiting message. Nothing is run, sent or acknowledged."""

import logging
from contextlib import closing
from dataclasses import dataclass

from homing_pigeon.context import AppContext
from homing_pigeon.execution.backends.selection import open_backend
from homing_pigeon.handlers.request import VerifiedRequest
from homing_pigeon.jobs.resolving import resolve
from homing_pigeon.protocol.errors import Rejection, Unverified
from homing_pigeon.runner.intake import open_request
from homing_pigeon.store.jobs import Ledger
from homing_pigeon.transports.interface import Incoming, Receipt
from homing_pigeon.transports.registry import open_box_transport

log = logging.getLogger(__name__)


def report_waiting(context: AppContext, *, allow_cleartext: bool) -> None:
    open_backend(context.config)
    for name in context.settings.transports:
        with closing(open_box_transport(name, context)) as transport:
            transport.drain(_DryRunIntake(context, name, allow_cleartext), consume=False)
    log.info("dry run done; nothing was run, sent or changed")


@dataclass(frozen=True)
class _DryRunIntake:
    context: AppContext
    transport: str
    allow_cleartext: bool

    def accept(self, message: Incoming) -> Receipt:
        try:
            request = open_request(self.context, self.transport, message, allow_cleartext=self.allow_cleartext)
            log.info("%s %s %s", request.subject.verb, request.subject.ident, self._would_happen(request))
        except Unverified as error:
            self.refuse(error.reason, str(error))
        return Receipt.NOT_OURS

    def _would_happen(self, request: VerifiedRequest) -> str:
        try:
            if request.subject.verb != "job" or request.opened.payload.get("kind") == "sensor_alert":
                request.check_header()
            elif Ledger(self.context.db).find(request.job_id):
                return "has an id that is already used, and would not run"
            else:
                request.check_header()
                resolve(request.opened.payload, request.principal, self.context.settings)
        except Rejection as rejection:
            return f"would be rejected: {rejection}"
        return "would be accepted"

    def refuse(self, reason: str, detail: str) -> None:
        log.info("a message from %s would be refused (%s): %s", self.transport, reason, detail)

    def preview(self, message: Incoming) -> None:
        return None

    def wait_for_worker(self, timeout: float) -> bool:
        return True

    def alive(self) -> None:
        log.debug("%s is reachable", self.transport)

    def retry_replies(self) -> None:
        log.debug("replies are not sent in a dry run")
