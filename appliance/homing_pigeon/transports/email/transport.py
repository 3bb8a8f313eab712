"""The runner's email transport. It reads requests from one mailbox, and replies there or to a signed `reply_to`."""

import logging
import threading
import time
from collections.abc import Mapping
from contextlib import closing

from homing_pigeon.config.logins import mailbox_warning
from homing_pigeon.errors import ConfigError
from homing_pigeon.events import OwnerNeeded
from homing_pigeon.transports.email.account import Account
from homing_pigeon.transports.email.holders import note_first_reading
from homing_pigeon.transports.email.imap import INBOX, RENEWAL_SEC, ImapSession, Withheld
from homing_pigeon.transports.email.posting import Post
from homing_pigeon.transports.email.proposals import PROPOSAL_SUBJECT
from homing_pigeon.transports.email.reader import FolderReader
from homing_pigeon.transports.email.sorting import Hear, Sorter
from homing_pigeon.transports.email.trust import TrustedSenders
from homing_pigeon.transports.interface import (
    Intake,
    Outgoing,
    Transport,
    TransportContext,
    TransportError,
    Undeliverable,
)

log = logging.getLogger(__name__)


class EmailTransport(Transport):
    def __init__(self, context: TransportContext) -> None:
        settings = context.settings
        self._account = Account(settings, context.events)
        self._kv = context.kv
        self._post = Post(self._account)
        self._hear: Hear | None = None
        self._session: ImapSession | None = None
        self._readers: dict[str, FolderReader] = {}
        self._events, self._login_holders = context.events, context.login_holders
        self._owner_warned = False
        checks_senders = settings.require_trusted_sender or settings.chat.by_mail
        self._trusted = TrustedSenders(self._account, context.login_holders) if checks_senders else None
        if settings.box_address:
            raise ConfigError("box_address: this is a sender's config. Run the box with its own.")
        if settings.chat.by_mail and settings.mail_send == "append":
            setting = "chat.email" if settings.chat.email else "chat.proposals"
            raise ConfigError(f"{setting}: answers could not reach you while mail_send is append; change one of them")

    def listen_to_owner(self, hear: Hear) -> None:
        """Pass the owner's mail to `hear`. Call it before `receive`.

        `hear` must store the question durably; after a crash it may get one again.
        """
        self._hear = hear

    def answer_owner(self, to: str, subject: str, text: str, thread: Mapping[str, str]) -> None:
        if to.lower() not in self._account.settings.trusted_senders:
            raise Undeliverable("The recipient is not in trusted_senders.")
        self._post.send(to, subject if subject.lower().startswith("re:") else f"Re: {subject}", text, thread)

    def send_notice(self, to: str, subject: str, text: str) -> None:
        """Mail an address from the config, outside any thread."""
        self._post.send(to, subject, text, {})

    def receive(self, intake: Intake, stop: threading.Event) -> None:
        try:
            with closing(ImapSession(self._account)) as self._session:
                spam = self._session.spam_folder()
                while not stop.is_set():
                    self._watch(self._session, spam, intake, stop)
        except TransportError:
            if not stop.is_set():
                raise

    def _watch(self, session: ImapSession, spam: str | None, intake: Intake, stop: threading.Event) -> None:
        """Look in the spam folder, where a sealed job can easily land, then watch the inbox until the renewal."""
        self._warn_of_login_holders()
        if spam:
            try:
                self._open(session, spam, intake).step()
            except Withheld as error:
                log.warning("cannot look in the spam folder: %s", error)
        inbox = self._open(session, INBOX, intake)
        intake.alive()
        renewal = time.monotonic() + RENEWAL_SEC
        while not stop.is_set() and time.monotonic() < renewal:
            if inbox.step():
                continue
            if not session.pushes:
                stop.wait(min(self._account.settings.poll_interval_sec, 2 * RENEWAL_SEC))
                return
            session.await_mail(renewal - time.monotonic())

    def _warn_of_login_holders(self) -> None:
        if not self._owner_warned and (warning := self._login_warning()):
            self._owner_warned = True
            log.warning("%s", warning)
            self._events.publish(OwnerNeeded("mailbox login", warning))

    def _login_warning(self) -> str | None:
        """Why the owner's mail is being refused, if it is."""
        holders = self._login_holders() if self._trusted else ()
        return mailbox_warning(self._account.settings, holders) if holders else None

    def drain(self, intake: Intake, *, consume: bool) -> None:
        with closing(ImapSession(self._account)) as session:
            for folder in filter(None, (session.spam_folder(), INBOX)):
                reader = self._reader(folder, intake, consume=consume)
                reader.open(session)
                reader.catch_up()

    def _open(self, session: ImapSession, folder: str, intake: Intake) -> FolderReader:
        if folder not in self._readers:
            self._readers[folder] = self._reader(folder, intake, consume=True)
        self._readers[folder].open(session)
        return self._readers[folder]

    def _reader(self, folder: str, intake: Intake, *, consume: bool) -> FolderReader:
        if consume:
            note_first_reading(self._account.settings, self._kv)
        sorter = Sorter(self._account, intake, self._trusted, self._hear if consume and folder == INBOX else None)
        return FolderReader(self._account, folder, self._kv, sorter, consume=consume)

    def send(self, message: Outgoing) -> None:
        if message.reply_to and PROPOSAL_SUBJECT in message.route:
            self.answer_owner(message.reply_to, message.route[PROPOSAL_SUBJECT], message.body, message.route)
            return
        self._post.send(message.reply_to or self._account.address, str(message.subject), message.body, message.route)

    def check(self) -> str:
        if warning := self._login_warning():
            raise ConfigError(warning)
        return check_mailbox(self._account)

    def wake(self) -> None:
        if self._session:
            self._session.interrupt()

    def close(self) -> None:
        self._post.close()


def check_mailbox(account: Account) -> str:
    """Sign in for reading and for sending, and change nothing. Raises TransportError with the fix."""
    with closing(ImapSession(account)) as session:
        session.select(INBOX, readonly=True)
    manner = "push" if session.pushes else f"polled every {account.settings.poll_interval_sec:g} s"
    return f"reads {account.address} at {account.imap_host} ({manner}), and {Post(account).check()}"


def open_transport(_name: str, context: TransportContext) -> EmailTransport:
    return EmailTransport(context)
