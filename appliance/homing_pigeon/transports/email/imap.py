"""A signed-in IMAP session. It addresses mail by UID alone, reads without marking, and never expunges."""

import imaplib
import re
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from imapclient import IMAPClient

from homing_pigeon.transports.email.account import Account
from homing_pigeon.transports.email.errors import SignInRefused
from homing_pigeon.transports.email.imap_wire import READ_TIMEOUT_SEC, Wire
from homing_pigeon.transports.email.parsing import mail_size_limit
from homing_pigeon.transports.interface import TransportError

INBOX = "INBOX"
STARTTLS_PORT = 143
HEADING_BYTES = 8192
BATCH = 250
RENEWAL_SEC = 120  # a router may drop a silent connection without a word, and only a command finds that out

_BUSY = re.compile(r"\[(UNAVAILABLE|THROTTLED|LIMIT|INUSE)\]", re.I)
_SPAM_NAME = re.compile(r"(INBOX[./])?(Junk( E-?mail| Mail)?|Spam|Bulk( Mail)?)", re.I)


class Withheld(TransportError):
    """The server refused one command, and the connection still works."""


@dataclass(frozen=True)
class Folder:
    validity: int
    last_uid: int


@dataclass(frozen=True)
class Fetched:
    uid: int
    size: int  # of the whole message
    content: bytes


class _Client(IMAPClient):  # type: ignore[misc]
    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        super().__init__(wire.host, wire.port, ssl=False, timeout=READ_TIMEOUT_SEC)
        wire.debug = 0  # imapclient turns on a trace that would hold credentials and mail

    def _create_IMAP4(self) -> Wire:  # noqa: N802 - imapclient's name
        return self._wire


class ImapSession:
    """Every method raises TransportError, after which the session is to be closed."""

    def __init__(self, account: Account) -> None:
        self._account = account
        self._server = f"The IMAP server {account.imap_host}:{account.settings.imap_port}"
        self._size_limit = mail_size_limit(max(account.settings.max_job_bytes, account.settings.max_result_bytes))
        with self._explained("Check the network, imap_host and imap_port."):
            self._wire = self._connect()
            try:
                self._client = _Client(self._wire)
                self._secure()
                account.sign_in(self._server, self._sign_in)
                self.pushes: bool = self._client.has_capability("IDLE")
            except BaseException:
                self.close()
                raise

    def _connect(self) -> Wire:
        settings = self._account.settings
        place, limit = (self._account.imap_host, settings.imap_port), self._size_limit
        try:
            return Wire(*place, tls=settings.imap_port != STARTTLS_PORT, max_literal_bytes=limit)
        except ssl.SSLError as error:
            if settings.mail_tls_required or isinstance(error, ssl.SSLCertVerificationError):
                raise
            return Wire(*place, tls=False, max_literal_bytes=limit)

    def _secure(self) -> None:
        account, wire = self._account, self._wire
        if not isinstance(wire.sock, ssl.SSLSocket):
            if "STARTTLS" in wire.capabilities:
                wire.upgrade()
            elif account.settings.mail_tls_required:
                raise TransportError(f"{self._server} offers no TLS, so it got no password. Try imap_port 993.")

    def _sign_in(self, password: str) -> None:
        account, wire = self._account, self._wire
        mechanism, response = account.sasl(password)
        try:
            if account.tokens or "AUTH=PLAIN" in wire.capabilities:
                wire.sign_in(mechanism, response)
            elif (account.address + password).isascii() and password.isprintable():
                self._client.login(account.address, password)
            else:
                raise SignInRefused(f"{self._server} takes only plain ASCII in mailbox_password. Use an app password.")
        except imaplib.IMAP4.abort:
            raise
        except imaplib.IMAP4.error as error:
            if _BUSY.search(str(error)):  # the password was not judged, so the owner has nothing to mend
                raise TransportError(f"{self._server} is busy ({account.quote(error, response)}).") from None
            raise account.refused(self._server, error, response) from None

    def select(self, name: str, *, readonly: bool) -> Folder:
        with self._explained():
            facts = self._client.select_folder(name, readonly)
            last = facts[b"UIDNEXT"] - 1 if b"UIDNEXT" in facts else max(self._client.search("UID *"), default=0)
            return Folder(facts.get(b"UIDVALIDITY", 0), last)

    def spam_folder(self) -> str | None:
        """The folder that is flagged as spam, or else one with a usual name for it: iCloud flags none."""
        with self._explained():
            listed = self._client.list_folders()
        folders = {str(name): {flag.lower() for flag in flags} for flags, _, name in listed}
        flagged = [name for name, flags in folders.items() if rb"\junk" in flags]
        named = [name for name, flags in folders.items() if _SPAM_NAME.fullmatch(name) and rb"\noselect" not in flags]
        return next(iter(flagged + named), None)

    def search(self, *criteria: Any) -> list[int]:
        with self._explained():
            return sorted(self._client.search(list(criteria)))

    def newer_than(self, uid: int) -> list[int]:
        """The UIDs above `uid`. Mail that arrives too late to be listed ends the next `await_mail` at once."""
        self._wire.forget_notices()
        # `n:*` always holds the last message, even when that is below n.
        return [found for found in self.search("UID", f"{uid + 1}:*") if found > uid]

    def await_mail(self, timeout: float) -> None:
        try:
            with self._explained():
                self._wire.await_mail(min(timeout, RENEWAL_SEC))
        except Withheld:
            self.pushes = False  # it offers IDLE, and then refuses it

    def headings(self, uids: Sequence[int]) -> list[Fetched]:
        """Each message's Subject and From. A message that has been deleted is left out."""
        return self._fetch(uids, f"BODY.PEEK[HEADER.FIELDS (SUBJECT FROM)]<0.{HEADING_BYTES}>")

    def messages(self, uids: Sequence[int]) -> list[Fetched]:
        return self._fetch(uids, f"BODY.PEEK[]<0.{self._size_limit}>")

    def _fetch(self, uids: Sequence[int], section: str) -> list[Fetched]:
        with self._explained():
            found = self._client.fetch(uids, ["RFC822.SIZE", section])
        return [
            Fetched(uid, items.get(b"RFC822.SIZE", 0), content or b"")
            for uid, items in sorted(found.items())
            for name, content in items.items()
            if name.startswith(b"BODY[")
        ]

    def mark_taken(self, uids: Sequence[int]) -> None:
        with suppress(Withheld), self._explained():  # the flags are only for the owner: progress is kept by UID
            self._client.add_flags(uids, [rb"\Seen", rb"\Answered"], silent=True)

    def append(self, mail: bytes) -> None:
        with self._explained():
            self._client.append(INBOX, mail)

    def interrupt(self) -> None:
        self._wire.interrupt()

    def close(self) -> None:
        self._wire.shutdown()

    @contextmanager
    def _explained(self, fix: str = "") -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, imaplib.IMAP4.error) as error:
            failure = self._account.failure(self._server, error, fix)
            said_no = type(error) is imaplib.IMAP4.error and not _BUSY.search(str(error))
            raise (Withheld(str(failure)) if said_no else failure) from None
