"""The proxy through which a sandboxed job reaches the hosts that the owner lists.

The sandbox has a network of its own with nothing in it. A launcher opens the proxy's port in there, hands that
socket to us over a Unix socket, and becomes the job. So tools see an ordinary HTTP proxy, and nothing listens outside.
A request for localhost goes to the job's own server if one listens on that port, and otherwise to the machine's.
TLS passes through unopened, except to the hosts of a job's secrets.
"""

import logging
import socket
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

from homing_pigeon.execution.network.addresses import Address, HostList, PrivateAddress, connect, is_public
from homing_pigeon.execution.network.proxy_request import MAX_HEAD_BYTES, ProxyRequest, parse_request
from homing_pigeon.execution.network.relay import OpenConnections, relay
from homing_pigeon.execution.network.variables import PROXY_PORT
from homing_pigeon.threads import start_thread

if TYPE_CHECKING:
    from homing_pigeon.execution.network.interception import Interceptor

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 64
MAX_REFUSALS_NAMED = 16
_HEAD_TIMEOUT_SEC = 30
_LOCALHOST = ("localhost", "127.0.0.1", "::1")


class _LauncherChannel:
    """The runner's end of the Unix socket to one sandbox's launcher."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel, self._lock = channel, threading.Lock()

    def receive_socket(self) -> socket.socket | None:
        descriptors = socket.recv_fds(self._channel, 1, 1)[1]
        return socket.socket(fileno=descriptors[0]) if descriptors else None

    def connect_inside(self, port: int) -> socket.socket | None:
        """A connection to the job's own localhost, or None if nothing listens there."""
        with self._lock, suppress(OSError):
            self._channel.send(port.to_bytes(2), socket.MSG_DONTWAIT)
            return self.receive_socket()
        return None


class JobProxy:
    """One job's proxy.

    `allowed_hosts` is asked for each connection, since a grant can end while the job runs. `own_ports` are the runner's
    loopback ports, which no list can open. A job with secrets has an `interceptor`.
    """

    def __init__(
        self,
        job_id: str,
        allowed_hosts: Callable[[], Sequence[str]],
        own_ports: Collection[int | None],
        interceptor: "Interceptor | None" = None,
    ) -> None:
        self.refused: dict[str, None] = {}
        self._job_id, self._allowed_hosts, self._own_ports = job_id, allowed_hosts, own_ports
        self._interceptor = interceptor
        self._slots = threading.BoundedSemaphore(MAX_CONNECTIONS)
        self._lock = threading.Lock()

    @contextmanager
    def serving(self, channel: socket.socket) -> Iterator[None]:
        """Serve the sandbox whose launcher has the other end of `channel`. All connections end with the block."""
        connections = OpenConnections()
        start_thread("egress", partial(self._accept, channel.dup(), connections))
        try:
            yield
        finally:
            connections.end()

    def _accept(self, handoff: socket.socket, connections: OpenConnections) -> None:
        launcher = _LauncherChannel(handoff)
        with suppress(OSError), connections.holding(handoff):  # an error means that the job has ended
            if (listener := launcher.receive_socket()) is None:
                return
            with connections.holding(listener):
                while True:
                    client = listener.accept()[0]
                    self._slots.acquire()
                    start_thread("egress", partial(self._serve, client, launcher, connections))

    def _serve(self, client: socket.socket, launcher: _LauncherChannel, connections: OpenConnections) -> None:
        try:
            with suppress(OSError), connections.holding(client):
                try:
                    head, early = _read_head(client)
                    request = parse_request(head)
                    is_local = request.host in _LOCALHOST and request.port != PROXY_PORT
                    own_server = launcher.connect_inside(request.port) if is_local else None
                    upstream = own_server or self._dial(request)
                except (OSError, ValueError) as error:
                    _answer(client, _status_for(error), f"pigeon: {error}\n")
                    return
                with connections.holding(upstream):
                    if request.forward is None:
                        client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
                        interceptor = None if own_server else self._interceptor
                        if interceptor and interceptor.takes(client, upstream, request, early):
                            interceptor.serve(client, upstream, request)
                            return
                    upstream.sendall((request.forward or b"") + early)
                    relay(client, upstream)
        finally:
            self._slots.release()

    def _dial(self, request: ProxyRequest) -> socket.socket:
        host, port, allowed = request.host, request.port, HostList(self._allowed_hosts())

        def permitted(address: Address) -> bool:
            ours = port in self._own_ports and (address.is_loopback or address.is_unspecified)
            return not ours and (is_public(address) or allowed.covers(address, port))

        # A name that is not listed is never looked up: the lookup alone could carry data out.
        if not allowed.lists(host, port):
            raise self._refusal(host, port, "is not in allowed_hosts")
        try:
            return connect(host, port, permitted)
        except PrivateAddress:
            raise self._refusal(host, port, "has a private address that is not in allowed_hosts") from None

    def _refusal(self, host: str, port: int, why: str) -> PermissionError:
        with self._lock:
            if host not in self.refused and len(self.refused) < MAX_REFUSALS_NAMED:
                self.refused[host] = None
                log.warning("job %s: connection refused: %s:%d %s", self._job_id, host, port, why)
        return PermissionError(f"{host}:{port} {why}")


def _read_head(client: socket.socket) -> tuple[bytes, bytes]:
    client.settimeout(_HEAD_TIMEOUT_SEC)
    received = b""
    while b"\r\n\r\n" not in received:
        if len(received) >= MAX_HEAD_BYTES or not (piece := client.recv(MAX_HEAD_BYTES - len(received))):
            raise ValueError(f"a request's head must end within {MAX_HEAD_BYTES} bytes")
        received += piece
    head, _, early = received.partition(b"\r\n\r\n")
    return head, early


def _status_for(error: Exception) -> str:
    if isinstance(error, ValueError):
        return "400 Bad Request"
    return "403 Forbidden" if isinstance(error, PermissionError) else "502 Bad Gateway"


def _answer(client: socket.socket, status: str, text: str) -> None:
    body = text.encode()
    client.sendall(f"HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
