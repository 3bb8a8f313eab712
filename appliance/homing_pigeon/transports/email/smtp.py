"""Submitting mail over SMTP, on a connection that stays open between replies."""

import re
import smtplib
import socket
import ssl
import time
from functools import partial

from homing_pigeon.transports.email.account import Account, connect, tls_context
from homing_pigeon.transports.email.errors import SendingLimitReached, SignInRefused
from homing_pigeon.transports.interface import TransportError, Undeliverable

TLS_PORTS = (465, 443)
REPLY_TIMEOUT_SEC = 60
KEEP_OPEN_SEC = 120  # after longer, a router may have dropped the connection, and finding out takes a timeout

_TOO_LARGE = re.compile(rb"5\.3\.4|5\.2\.3|too (large|big)|size", re.I)
# Providers say 5xx for a day's quota and for a lapsed sign-in, though both pass.
_PASSING = re.compile(rb"5\.4\.5|quota|\brate\b|limit|too many|authenticat", re.I)
_SENDING_LIMIT = re.compile(rb"5\.4\.5|daily|sending (limit|quota)|SubmissionQuota", re.I)


class _Connection(smtplib.SMTP):
    def _get_socket(self, host: str, port: int, _timeout: float) -> socket.socket:
        return connect(host, port, tls=port in TLS_PORTS)


class Smtp:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._server = f"The SMTP server {account.smtp_host}:{account.smtp_port}"
        self._connection: _Connection | None = None
        self._last_used = 0.0

    def deliver(self, recipient: str, mail: bytes) -> None:
        connection = self._kept_connection() or self._open()
        try:
            connection.sendmail(self._account.address, [recipient], mail)
        except (OSError, ValueError) as error:
            self.close()
            raise self._explain(error) from None
        self._last_used = time.monotonic()

    def check(self) -> str:
        self._open()
        self.close()
        return f"sends through {self._account.smtp_host}:{self._account.smtp_port}"

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _kept_connection(self) -> _Connection | None:
        try:
            fresh = time.monotonic() - self._last_used < KEEP_OPEN_SEC
            if self._connection and fresh and self._connection.noop()[0] == 250:
                return self._connection
        except OSError:
            pass
        self.close()
        return None

    def _open(self) -> _Connection:
        self.close()
        try:
            # A fixed name, because looking up our own can take seconds and would tell every recipient what it is.
            self._connection = _Connection(self._account.smtp_host, self._account.smtp_port, "[127.0.0.1]")
            self._secure(self._connection)
            self._account.sign_in(self._server, partial(self._sign_in, self._connection))
        except (OSError, ValueError) as error:
            self.close()
            fix = "Check smtp_host and smtp_port. Where SMTP is blocked, set mail_send to append, gmail or graph."
            raise self._account.failure(self._server, error, fix) from None
        except TransportError:
            self.close()
            raise
        return self._connection

    def _secure(self, connection: _Connection) -> None:
        connection.ehlo_or_helo_if_needed()
        if not isinstance(connection.sock, ssl.SSLSocket):
            if connection.has_extn("starttls"):
                connection.starttls(context=tls_context())
                connection.ehlo()
            elif self._account.settings.mail_tls_required:
                raise TransportError(f"{self._server} offers no TLS, so it got no password. Try smtp_port 587 or 465.")
        if connection.sock:
            connection.sock.settimeout(REPLY_TIMEOUT_SEC)

    def _sign_in(self, connection: _Connection, password: str) -> None:
        account = self._account
        if not connection.has_extn("auth"):
            return  # a relay that trusts its network
        mechanism, response = account.sasl(password)
        try:
            if account.tokens or mechanism in connection.esmtp_features["auth"].upper().split():
                code, answer = connection.docmd("AUTH", f"{mechanism} {response}")
                if code == 334:  # a challenge here holds an error, and wants an empty line
                    code, answer = connection.docmd("")
            else:
                code, answer = connection.login(account.address, password)
        except smtplib.SMTPAuthenticationError as error:
            code, answer = error.smtp_code, _as_bytes(error.smtp_error)
        if b"5.7.139" in answer:
            raise SignInRefused(f"{self._server} has SMTP turned off. Run `pigeon login --mail-send graph`.")
        if 400 <= code < 500:
            raise TransportError(f"{self._server} is busy ({code} {account.quote(answer, response)}).")
        if code != 235:
            raise account.refused(self._server, answer, response)

    def _explain(self, error: Exception) -> TransportError:
        if isinstance(error, smtplib.SMTPRecipientsRefused):
            code, answer = next(iter(error.recipients.values()))
        elif isinstance(error, smtplib.SMTPResponseException):
            code, answer = error.smtp_code, _as_bytes(error.smtp_error)
        else:
            return self._account.failure(self._server, error, "")
        too_large = code == 552 or _TOO_LARGE.search(answer)
        about_this_message = not isinstance(error, smtplib.SMTPSenderRefused) and not _PASSING.search(answer)
        kind = Undeliverable if code >= 500 and (too_large or about_this_message) else TransportError
        if _SENDING_LIMIT.search(answer):
            kind = SendingLimitReached
        return kind(f"{self._server} refused the message ({code} {self._account.quote(answer)}).")


def _as_bytes(answer: bytes | str) -> bytes:
    return answer.encode() if isinstance(answer, str) else answer
