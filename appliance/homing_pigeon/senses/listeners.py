"""The two local listeners for alerts: a folder and a loopback socket. They carry bytes and check nothing."""

import logging
import os
import selectors
import socket
import stat
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from homing_pigeon.errors import Unavailable
from homing_pigeon.folder_watch import FolderWatch
from homing_pigeon.protocol.alerts import MAX_ALERT_BYTES
from homing_pigeon.system import fs

log = logging.getLogger(__name__)

Take = Callable[[bytes, str], bool]

MAX_CONNECTIONS = 64
CONNECTION_SEC = 10


class InboxListener:
    """Takes alerts from files in a folder.

    A file is removed once it is recorded, and kept in `refused/` if it was refused.
    """

    name = "local-inbox"

    def __init__(self, folder: Path, take: Take) -> None:
        self._folder = folder
        self._take = take
        self._watch: FolderWatch | None = None
        self._closed = threading.Event()
        self._watch_lock = threading.Lock()  # so that nobody wakes a watch that is being closed

    def serve(self) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._watch = watch = FolderWatch(self._folder)
        try:
            while not self._closed.is_set():
                for path in watch.ready():
                    if path.suffix.lower() == ".json" and not self._closed.is_set():
                        self._consume(path)
        finally:
            with self._watch_lock:
                watch.close()

    def close(self) -> None:
        self._closed.set()
        with self._watch_lock:
            if self._watch:
                self._watch.wake()

    def _consume(self, path: Path) -> None:
        try:
            if self._take(_read_plain_file(path), self.name):
                path.unlink()
            else:
                (self._folder / "refused").mkdir(mode=0o700, exist_ok=True)
                path.replace(self._folder / "refused" / path.name)
        except FileNotFoundError:
            pass
        except OSError as error:
            log.warning("cannot take %s: %s", path, error.strerror)


def _read_plain_file(path: Path) -> bytes:
    with os.fdopen(fs.open(path, os.O_RDONLY | fs.O_NOFOLLOW | fs.O_NONBLOCK), "rb") as file:
        return file.read(MAX_ALERT_BYTES + 1) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""


class SocketListener:
    """Takes one alert from each loopback connection, ended by EOF.

    One thread serves all, and a silent client delays nobody.
    """

    name = "local-socket"

    def __init__(self, port: int, take: Take) -> None:
        self._port = port
        self._take = take
        self._closed, self._closer = socket.socketpair()
        self._pending: dict[socket.socket, tuple[float, bytearray]] = {}  # oldest first, each with its deadline
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._closed, selectors.EVENT_READ)
        self._listener: socket.socket | None = None
        with suppress(Unavailable):  # `serve` tries again, and says why it failed
            self._listener = self._listen()

    def serve(self) -> None:
        self._listener = self._listener or self._listen()
        while self._closed not in (ready := [key.fileobj for key, _ in self._selector.select(self._drop_stale())]):
            for connection in [connection for connection in self._pending if connection in ready]:
                self._read(connection)
            if self._listener in ready:
                self._accept(self._listener)
        for each in (*self._pending, self._listener, self._closed):
            each.close()
        self._selector.close()

    def close(self) -> None:
        self._closer.close()

    def _listen(self) -> socket.socket:
        try:
            listener = socket.create_server(("127.0.0.1", self._port))
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise Unavailable(f"cannot listen on port {self._port}: {cause}; change local_signal_port") from None
        listener.setblocking(False)
        self._selector.register(listener, selectors.EVENT_READ)
        return listener

    def _accept(self, listener: socket.socket) -> None:
        with suppress(BlockingIOError, ConnectionError):
            connection, _ = listener.accept()
            self._pending[connection] = (time.monotonic() + CONNECTION_SEC, bytearray())
            self._selector.register(connection, selectors.EVENT_READ)

    def _read(self, connection: socket.socket) -> None:
        content = self._pending[connection][1]
        try:
            chunk = connection.recv(MAX_ALERT_BYTES + 1 - len(content))
        except ConnectionError:
            chunk = b""
        content += chunk
        if not chunk or len(content) > MAX_ALERT_BYTES:
            self._finish(connection)

    def _drop_stale(self) -> float | None:
        """Finish the connections that are overdue or too many. Return the seconds until the next deadline."""
        for connection, (deadline, _) in list(self._pending.items()):
            if deadline > time.monotonic() and len(self._pending) <= MAX_CONNECTIONS:
                return deadline - time.monotonic()
            self._finish(connection)
        return None

    def _finish(self, connection: socket.socket) -> None:
        """Take a connection's alert, and only then close it, so that a client can wait for the alert to be recorded."""
        _, content = self._pending.pop(connection)
        self._selector.unregister(connection)
        with connection:
            if content:
                self._take(bytes(content), self.name)
