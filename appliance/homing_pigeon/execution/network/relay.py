"""Copy bytes both ways between two connections, and end a set of connections at once."""

import select
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from homing_pigeon.threads import start_thread


class OpenConnections:
    """Sockets that other threads are using, all of which `end` shuts down. One that comes later is refused."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: set[socket.socket] = set()
        self._ended = False

    @contextmanager
    def holding(self, connection: socket.socket) -> Iterator[None]:
        """Count the socket among them during the block, and then close it. Raises OSError after `end`."""
        with connection:
            with self._lock:
                if self._ended:
                    raise ConnectionAbortedError
                self._open.add(connection)
            try:
                yield
            finally:
                with self._lock:
                    self._open.remove(connection)

    def end(self) -> None:
        with self._lock:
            self._ended = True
            for connection in self._open:
                shut(connection, socket.SHUT_RDWR)


def relay(client: socket.socket, upstream: socket.socket) -> None:
    """Return once both sides have stopped sending. The caller closes the connections."""
    for connection in (client, upstream):
        connection.settimeout(None)
    outward = start_thread("relay", partial(_pump, client, upstream))
    _pump(upstream, client)
    outward.join()


def readable(sockets: list[socket.socket], timeout_ms: int | None = None) -> list[socket.socket]:
    """Wait until one of them can be read or has closed, and return those."""
    poll = select.poll()
    for each in sockets:
        poll.register(each, select.POLLIN)
    ready = dict(poll.poll(timeout_ms))
    return [each for each in sockets if each.fileno() in ready]


def shut(connection: socket.socket, how: int) -> None:
    with suppress(OSError):
        connection.shutdown(how)


def _pump(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    shut(sink, socket.SHUT_WR)
