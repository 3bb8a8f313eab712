"""A mailbox account: where its servers are, how to connect to them over TLS, and how to sign in."""

import base64
import os
import re
import socket
import ssl
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import ConfigError
from homing_pigeon.events import Events, OwnerNeeded
from homing_pigeon.text import one_line
from homing_pigeon.transports.email.errors import SignInRefused
from homing_pigeon.transports.email.providers import Provider, provider_for
from homing_pigeon.transports.interface import TransportError

if TYPE_CHECKING:
    from homing_pigeon.transports.email.oauth import Tokens

CONNECT_TIMEOUT_SEC = 15

# How providers show an app password: four groups of four characters.
_GROUPED = re.compile(r"\w{4}(\s+\w{4}){3}")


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
        self._passwords = _spellings(settings.mailbox_password.get_secret_value() if settings.mailbox_password else "")
        self.events = events or Events()
        self._refused_by: set[str] = set()  # servers whose refusal the owner has been told of
        self.tokens: Tokens | None = None
        if settings.auth == "oauth":
            from homing_pigeon.transports.email import oauth

            self.tokens = oauth.Tokens(settings, self.events)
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

    def sign_in(self, server: str, attempt: Callable[[str], None]) -> None:
        """Call `attempt` with each spelling of the password until one is taken. Raises SignInRefused.

        The owner is paged at a server's first refusal of the password, and again only after it has worked.
        """
        refusal = None
        for password in self._passwords:
            try:
                attempt(password)
            except SignInRefused as error:
                refusal = refusal or error
            else:
                self._passwords = sorted(self._passwords, key=lambda spelling: spelling != password)
                self._refused_by.discard(server)
                return
        assert refusal is not None
        if not self.tokens and server not in self._refused_by:  # `Tokens` pages for a sign-in that has lapsed
            self._refused_by.add(server)
            advice = f"{str(refusal).rstrip('.')}. Then restart the runner. Until then, jobs by mail get no answer."
            self.events.publish(OwnerNeeded("mail sign-in", advice))
        raise refusal

    def sasl(self, password: str) -> tuple[str, str]:
        """A SASL mechanism and its one response, in base64. An access token takes the place of the password."""
        if self.tokens:
            mechanism, response = "XOAUTH2", f"user={self.address}\1auth=Bearer {self.tokens.access()}\1\1"
        else:
            mechanism, response = "PLAIN", f"\0{self.address}\0{password}"
        return mechanism, base64.b64encode(response.encode()).decode()

    def refused(self, server: str, answer: object, credential: str) -> SignInRefused:
        """The error for a refused sign-in. `credential` is masked in it, since some servers quote the command."""
        said = self.quote(answer, credential)
        if self.tokens:
            self.tokens.forget()
            fix = f"{(self.provider or Provider).access_help}, then run `pigeon login`"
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
        for secret in filter(None, (credential, *self._passwords)):
            text = text.replace(secret, "***")
        return one_line(" ".join(text.split()), 300)


def _spellings(password: str) -> list[str]:
    """The password with and without its spaces, likelier first. An app password is often pasted as it was shown."""
    joined = "".join(password.split()) or password
    return list(dict.fromkeys((joined, password) if _GROUPED.fullmatch(password.strip()) else (password, joined)))


def tls_context() -> ssl.SSLContext:
    """The TLS context. It is shared, since loading the certificate store is slow and takes megabytes."""
    return _context_trusting(os.environ.get("SSL_CERT_FILE"))


@cache
def _context_trusting(_certificate_file: str | None) -> ssl.SSLContext:
    return ssl.create_default_context()


def connect(host: str, port: int, *, tls: bool) -> socket.socket:
    connection = socket.create_connection((host, port), CONNECT_TIMEOUT_SEC)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return tls_context().wrap_socket(connection, server_hostname=host) if tls else connection
