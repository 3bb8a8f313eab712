"""The mailbox: where its servers are, how to reach them safely, and how to sign in."""

import base64
import os
import socket
import ssl
from functools import cache
from typing import TYPE_CHECKING

from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import ConfigError
from homing_pigeon.events import Events
from homing_pigeon.text import one_line
from homing_pigeon.transports.email.providers import provider_for
from homing_pigeon.transports.interface import TransportError

if TYPE_CHECKING:
    from homing_pigeon.transports.email.oauth import Tokens

CONNECT_TIMEOUT_SEC = 15


class SignInRefused(TransportError):
    """The server answered, and did not accept our password or token."""


class Account:
    def __init__(self, settings: Settings, events: Events | None = None) -> None:
        if not settings.mailbox_user:
            raise ConfigError("mailbox_user: missing; run `pigeon init`, or supply it in the config")
        self.settings = settings
        self.address = settings.mailbox_user
        self.provider = provider_for(self.address, settings.imap_host)
        self.imap_host = settings.imap_host or (self.provider.imap_host if self.provider else "")
        self.smtp_host, self.smtp_port = settings.smtp_host or "", settings.smtp_port
        if self.provider and not self.smtp_host:
            self.smtp_host = self.provider.smtp_host
            if self.smtp_port == Settings.model_fields["smtp_port"].default:
                self.smtp_port = self.provider.smtp_port
        self.password = settings.mailbox_password.get_secret_value() if settings.mailbox_password else ""
        self.tokens: Tokens | None = None
        if settings.auth == "oauth":
            from homing_pigeon.transports.email import oauth

            self.tokens = oauth.Tokens(settings, events or Events())
        self._check()

    def _check(self) -> None:
        needed = {"imap_host": self.imap_host, "smtp_host": self.smtp_host or self.settings.mail_send != "smtp"}
        if missing := [name for name, present in needed.items() if not present]:
            raise ConfigError(f"{' and '.join(missing)}: missing, and {self.address} is at no provider that we know")
        wanted = {"gmail": "google", "graph": "microsoft"}.get(self.settings.mail_send)
        if wanted and not (self.tokens and self.tokens.service.name == wanted):
            raise ConfigError(
                f"mail_send: {self.settings.mail_send} needs a sign-in with {wanted.title()}; run `pigeon login`"
            )

    def sasl(self) -> tuple[str, str]:
        """A mechanism and its one response, in base64."""
        if self.tokens:
            mechanism, response = "XOAUTH2", f"user={self.address}\1auth=Bearer {self.tokens.access()}\1\1"
        else:
            mechanism, response = "PLAIN", f"\0{self.address}\0{self.password}"
        return mechanism, base64.b64encode(response.encode()).decode()

    def refused(self, server: str, answer: object, credential: str) -> SignInRefused:
        """`credential` is as it was sent, since some servers quote a command that they refuse."""
        said = self.quote(answer, credential)
        if self.tokens:
            self.tokens.forget()
            fix = "Check that the account allows this protocol, then run `pigeon login`"
        elif self.provider:
            fix = self.provider.password_help or f"{self.provider.name} takes no passwords: run `pigeon login`"
        else:
            fix = "Check mailbox_user and mailbox_password"
        return SignInRefused(f"{server} refused the sign-in of {self.address} ({said}). {fix}")

    def failure(self, server: str, error: Exception, fix: str) -> TransportError:
        if isinstance(error, ssl.SSLCertVerificationError):
            return TransportError(
                f"{server} has a certificate that is not trusted ({error.verify_message})."
                " Check its name and the clock; for a private authority, set SSL_CERT_FILE."
            )
        return TransportError(f"{server} failed ({self.quote(error)}). {fix}".strip())

    def quote(self, answer: object, credential: str = "") -> str:
        text = answer.decode(errors="replace") if isinstance(answer, bytes) else str(answer)
        for secret in filter(None, (credential, self.password)):
            text = text.replace(secret, "***")
        return one_line(" ".join(text.split()), 300)


def tls_context() -> ssl.SSLContext:
    """One for the process, since loading the certificate store is slow and takes megabytes."""
    return _context_trusting(os.environ.get("SSL_CERT_FILE"))


@cache
def _context_trusting(_certificate_file: str | None) -> ssl.SSLContext:
    return ssl.create_default_context()


def connect(host: str, port: int, *, tls: bool) -> socket.socket:
    connection = socket.create_connection((host, port), CONNECT_TIMEOUT_SEC)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return tls_context().wrap_socket(connection, server_hostname=host) if tls else connection
