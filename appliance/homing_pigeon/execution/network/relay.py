"""Copy bytes both ways between two connections."""

import socket
from contextlib import suppress
from functools import partial

from homing_pigeon.threads import start_thread


def relay(client: socket.socket, upstream: socket.socket) -> None:
    """Return once both sides have stopped sending. The caller closes the connections."""
    for connection in (client, upstream):
        connection.settimeout(None)
    outward = start_thread("relay", partial(_pump, client, upstream))
    _pump(upstream, client)
    outward.join()


def shut(connection: socket.socket, how: int) -> None:
    with suppress(OSError):
        connection.shutdown(how)


def _pump(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    shut(sink, socket.SHUT_WR)
