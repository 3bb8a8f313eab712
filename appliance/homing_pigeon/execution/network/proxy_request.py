"""Parse the head of a request that a job sent to the proxy."""

import re
from typing import NamedTuple

MAX_HEAD_BYTES = 32 * 1024

_AUTHORITY = rb"(?P<host>[A-Za-z0-9._-]{1,253}|\[[0-9A-Fa-f:.]{2,45}\])(?::(?P<port>[0-9]{1,5}))?"
_TUNNEL = re.compile(rb"CONNECT " + _AUTHORITY + rb" HTTP/1\.[01]")
_PLAIN = re.compile(
    rb"(?P<method>[A-Z]{1,20}) (?i:http)://(?P<authority>" + _AUTHORITY + rb")(?P<path>[/?][!-~]*)? (?P<v>HTTP/1\.[01])"
)
_HEADER = re.compile(rb"([!-9;-~]+):[\t -~\x80-\xff]*")
_OURS_TO_SET = (b"host", b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization")


class ProxyRequest(NamedTuple):
    host: str
    port: int
    forward: bytes | None  # the head to send on; None for a tunnel


def parse_request(head: bytes) -> ProxyRequest:
    """`head` is all before the blank line. Raises ValueError."""
    first, *lines = head.split(b"\r\n")
    headers = [_HEADER.fullmatch(line) for line in lines]
    request = _TUNNEL.fullmatch(first) or _PLAIN.fullmatch(first)
    if request is None or not all(headers):
        raise ValueError("send CONNECT host:port, or a request for an http:// URL")
    tunnel = request.re is _TUNNEL
    host, port = request["host"].decode().strip("[]").lower(), int(request["port"] or (443 if tunnel else 80))
    if not 0 < port < 65536:
        raise ValueError("no such port")
    if tunnel:
        return ProxyRequest(host, port, None)
    path = b"/" + (request["path"] or b"").removeprefix(b"/")
    # The server is asked to close, so that a client's next request, perhaps for another host, is checked anew.
    ours = [b" ".join((request["method"], path, request["v"])), b"Host: " + request["authority"], b"Connection: close"]
    theirs = [header[0] for header in headers if header and header[1].lower() not in _OURS_TO_SET]
    return ProxyRequest(host, port, b"\r\n".join([*ours, *theirs, b"", b""]))
