"""Sort each new mail: a request for the runner, a message from the owner, or other mail, which is left alone."""

import logging
from collections.abc import Callable
from email.message import Message
from typing import TYPE_CHECKING

from homing_pigeon.protocol.framing import parse_subject
from homing_pigeon.transports.email.account import Account
from homing_pigeon.transports.email.bodies import candidate_bodies
from homing_pigeon.transports.email.imap import Fetched
from homing_pigeon.transports.email.parsing import Unreadable, mail_size_limit, parse_mail, subject_of, thread_of
from homing_pigeon.transports.email.trust import TrustedSenders, Untrusted, is_from_a_person, is_machine_reply
from homing_pigeon.transports.interface import Incoming, Intake, Receipt

if TYPE_CHECKING:
    from homing_pigeon.transports.email.conversation import OwnerMail

log = logging.getLogger(__name__)

Hear = Callable[["OwnerMail"], None]


class Sorter:
    def __init__(self, account: Account, intake: Intake, trusted: TrustedSenders | None, hear: Hear | None) -> None:
        self.intake = intake
        self._settings = account.settings
        self._hear = hear
        self._gate = trusted if account.settings.require_trusted_sender else None
        self._owners = trusted if hear else None

    def wants(self, heading: Fetched) -> bool:
        """Whether to fetch the whole of a message, going by its Subject, From and size."""
        try:
            mail = parse_mail(heading.content)
            wanted = _is_request(mail) or (self._owners is not None and self._owners.lists(mail))
        except Unreadable:
            return False
        if wanted and heading.size > mail_size_limit(self._settings.max_job_bytes):
            self.intake.refuse("too_large", f"a mail of {heading.size} bytes is past what max_job_bytes allows")
            return False
        return wanted

    def take(self, raw: bytes) -> bool:
        """Hand the mail to the runner or the owner's chat. Returns whether it is now recorded."""
        try:
            mail = parse_mail(raw)
            return self._take_request(mail) if _is_request(mail) else self._take_question(mail, raw)
        except Unreadable as error:
            self.intake.refuse("unreadable", f"a mail was passed over: {error}")
        except Untrusted as error:
            self.intake.refuse("untrusted_sender", f"a mail was passed over: {error}")
        return False

    def _take_request(self, mail: Message) -> bool:
        if is_machine_reply(mail):
            log.info("passed over a bounce or an automatic reply")
            return False
        if self._gate:
            self._gate.verify(mail)
        bodies = candidate_bodies(mail, 2 * self._settings.max_job_bytes)  # markup may double a text
        request = Incoming(subject_of(mail), tuple(bodies), thread_of(mail))
        return self.intake.accept(request) is Receipt.RECORDED

    def _take_question(self, mail: Message, raw: bytes) -> bool:
        if not (self._hear and self._owners and is_from_a_person(mail)):
            return False
        from homing_pigeon.transports.email.conversation import read_owner_mail

        owner_mail, chat = read_owner_mail(mail, raw, self._owners.verify(mail)), self._settings.chat
        if chat.proposals and not (chat.email or owner_mail.proposal):
            return False  # only scripts are taken
        if chat.addresses and not any(map(owner_mail.is_to, chat.addresses)):
            raise Untrusted("its To names none of chat.addresses")
        self._hear(owner_mail)
        return True


def _is_request(mail: Message) -> bool:
    subject = parse_subject(subject_of(mail))
    return subject is not None and subject.is_request
