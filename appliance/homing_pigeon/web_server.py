"""The listening socket and uvicorn's settings, as the gateway and the console both use them."""

import socket

import uvicorn
from starlette.types import ASGIApp

from homing_pigeon.errors import Unavailable

_SHUTDOWN_GRACE_SEC = 2


def listen(address: str, port: int, flags: str) -> socket.socket:
    """`flags` names the options that chose the address, for the error."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        listener = socket.create_server((address, port), family=family, dualstack_ipv6=address == "::")
    except OSError as error:
        raise Unavailable(f"Cannot listen on port {port}: {error.strerror}. Check {flags}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a reply in two pieces waits 40 ms
    return listener


def server_config(app: ASGIApp) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        log_config=None,
        access_log=False,  # addresses hold sign-in requests
        proxy_headers=False,
        server_header=False,
        ws="none",
        lifespan="on",
        timeout_keep_alive=75,  # longer than a proxy's, or it would reuse a connection just as we close it
        timeout_graceful_shutdown=_SHUTDOWN_GRACE_SEC,
    )
