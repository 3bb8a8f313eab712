"""Getting a refresh token from the owner: in a browser here (loopback and PKCE), or with a code on another device."""

import hmac
import queue
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import UsageError
from homing_pigeon.threads import start_thread
from homing_pigeon.transports.email.errors import SignInRefused
from homing_pigeon.transports.email.oauth import Declined, oauth_client, service_for

SIGN_IN_TIMEOUT_SEC = 600
DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"

_TOO_SLOW = "The sign-in was not finished in time. Start it again."


def scopes_to_grant(settings: Settings) -> list[str]:
    """One sign-in each, since Microsoft issues a token for one service at a time. The last refresh token serves all."""
    service = service_for(settings)
    return [service.mail_scope, *([service.send_scope] if settings.mail_send == "graph" else [])]


def browser_sign_in(settings: Settings, scope: str, visit: Callable[[str, int], object]) -> str:
    """`visit` gets the page for the owner to open, and the local port that their browser will be sent back to."""
    service = service_for(settings)
    state, verifier = secrets.token_urlsafe(32), secrets.token_urlsafe(64)
    google = service.name == "google"
    # Without these, Google gives no refresh token, or gives one only at the very first sign-in.
    extra = {"access_type": "offline", "prompt": "consent"} if google else {}
    with _awaiting_redirect(state) as (port, answers):
        redirect = f"http://{'127.0.0.1' if google else 'localhost'}:{port}"
        with oauth_client(settings, scope=scope, redirect_uri=redirect, code_challenge_method="S256") as client:
            url, _ = client.create_authorization_url(
                service.authorize_url, state, verifier, login_hint=settings.mailbox_user, **extra
            )
            visit(url, port)
            try:
                answer = answers.get(timeout=SIGN_IN_TIMEOUT_SEC)
            except queue.Empty:
                raise SignInRefused(_TOO_SLOW) from None
            code = _member(answer, "code")
            return _member(client.fetch_token(service.token_url, code=code, code_verifier=verifier), "refresh_token")


def device_sign_in(settings: Settings, scope: str, show: Callable[[str, str], object]) -> str:
    """RFC 8628. `show` gets the page to open on any device, and the code to type there."""
    service = service_for(settings)
    if not service.device_url:
        raise UsageError("Google allows no device code for mail. Sign in on a machine with a browser: docs/email.md.")
    with oauth_client(settings) as client:
        request = {"client_id": settings.oauth_client_id, "scope": scope}
        offer = client.post(service.device_url, data=request, withhold_token=True).json()
    show(_member(offer, "verification_uri"), _member(offer, "user_code"))
    device_code, interval = _member(offer, "device_code"), float(offer.get("interval", 5))
    deadline = time.monotonic() + float(offer.get("expires_in", SIGN_IN_TIMEOUT_SEC))
    while time.monotonic() < deadline:
        time.sleep(interval)
        try:
            with oauth_client(settings) as client:
                grant = client.fetch_token(service.token_url, grant_type=DEVICE_GRANT, device_code=device_code)
            return _member(grant, "refresh_token")
        except Declined as refusal:
            if refusal.code not in ("authorization_pending", "slow_down"):
                raise
            interval += 5 if refusal.code == "slow_down" else 0
    raise SignInRefused(_TOO_SLOW)


def _member(answer: Mapping[str, Any], name: str) -> str:
    if not answer.get(name):
        raise Declined(answer.get("error", f"no {name} came back"), answer.get("error_description", ""))
    return str(answer[name])


@contextmanager
def _awaiting_redirect(state: str) -> Iterator[tuple[int, "queue.Queue[dict[str, str]]"]]:
    answers: queue.Queue[dict[str, str]] = queue.Queue()

    class RedirectHandler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            answer = dict(parse_qsl(urlsplit(self.path).query))
            ours = hmac.compare_digest(answer.get("state", "").encode(), state.encode())
            self.send_response(200 if ours else 404)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            if ours:
                self.wfile.write(b"You can close this page and go back to the terminal.\n")
                answers.put(answer)

        def log_message(self, *_: object) -> None:
            """The request holds the authorization code."""

    with ThreadingHTTPServer(("127.0.0.1", 0), RedirectHandler) as server:
        start_thread("signin", server.serve_forever)
        try:
            yield server.server_port, answers
        finally:
            server.shutdown()
