"""Open a job's TLS connection to a secret's host, and carry each request and response across with h11.

The job talks to a certificate of its own authority. The proxy talks to the real server, whose certificate it verifies
before it sends anything. It follows no redirect. No text of h11's errors reaches the job or the log, since those quote
the headers that they are about.
"""

import socket
import ssl
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from http import HTTPStatus

import h11

from homing_pigeon.errors import PigeonError
from homing_pigeon.execution.network.authority import JobAuthority
from homing_pigeon.execution.network.echoes import EchoMask, UnreadableBody, inflated
from homing_pigeon.execution.network.injection import Headers, SecretInjector
from homing_pigeon.execution.network.proxy_request import ProxyRequest
from homing_pigeon.execution.network.relay import readable

_HANDSHAKE_SEC = 30
_SILENCE_SEC = 900
_READ_BYTES = 64 * 1024
_TLS_HANDSHAKE = b"\x16"
_NOT_FORWARDED = {
    # These could lead a shared server to hand the request to another site.
    *(b"host", b"forwarded", b"x-forwarded-host", b"x-forwarded-server", b"x-host", b"x-original-host"),
    b"x-http-host-override",
    # These could bring an echo back in pieces, or in a form that cannot be searched.
    *(b"range", b"if-range", b"request-range", b"accept-encoding", b"te", b"upgrade", b"http2-settings"),
    # These are about the job's connection to the proxy.
    *(b"connection", b"keep-alive", b"expect", b"trailer", b"proxy-connection", b"proxy-authorization"),
}
_NOT_RETURNED = {b"accept-ranges", b"alt-svc", b"trailer", b"upgrade"}
_INFLATED = ([b"gzip"], [b"x-gzip"], [b"deflate"])


class RequestFailed(Exception):
    """The job gets this status and text in place of the server's response."""

    def __init__(self, text: str, status: HTTPStatus = HTTPStatus.BAD_GATEWAY) -> None:
        self.text, self.status = text, status


class Interceptor:
    """Serves one job's connections to its secrets' hosts."""

    def __init__(self, injector: SecretInjector) -> None:
        self.injector, self.authority = injector, JobAuthority()

    def takes(self, client: socket.socket, upstream: socket.socket, tunnel: ProxyRequest, early: bytes) -> bool:
        """Whether a new tunnel is TLS to a secret's host. It waits to see which side speaks first, and what it says.

        `early` is what the job sent before the tunnel was confirmed. TLS that starts so early is refused.
        """
        if not self.injector.concerns(tunnel.host, tunnel.port):
            return False
        if early.startswith(_TLS_HANDSHAKE):
            raise ConnectionAbortedError
        if early or client not in readable([client, upstream]):
            return False
        return client.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE

    def serve(self, client: socket.socket, upstream: socket.socket, tunnel: ProxyRequest) -> None:
        """Carry requests until either side closes. TLS gets copies of the sockets, so the caller can still end them."""
        host, port = tunnel.host.removesuffix("."), tunnel.port
        for connection in (client, upstream):
            connection.settimeout(_HANDSHAKE_SEC)
        with (
            self.authority.server_context(host).wrap_socket(client.dup(), server_side=True) as inner,
            self._verifying.wrap_socket(upstream.dup(), server_hostname=host, do_handshake_on_connect=False) as outer,
        ):
            _Conversation(_HttpPeer(inner, h11.SERVER), _HttpPeer(outer, h11.CLIENT), host, port, self.injector).run()

    @cached_property
    def _verifying(self) -> ssl.SSLContext:
        return ssl.create_default_context()


class _HttpPeer:
    """One TLS connection with the state of HTTP on it."""

    def __init__(self, tls: ssl.SSLSocket, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.tls, self.http = tls, h11.Connection(role)

    def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(self.tls.recv(_READ_BYTES))
        return event

    def body(self) -> Iterator[bytes]:
        """The rest of the message. Its trailers are dropped."""
        while isinstance(event := self.receive(), h11.Data):
            yield bytes(event.data)

    def send(self, event: h11.Event) -> None:
        self.tls.sendall(self.http.send(event) or b"")


class _Conversation:
    """The requests on one connection of the job's, each sent on one connection to the server."""

    def __init__(self, job: _HttpPeer, server: _HttpPeer, host: str, port: int, injector: SecretInjector) -> None:
        self._job, self._server, self._host, self._port, self._injector = job, server, host, port, injector
        self._authority = (f"[{host}]" if ":" in host else host) + ("" if port == 443 else f":{port}")

    def run(self) -> None:
        try:
            distrust = self._verify_server()
            while (request := self._next_request()) is not None:
                if distrust:
                    raise distrust
                self._exchange(request)
                if not self._await_another():
                    break
        except RequestFailed as failure:
            self._report(failure)
        except (h11.ProtocolError, UnreadableBody):
            self._report(RequestFailed(f"{self._authority} did not answer with HTTP/1.1 that can be read"))
        except PigeonError:
            self._report(RequestFailed("the box could not record the use of a secret, so nothing was sent"))
        if self._job.http.our_state is h11.MUST_CLOSE:  # GnuTLS takes a close without this notice for an error
            self._job.tls.settimeout(0)
            with suppress(OSError):
                self._job.tls.unwrap()

    def _verify_server(self) -> RequestFailed | None:
        try:
            self._server.tls.do_handshake()
        except ssl.SSLCertVerificationError as error:
            why = error.verify_message.rstrip(".")
            return RequestFailed(f"the certificate of {self._authority} does not verify ({why}), so nothing was sent")
        except OSError:
            return RequestFailed(f"the TLS handshake with {self._authority} failed, so nothing was sent")
        for peer in (self._job, self._server):
            peer.tls.settimeout(_SILENCE_SEC)
        return None

    def _next_request(self) -> h11.Request | None:
        try:
            event = self._job.receive()
        except h11.RemoteProtocolError:
            raise RequestFailed("a secret's host is reached only with valid HTTP/1.1", HTTPStatus.BAD_REQUEST) from None
        return event if isinstance(event, h11.Request) else None

    def _exchange(self, request: h11.Request) -> None:
        if not request.target.startswith(b"/") or request.method == b"CONNECT":
            raise RequestFailed("ask a secret's host for a path, and not for a URL or a tunnel", HTTPStatus.BAD_REQUEST)
        dropped = set(_NOT_FORWARDED)
        if b"transfer-encoding" in dict(request.headers):
            dropped.add(b"content-length")  # with both, the server might find a second request in the body
        own = [(name, text) for name, text in request.headers.raw_items() if _header_key(name) not in dropped]
        filled, mask = self._injector.inject(own, self._host, self._port)
        headers = [(b"Host", self._authority.encode()), (b"Accept-Encoding", b"identity"), *filled]
        self._send_request(h11.Request(method=request.method, target=request.target, headers=headers))
        self._return_response(self._receive_response(), mask)

    def _receive_response(self) -> h11.Response:
        try:
            while not isinstance(event := self._server.receive(), h11.Response):
                continue  # an interim response; h11 raises if the connection closes here
        except h11.RemoteProtocolError:
            if self._server.http.trailing_data == (b"", True):
                raise ConnectionAbortedError from None  # closed without a word, which a client knows how to retry
            raise
        return event

    def _send_request(self, request: h11.Request) -> None:
        if self._job.http.they_are_waiting_for_100_continue:
            self._job.send(h11.InformationalResponse(status_code=HTTPStatus.CONTINUE, headers=[]))
        body = self._job.body()
        try:
            self._server.send(request)
            for chunk in body:
                self._server.send(h11.Data(chunk))
            self._server.send(h11.EndOfMessage())
        except OSError:  # a server may refuse an upload and close, and the job should still get that answer
            for _ in body:
                continue

    def _return_response(self, response: h11.Response, mask: EchoMask) -> None:
        body, dropped = self._server.body(), set(_NOT_RETURNED)
        if (codings := _content_codings(response)) in _INFLATED:
            body = inflated(body)
            dropped |= {b"content-encoding", b"content-length"}
        elif codings:
            raise RequestFailed(f"{self._authority} compressed its answer in a way that cannot be searched for secrets")
        kept = [(name, text) for name, text in response.headers.raw_items() if name.lower() not in dropped]
        headers: Headers = [(mask.whole(name), mask.whole(text)) for name, text in kept]
        if self._server.http.our_state is h11.MUST_CLOSE:
            headers.append((b"Connection", b"close"))
        self._job.send(
            h11.Response(status_code=response.status_code, headers=headers, reason=mask.whole(response.reason))
        )
        for piece in mask.stream(body):
            self._job.send(h11.Data(piece))
        self._job.send(h11.EndOfMessage())

    def _await_another(self) -> bool:
        """Wait for the job's next request. False if either side has ended the connection."""
        job, server = self._job, self._server
        if any(state is not h11.DONE for peer in (job, server) for state in peer.http.states.values()):
            return False
        job.http.start_next_cycle()
        server.http.start_next_cycle()
        if server.http.trailing_data[0]:
            return False
        has_begun = job.http.trailing_data[0] or job.tls.pending()
        return bool(has_begun) or server.tls not in readable([job.tls, server.tls])

    def _report(self, failure: RequestFailed) -> None:
        """Answer the job, unless part of a response has gone out. Then the closed connection tells it."""
        text = f"pigeon: {failure.text}\n".encode()
        headers = [("Content-Type", "text/plain"), ("Content-Length", str(len(text))), ("Connection", "close")]
        with suppress(h11.ProtocolError):
            self._job.send(h11.Response(status_code=failure.status, headers=headers, reason=failure.status.phrase))
            self._job.send(h11.Data(text))
            self._job.send(h11.EndOfMessage())


def _header_key(name: bytes) -> bytes:
    """A header's name as CGI reads it, where `_` and `-` are the same."""
    return name.lower().replace(b"_", b"-")


def _content_codings(response: h11.Response) -> list[bytes]:
    listed = b",".join(text for name, text in response.headers if name == b"content-encoding")
    return [coding for coding in listed.lower().replace(b",", b" ").split() if coding != b"identity"]
