"""A channel between one user's processes that is on no network: a Unix socket, or a named pipe on Windows."""

import os
import socket
import struct
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_LONGEST_ADDRESS = 100  # the limit is 104 bytes on macOS and the BSDs, and 108 on Linux

# How each system tells the process at the other end: the option's level and number, its struct, and the id's place.
_PEER_OPTIONS = {
    "linux": (socket.SOL_SOCKET, getattr(socket, "SO_PEERCRED", 0), "iII", 0),
    "darwin": (0, 2, "i", 0),  # LOCAL_PEERPID
    "freebsd": (0, 1, "IIh16I0Pi0P", 19),  # LOCAL_PEERCRED
    "openbsd": (socket.SOL_SOCKET, 0x1022, "IIi", 2),  # SO_PEERCRED
    "netbsd": (0, 3, "iII", 0),  # LOCAL_PEEREID
}


@contextmanager
def short_address(path: Path) -> Iterator[str]:
    """A name for a Unix socket that is short enough to bind or connect to, however deep its folder is."""
    if len(os.fsencode(path)) <= _LONGEST_ADDRESS:
        yield str(path)
    elif sys.platform == "linux":
        folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield f"/proc/self/fd/{folder}/{path.name}"
        finally:
            os.close(folder)
    else:
        with tempfile.TemporaryDirectory(dir="/tmp") as private:  # $TMPDIR may be long too
            Path(private, "to").symlink_to(path.parent.absolute())
            yield f"{private}/to/{path.name}"


if sys.platform == "win32":
    from homing_pigeon.system.windows.local_pipe import PipeConnection as Connection
    from homing_pigeon.system.windows.local_pipe import PipeListener as LocalListener
    from homing_pigeon.system.windows.local_pipe import connect, peer_pid
else:
    Connection = socket.socket

    class LocalListener:
        """Takes connections at `path` from this user alone."""

        def __init__(self, path: Path) -> None:
            self._socket = socket.socket(socket.AF_UNIX)
            try:
                with short_address(path) as address:
                    self._socket.bind(address)
                path.chmod(0o600)  # nobody can connect before `listen`
                self._socket.listen(64)
            except OSError:
                self._socket.close()
                raise

        def accept(self) -> Connection:
            return self._socket.accept()[0]

        def close(self) -> None:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)  # ends the wait in `accept`
            self._socket.close()

    def connect(path: Path, timeout: float) -> Connection:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.settimeout(timeout)
            with short_address(path) as address:
                connection.connect(address)
        except BaseException:
            connection.close()
            raise
        return connection

    def peer_pid(connection: Connection) -> int:
        """The process at the other end. 0 if it is outside our container, or the system does not tell."""
        if (option := _PEER_OPTIONS.get(sys.platform.rstrip("0123456789"))) is None:
            return 0
        level, number, layout, place = option
        return int(struct.unpack(layout, connection.getsockopt(level, number, struct.calcsize(layout)))[place])


__all__ = ["Connection", "LocalListener", "connect", "peer_pid", "short_address"]
