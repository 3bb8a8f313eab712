"""Writing a mail, and sending it the way that `mail_send` names."""

import logging
import threading
from collections.abc import Mapping
from contextlib import closing
from email.encoders import encode_base64
from email.header import Header
from email.mime.nonmultipart import MIMENonMultipart
from email.policy import compat32
from email.utils import formatdate, make_msgid
from typing import Protocol

from homing_pigeon.events import OwnerNeeded
from homing_pigeon.protocol.fields import is_address
from homing_pigeon.transports.email.account import Account
from homing_pigeon.transports.email.errors import SendingLimitReached
from homing_pigeon.transports.email.imap import ImapSession, Withheld
from homing_pigeon.transports.email.parsing import message_ids
from homing_pigeon.transports.interface import Undeliverable

log = logging.getLogger(__name__)

MAX_SUBJECT_CHARS = 200
_UNFOLDED = compat32.clone(linesep="\r\n", max_line_length=998)
_AT_THE_LIMIT = (
    "The mailbox has reached its provider's sending limit, which can take a day to lift. Jobs still run, and their"
    " replies wait and are tried again. To send less, set mail_send to append or use another transport."
)


class MailRoute(Protocol):
    def deliver(self, recipient: str, mail: bytes) -> None: ...

    def check(self) -> str: ...

    def close(self) -> None: ...


class Append:
    """Puts mail straight into our own inbox, and so can reach no one else."""

    def __init__(self, account: Account) -> None:
        self._account = account

    def deliver(self, recipient: str, mail: bytes) -> None:
        with closing(ImapSession(self._account)) as session:
            try:
                session.append(mail)
            except Withheld as error:
                if any(words in str(error).lower() for words in ("[toobig]", "too large", "too big")):
                    raise Undeliverable(str(error)) from None
                raise
        if recipient.lower() != self._account.address.lower():
            log.warning("mail for %s was left in our own mailbox, since mail_send is append", recipient)

    def check(self) -> str:
        return "leaves replies in the same mailbox"

    def close(self) -> None:
        """Nothing stays open."""


class Post:
    """Composes mail and sends it from one account. Threads may share it."""

    def __init__(self, account: Account) -> None:
        self._address = account.address
        self._route = _route_for(account)
        self._lock = threading.Lock()
        self._events = account.events
        self._at_the_limit = False

    def send(self, recipient: str, subject: str, text: str, thread: Mapping[str, str] | None) -> None:
        """Send one mail. `thread` is None for a request, and for an answer what `parsing.thread_of` gave."""
        if recipient != self._address and not is_address(recipient):
            raise Undeliverable("The recipient is not one plain address.")
        mail = compose(self._address, recipient, subject, text, thread)
        with self._lock:
            try:
                self._route.deliver(recipient, mail)
            except SendingLimitReached:
                if not self._at_the_limit:  # the owner is paged once, and again only after a mail has gone out
                    self._at_the_limit = True
                    self._events.publish(OwnerNeeded("mail sending limit", _AT_THE_LIMIT))
                raise
            self._at_the_limit = False

    def check(self) -> str:
        with self._lock:
            return self._route.check()

    def close(self) -> None:
        self._route.close()  # without the lock, so that a hung server cannot hold up the exit


def compose(sender: str, recipient: str, subject: str, text: str, thread: Mapping[str, str] | None) -> bytes:
    mail = MIMENonMultipart("text", "plain", charset="utf-8")
    mail.set_payload(f"{text}\n".encode())
    encode_base64(mail)  # so that no server or client wraps the one long line
    subject = " ".join("".join(c if c.isprintable() else " " for c in subject[:MAX_SUBJECT_CHARS]).split())
    mail["From"], mail["To"] = sender, recipient
    mail["Subject"] = subject if subject.isascii() and "=?" not in subject else Header(subject, "utf-8").encode()
    mail["Date"] = formatdate(usegmt=True)
    mail["Message-ID"] = make_msgid(domain=sender.rpartition("@")[2])
    mail["Auto-Submitted"] = "auto-generated" if thread is None else "auto-replied"
    mail["X-Auto-Response-Suppress"] = "All"
    for header in ("In-Reply-To", "References"):
        if ids := message_ids((thread or {}).get(header.lower(), "")):
            mail[header] = " ".join(ids)
    return mail.as_bytes(policy=_UNFOLDED)


def _route_for(account: Account) -> MailRoute:
    if account.settings.mail_send == "append":
        return Append(account)
    if account.tokens and account.settings.mail_send != "smtp":
        from homing_pigeon.transports.email.web import WebApi

        return WebApi(account.tokens)
    from homing_pigeon.transports.email.smtp import Smtp

    return Smtp(account)
