"""Access tokens for Google and Microsoft mail, and keeping the refresh token as the provider replaces it."""

import hashlib
import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from urllib.parse import urljoin, urlsplit

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from homing_pigeon.atomic import write_atomically
from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import ConfigError
from homing_pigeon.events import Events, OwnerNeeded
from homing_pigeon.text import one_line
from homing_pigeon.transports.certificates import trusted_certificates
from homing_pigeon.transports.email.errors import SignInRefused
from homing_pigeon.transports.email.providers import provider_for
from homing_pigeon.transports.interface import TransportError

log = logging.getLogger(__name__)

HTTP_TIMEOUT_SEC = 30
RENEW_EARLY_SEC = 120
NONCE_BYTES = 12

_MICROSOFT = "https://login.microsoftonline.com/common/oauth2/v2.0/"
_PASSING_ERRORS = ("temporarily_unavailable", "server_error")


@dataclass(frozen=True)
class OAuthService:
    name: str
    authorize_url: str
    token_url: str
    device_url: str | None  # Google refuses mail scopes to the device flow
    mail_scope: str  # for IMAP and SMTP
    send_scope: str  # for sending over HTTPS


SERVICES = {
    "google": OAuthService(
        "google",
        "https://accounts.google.com/o/oauth2/auth",
        "https://oauth2.googleapis.com/token",
        None,
        "https://mail.google.com/",
        "https://mail.google.com/",
    ),
    "microsoft": OAuthService(
        "microsoft",
        _MICROSOFT + "authorize",
        _MICROSOFT + "token",
        _MICROSOFT + "devicecode",
        "https://outlook.office.com/IMAP.AccessAsUser.All https://outlook.office.com/SMTP.Send offline_access",
        "https://graph.microsoft.com/Mail.Send offline_access",
    ),
}


class Declined(SignInRefused):
    """The provider answered with one of OAuth's errors."""

    def __init__(self, code: str, description: str) -> None:
        super().__init__(f"The sign-in was refused: {one_line(f'{code} {description}'.strip(), 300)}")
        self.code = code


def service_for(settings: Settings) -> OAuthService:
    provider = provider_for(settings.mailbox_user or "", settings.imap_host)
    if not (name := settings.oauth_provider or (provider.oauth if provider else None)):
        raise ConfigError("oauth_provider: missing, and the mailbox does not tell which; use google or microsoft")
    service = SERVICES[name]
    if not (url := settings.oauth_token_url):
        return service
    if not (url.startswith("https://") or (url.startswith("http://") and urlsplit(url).hostname == "127.0.0.1")):
        raise ConfigError("oauth_token_url: use an https:// URL, since the refresh token is sent to it")
    if url == service.token_url:
        return service
    device_url = service.device_url and urljoin(url, "devicecode")
    return replace(service, token_url=url, authorize_url=urljoin(url, "authorize"), device_url=device_url)


@contextmanager
def oauth_client(settings: Settings, **options: Any) -> Iterator[Any]:
    """An authlib session for the owner's app. Its failures become TransportError, without their secrets."""
    from authlib.integrations.requests_client import OAuth2Session, OAuthError
    from requests import RequestException

    secret = settings.oauth_client_secret.get_secret_value() if settings.oauth_client_secret else None
    method = "client_secret_post" if secret else "none"
    try:
        with OAuth2Session(
            settings.oauth_client_id, secret, method, default_timeout=HTTP_TIMEOUT_SEC, **options
        ) as client:
            # authlib makes the requests, so this is the one place to give each its `verify`.
            client.request = partial(client.request, verify=trusted_certificates())  # type: ignore[method-assign]
            yield client
    except OAuthError as error:
        description = str(error.description or "").partition("\r\n")[0]
        raise Declined(str(error.error), description) from None
    except (RequestException, ValueError) as error:
        host = urlsplit(service_for(settings).token_url).netloc
        raise TransportError(
            f"The sign-in service {host} failed ({type(error).__name__}). Check the network."
        ) from None


class Tokens:
    """Fetches and caches access tokens, by scope. The threads that read and send share it."""

    def __init__(self, settings: Settings, events: Events) -> None:
        if not (settings.oauth_client_id and settings.oauth_refresh_token):
            raise ConfigError("auth: oauth needs oauth_client_id and oauth_refresh_token; run `pigeon login`")
        self.service = service_for(settings)
        self._settings, self._events = settings, events
        self.refresh_token = RefreshToken(settings, settings.oauth_refresh_token.get_secret_value())
        self._access: dict[str, tuple[str, float]] = {}  # by scope, with its expiry
        self._owner_told = False
        self._lock = threading.Lock()

    def access(self, scope: str | None = None) -> str:
        scope = scope or self.service.mail_scope
        with self._lock:
            if self._access.get(scope, ("", 0))[1] < time.time() + RENEW_EARLY_SEC:
                self._access[scope] = self._refresh(scope)
            return self._access[scope][0]

    def forget(self) -> None:
        """Drop the cached tokens, after a server has refused one that had not expired."""
        with self._lock:
            self._access.clear()

    def _refresh(self, scope: str) -> tuple[str, float]:
        current = self.refresh_token.read()
        try:
            with oauth_client(self._settings, scope=scope) as client:
                grant = client.refresh_token(self.service.token_url, current)
        except Declined as refusal:
            raise self._explain(refusal) from None
        if not grant.get("access_token"):
            raise TransportError("The sign-in service gave no access token. Check oauth_token_url.")
        self._owner_told = False
        if (rotated := grant.get("refresh_token")) and rotated != current:
            self.refresh_token.write(rotated)
        return grant["access_token"], grant.get("expires_at") or time.time() + 3600

    def _explain(self, refusal: Declined) -> TransportError:
        if refusal.code in _PASSING_ERRORS:
            return TransportError(f"The sign-in service is out of order ({refusal.code}).")
        advice = (
            f"The sign-in of {self._settings.mailbox_user} no longer works ({one_line(refusal.code, 50)}), so no mail"
            " moves. Run `pigeon login`, then restart the runner or deploy it again."
        )
        if self.service.name == "google":
            advice += " Google ends a sign-in after seven days while your app is in Testing: publish the app."
        if not self._owner_told:
            self._owner_told = True
            self._events.publish(OwnerNeeded("mail sign-in", advice))
        return SignInRefused(advice)


class RefreshToken:
    """The current refresh token: the configured one, or the last that the provider gave in its place.

    It lives in the state folder, since the config may be read-only or no file at all. The file is named and encrypted
    after the configured token, so it is useless alone, and a new sign-in leaves it behind.
    """

    def __init__(self, settings: Settings, configured: str) -> None:
        digest = hashlib.sha384(f"homing-pigeon refresh token v1\n{configured}".encode()).digest()
        self._cipher = AESGCM(digest[:32])
        self._file = settings.base_dir / f"mail-token-v1-{digest[32:40].hex()}"
        self._configured = configured
        self._unsaved: str | None = None

    def read(self) -> str:
        """The current token, read from the disk each time, because `doctor` or `send` may have had it replaced."""
        try:
            sealed = self._file.read_bytes()
            return self._unsaved or self._cipher.decrypt(sealed[:NONCE_BYTES], sealed[NONCE_BYTES:], None).decode()
        except (OSError, ValueError, InvalidTag):
            return self._unsaved or self._configured

    def write(self, token: str) -> None:
        nonce = os.urandom(NONCE_BYTES)
        try:
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(self._file, nonce + self._cipher.encrypt(nonce, token.encode(), None))
            self._unsaved = None
        except OSError as error:
            self._unsaved = token
            log.error("cannot keep the new mail token in %s (%s)", self._file.parent, error.strerror)
