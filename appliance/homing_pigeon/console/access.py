"""Decide who may use the console. Its secrets are made at each start, and live only in this process."""

import hmac
import re
import secrets
import threading

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from homing_pigeon.console.rendering import render

# Any port, since a tunnel's may differ from ours. DNS rebinding needs a name of the attacker's.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]{1,5})?")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
    " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # under no-referrer, browsers post our own forms with `Origin: null`
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def is_secret(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


class Credentials:
    """The token in the sign-in address, the cookie that it earns, and the token that each form must carry.

    A browser sends a host's cookies to all of its ports, and a job may be serving a page on one of those. So a browser
    gets the pages under a secret path, and a cookie for that path alone. A client such as curl gets plain paths.
    """

    def __init__(self) -> None:
        self.sign_in_token, self.form_token, self._cookie = (secrets.token_urlsafe(24) for _ in range(3))
        self.browser_path = f"/s/{secrets.token_urlsafe(12)}"
        self._cookie_name = f"pigeon-{secrets.token_hex(4)}"  # so that two consoles do not sign each other out
        self.used = threading.Event()  # set by the first sign-in

    def is_signed_in(self, request: Request) -> bool:
        return is_secret(request.cookies.get(self._cookie_name, ""), self._cookie)

    def sign_in(self, request: Request) -> Response:
        path = f"{self.browser_path}/" if "text/html" in request.headers.get("Accept", "") else "/"
        response = RedirectResponse(path, 303)
        # Not `strict`, which a browser would withhold after following a link to the sign-in address.
        response.set_cookie(self._cookie_name, self._cookie, path=path, httponly=True, samesite="lax")
        self.used.set()
        return response


class AccessGuard:
    """Passes a request on to the pages only if it is for loopback, comes from no other site, and is signed in."""

    def __init__(self, pages: ASGIApp, static_files: ASGIApp, credentials: Credentials) -> None:
        self._pages, self._static_files, self._credentials = pages, static_files, credentials

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = "max-age=300" if app is self._static_files else "no-store"
                MutableHeaders(scope=message).update(_HEADERS | {"Cache-Control": caching})
            await send(message)

        app = self._choose(Request(scope)) if scope["type"] == "http" else self._pages
        await app(scope, receive, send_with_headers)

    def _choose(self, request: Request) -> ASGIApp:
        host, path, credentials = request.headers.get("Host", ""), request.scope["path"], self._credentials
        if not _LOOPBACK_HOST.fullmatch(host):
            return PlainTextResponse("The console answers only as 127.0.0.1 or localhost.", 403)
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("Other sites' pages may not use the console.", 403)
        if path.startswith("/static/"):
            return self._static_files
        if path == "/sign-in" and is_secret(request.query_params.get("token", ""), credentials.sign_in_token):
            return credentials.sign_in(request)
        if not credentials.is_signed_in(request):
            return render("signed_out.html", 403)
        if path.startswith(f"{credentials.browser_path}/"):
            request.scope["root_path"] = credentials.browser_path
        return self._pages
