"""Talk to the owner by mail, in a mailbox of the agent's own. The box's email transport reads and sends it."""

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import replace

from homing_pigeon.agent.home import AgentHome
from homing_pigeon.agent.settings import AgentMailbox
from homing_pigeon.agent.state import PendingMessage, PendingMessages, ReadingPlaces
from homing_pigeon.agent.turns import OwnerMessage
from homing_pigeon.config.settings import Settings
from homing_pigeon.events import Events
from homing_pigeon.transports.email.conversation import MAX_TEXT_CHARS, OwnerMail
from homing_pigeon.transports.email.transport import EmailTransport
from homing_pigeon.transports.interface import Incoming, Receipt, TransportContext

log = logging.getLogger(__name__)

_HOUR_SEC = 3600
_TOO_MANY = (
    "I did not act on this mail: too many came from you within an hour (mail.max_per_hour in agent.json), which may be"
    " an automatic reply answering mine. I pass over your mail until the hour is up."
)
_TOO_LONG = (
    f"I did not act on this mail: I read at most {MAX_TEXT_CHARS} characters of new text. Send less, or put the text"
    " in a workspace."
)


class MailTalk:
    name = "mail"

    def __init__(self, home: AgentHome, mailbox: AgentMailbox) -> None:
        """Raises ConfigError for settings that cannot work. It touches no network."""
        self.owners: Collection[str] = mailbox.trusted_senders
        values = mailbox.model_dump(exclude={"max_per_hour"}) | {"base_dir": home.path, "chat": {"email": True}}
        context = TransportContext(Settings.model_validate(values), ReadingPlaces(home), Events(), lambda _purpose: [])
        self._transport, self._pending = EmailTransport(context), PendingMessages(home)
        self._address, self._most = mailbox.mailbox_user, mailbox.max_per_hour

    def check(self) -> str:
        """Sign in for reading and for sending, and say what works."""
        return self._transport.check()

    def listen(self, hear: Callable[[PendingMessage], None], stop: threading.Event) -> None:
        def take(mail: OwnerMail) -> None:
            if not mail.is_to(self._address):
                log.warning("passed over a mail from %s, since its To does not name %s", mail.sender, self._address)
                return
            # The reader drops automatic replies that say what they are. This count ends a loop with one that does not.
            recent = self._pending.count_since(mail.sender, time.time() - _HOUR_SEC)
            if recent > self._most:
                log.warning("passed over a mail from %s, who is past mail.max_per_hour", mail.sender)
            elif recent == self._most or len(mail.text) >= MAX_TEXT_CHARS:
                hear(replace(_read(mail), stage="answered", reply=_TOO_MANY if recent == self._most else _TOO_LONG))
            else:
                hear(_read(mail))

        self._transport.listen_to_owner(take)
        self._transport.receive(_NoJobs(), stop)

    def reply(self, pending: PendingMessage) -> None:
        """Reply to the address that passed DMARC, whatever Reply-To and Cc say."""
        self._transport.answer_owner(pending.sender, pending.route["subject"], pending.reply, pending.route["thread"])


def _read(mail: OwnerMail) -> PendingMessage:
    # A subject alone is a message too. After "Fwd:" or "Re:", in any language, someone else may have written it.
    text = mail.text or ("" if {":", "："} & set(mail.subject) else mail.subject or "[An empty mail.]")
    preamble = f"Subject: {mail.subject}\n" if mail.text or not text else ""
    if mail.attachments:
        preamble += f"Attachments, which you cannot open: {', '.join(mail.attachments)}\n"
    ident = hashlib.sha256(f"{mail.sender} {mail.message_id}".encode()).hexdigest()[:32]
    said = OwnerMessage(f"mail-{mail.conversation}", text, preamble and preamble + "\n", f"mail-{ident}")
    return PendingMessage(said, MailTalk.name, mail.sender, {"subject": mail.subject, "thread": dict(mail.thread)})


class _NoJobs:
    """The intake of a mailbox that takes no signed jobs."""

    def accept(self, message: Incoming) -> Receipt:
        return Receipt.NOT_OURS

    def refuse(self, reason: str, detail: str) -> None:
        log.info("%s", detail)

    def preview(self, message: Incoming) -> None:
        """No request is ever opened."""

    def retry_replies(self) -> None:
        """No signed reply ever waits."""

    def alive(self) -> None:
        """Nothing watches the mailbox's health; a failure is logged."""

    def wait_for_worker(self, timeout: float) -> bool:
        return False
