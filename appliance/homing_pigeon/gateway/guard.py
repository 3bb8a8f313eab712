"""What every request to the gateway passes first, and the headers that every answer gets."""

from urllib.parse import urlsplit

from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from homing_pigeon.gateway.addresses import LOOPBACK_HOSTS, VENDOR_ORIGINS

_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # under no-referrer, browsers post our own form with `Origin: null`
}
_REFUSALS = {
    421: "The Host header is not this gateway's. Check its --url, and that the proxy passes Host on.",
    403: "The Origin header is not this gateway's. Other sites' pages may not call it.",
}


class HostGuard:
    """Refuses a request for another Host, which DNS rebinding would make, or from another site's page."""

    def __init__(self, app: ASGIApp, origin: str, ports: list[int]) -> None:
        public = urlsplit(origin).netloc
        # A tunnel may put the address that it dials in place of the public one.
        hosts = [public, f"{public}:443", *(f"{host}:{port}" for host in LOOPBACK_HOSTS for port in ports)]
        self._app = app
        self._check = _checker(hosts, [origin])
        self._check_mcp = _checker(hosts, [origin, *VENDOR_ORIGINS])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        app = self._app
        if scope["type"] == "http" and scope["path"] == "/healthz":
            app = PlainTextResponse("ok")
        elif scope["type"] == "http":
            check = self._check_mcp if scope["path"] == "/mcp" else self._check
            if refusal := await check.validate_request(Request(scope)):
                app = PlainTextResponse(_REFUSALS[refusal.status_code], refusal.status_code)
        await app(scope, receive, send_with_headers)


def _checker(hosts: list[str], origins: list[str]) -> TransportSecurityMiddleware:
    return TransportSecurityMiddleware(TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=origins))
