"""Carry connections from one sandbox's localhost to a service's port in another.

Each sandbox has a network of its own, and the runner cannot enter it. So launcher.py makes sockets inside and hands
them out over a Unix socket: listening ones from a job's sandbox, and unconnected ones from a service's.
"""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from homing_pigeon.execution.network.relay import OpenConnections, readable, relay, shut
from homing_pigeon.threads import start_thread

MAX_CONNECTIONS = 64  # to one service at a time; each takes two of the runner's threads
_TIMEOUT_SEC = 5
_LOOPBACKS = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}


class ServiceDialer:
    """Connects to the ports of one service. Its sandbox's launcher is given `channel`."""

    def __init__(self) -> None:
        self._ours, self._theirs = socket.socketpair()
        self._ours.settimeout(_TIMEOUT_SEC)
        self._asking = threading.Lock()
        self._slots = threading.Semaphore(MAX_CONNECTIONS)
        self._connections = OpenConnections()
        self._closed = self._is_up = False

    @property
    def channel(self) -> int:
        return self._theirs.fileno()

    def answers(self, port: int) -> bool:
        """Whether something listens on the port. It does not wait for a sandbox that is still being made."""
        if connection := self._connect(port):
            connection.close()
        return connection is not None

    def accept(self, client: socket.socket, port: int, group: OpenConnections) -> None:
        """Relay a client's connection to the port in the background, until it, the service or `group` ends.

        Past MAX_CONNECTIONS this waits for one to end, so further clients wait in their listener's backlog.
        """
        if self._slots.acquire(timeout=_TIMEOUT_SEC):
            start_thread("service connection", partial(self._serve, client, port, group))
        else:
            client.close()

    def accept_from(self, listener: socket.socket, port: int) -> None:
        """Relay all of a listener's connections to the port, in the background, until the service ends."""

        def keep_accepting() -> None:
            with suppress(OSError), self._connections.holding(listener):
                while True:
                    self.accept(listener.accept()[0], port, self._connections)

        start_thread("service listener", keep_accepting)

    def close(self) -> None:
        self._connections.end()
        shut(self._ours, socket.SHUT_RDWR)
        with self._asking:
            self._closed = True
            self._ours.close()
            self._theirs.close()

    def _serve(self, client: socket.socket, port: int, group: OpenConnections) -> None:
        try:
            with suppress(OSError), self._connections.holding(client):
                if service := self._connect(port):
                    # A service that ignores a hang-up would otherwise keep this place for good.
                    with group.holding(service):
                        relay(client, service)
        finally:
            self._slots.release()

    def _connect(self, port: int) -> socket.socket | None:
        for family, address in _LOOPBACKS.items():
            if inside := self._socket_inside(family):
                try:
                    inside.settimeout(_TIMEOUT_SEC)
                    inside.connect((address, port))
                    return inside
                except OSError:
                    inside.close()
        return None

    def _socket_inside(self, family: socket.AddressFamily) -> socket.socket | None:
        with self._asking, suppress(OSError):
            if not (self._is_up or self._closed) and readable([self._ours], 0):
                self._is_up = bool(self._ours.recv(1))  # the launcher's greeting
            if self._is_up:
                self._ours.send(bytes([family]))
                if sockets := _receive_sockets(self._ours, 1):
                    if sockets[0].family == family:  # the service could have taken its launcher's place
                        return sockets[0]
                    sockets[0].close()
        return None


@contextmanager
def forwarding(port_count: int, dialer_for: Callable[[int], ServiceDialer | None]) -> Iterator[int]:
    """Serve the ports that a job's launchers open, one sandbox after another. Gives the descriptor for them."""
    ours, theirs = socket.socketpair()
    connections = OpenConnections()
    start_thread("service ports", partial(_forward, ours, port_count * len(_LOOPBACKS), dialer_for, connections))
    with theirs:
        try:
            yield theirs.fileno()
        finally:
            shut(theirs, socket.SHUT_RDWR)
            connections.end()


def _forward(
    channel: socket.socket, most: int, dialer_for: Callable[[int], ServiceDialer | None], connections: OpenConnections
) -> None:
    listeners: list[socket.socket] = []
    with channel:
        while True:
            ready = readable([channel, *listeners])
            if channel in ready:  # a runbook's next step has begun, or the job has ended
                for listener in listeners:
                    listener.close()
                if not (listeners := _receive_sockets(channel, most)):
                    return
                continue
            for listener in ready:
                with suppress(OSError):
                    port, client = listener.getsockname()[1], listener.accept()[0]
                    if dialer := dialer_for(port):
                        dialer.accept(client, port, connections)
                    else:
                        client.close()


def _receive_sockets(channel: socket.socket, most: int) -> list[socket.socket]:
    descriptors = socket.recv_fds(channel, 1, most)[1]
    sockets = []
    for descriptor in descriptors:
        try:
            sockets.append(socket.socket(fileno=descriptor))
        except OSError:  # it is no socket
            socket.close(descriptor)
    return sockets
