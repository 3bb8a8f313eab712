"""Verify and decrypt what a transport receives, and pass each request to its handler."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from homing_pigeon.config.settings import Settings
from homing_pigeon.context import AppContext
from homing_pigeon.events import MessageUnverified
from homing_pigeon.handlers.refusals import Refusals
from homing_pigeon.handlers.request import VerifiedRequest
from homing_pigeon.protocol import admission
from homing_pigeon.protocol.errors import UNSIGNED, Unverified
from homing_pigeon.protocol.fields import is_address
from homing_pigeon.protocol.framing import Subject, parse_subject
from homing_pigeon.protocol.repair import named_key
from homing_pigeon.protocol.sealing import Opened, open_message
from homing_pigeon.store.jobs import Origin
from homing_pigeon.transports.interface import Incoming, Preview, Receipt


def open_request(context: AppContext, transport: str, message: Incoming, *, allow_cleartext: bool) -> VerifiedRequest:
    """Verify and decrypt a message, and find its principal. Raises Unverified if it must not be answered."""
    settings = context.settings
    if (subject := parse_subject(message.subject)) is None or not subject.is_request:
        raise Unverified("bad_subject", "its subject is not `[HOMING-PIGEON] job <id>` or another request")
    opened = _open_any(settings, message, subject)
    if (principal := context.principals.holding(opened.key)) is None:
        raise Unverified("bad_signature", f"the key {opened.key.name} is revoked")
    audience = settings.runner_id if settings.security.modes.audience == "enforce" else None
    rules = admission.Rules(allow_cleartext or settings.is_readable(opened.key), settings.max_job_age_sec, audience)
    admission.check_answerable(opened, subject, rules, time.time())
    reply_to = opened.payload.get("reply_to")
    reply_to = reply_to if is_address(reply_to) else None
    origin = Origin(transport, principal.id, opened.key_id, opened.sealed, dict(message.route), reply_to)
    return VerifiedRequest(subject, opened, principal, origin, rules, message.claim)


def _open_any(settings: Settings, message: Incoming, subject: Subject) -> Opened:
    failure = UNSIGNED
    repair = any(policy.readable for policy in settings.key_policies.values())
    for body in message.bodies:
        try:
            if (len(body) if body.isascii() else len(body.encode(errors="replace"))) > settings.max_job_bytes:
                raise Unverified("too_large", f"it is over max_job_bytes ({settings.max_job_bytes})")
            return open_message(body, subject.ident, settings.keyring, subject.verb, repair=repair)
        except Unverified as error:
            failure = (error.reason, str(error)) if failure == UNSIGNED else failure
    raise Unverified(*failure)


@dataclass(frozen=True)
class TransportIntake:
    """The runner as one transport sees it."""

    context: AppContext
    transport: str
    allow_cleartext: bool
    refusals: Refusals
    answer: Callable[[VerifiedRequest], Receipt]
    alive: Callable[[], None]
    wait_for_worker: Callable[[float], bool]
    retry_replies: Callable[[], None]
    one_commit_for: Callable[[int], AbstractContextManager[None]]

    def accept(self, message: Incoming) -> Receipt:
        request = self._open(message)
        return Receipt.REFUSED if request is None else self.answer(request)

    def accept_all(self, messages: Sequence[Incoming]) -> None:
        requests = [request for message in messages if (request := self._open(message))]
        for are_jobs, group in groupby(requests, lambda request: request.needs_worker):
            run = list(group)
            with self.one_commit_for(len(run)) if are_jobs else nullcontext():
                for request in run:
                    self.answer(request)

    def preview(self, message: Incoming) -> Preview | None:
        try:
            request = open_request(self.context, self.transport, message, allow_cleartext=self.allow_cleartext)
        except Unverified:
            return None
        audience = str(admission.audience(request.opened) or "")
        return Preview(request.job_id, request.principal.key.fingerprint, audience, request.needs_worker)

    def refuse(self, reason: Literal["too_large", "untrusted_sender", "unreadable"], detail: str) -> None:
        self.refusals.note(self.transport, reason, "", detail)

    def _open(self, message: Incoming) -> VerifiedRequest | None:
        try:
            return open_request(self.context, self.transport, message, allow_cleartext=self.allow_cleartext)
        except Unverified as error:
            subject = parse_subject(message.subject)
            self.refusals.note(self.transport, error.reason, subject.ident if subject else "", str(error))
            self._announce_unverified(message, str(error))
            return None

    def _announce_unverified(self, message: Incoming, detail: str) -> None:
        """Publish the failure if the message names a key whose `notify` address wants to know."""
        settings = self.context.config.last_read  # opening the message has just looked at the file
        if not any(policy.notify for policy in settings.key_policies.values()):
            return
        name = next(filter(None, map(named_key, message.bodies)), None)
        if name and (key := settings.keyring.find(name)) and self.context.principals.holding(key):
            self.context.events.publish(MessageUnverified(self.transport, key.name, detail))
