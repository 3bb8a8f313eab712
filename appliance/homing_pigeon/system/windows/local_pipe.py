"""A named pipe that stands in for a Unix socket. The file at the socket's path holds the pipe's random name."""

import errno
import io
import sys
from pathlib import Path
from typing import Any, BinaryIO, Self

assert sys.platform == "win32"

import win32con
import win32event
import win32file
import win32pipe
import winerror

from homing_pigeon.system.windows.errors import as_os_error
from homing_pigeon.system.windows.pipes import create_named, finish, new_name, new_operation, receive
from homing_pigeon.system.windows.security import is_ours

_LOCAL = "\\\\.\\pipe\\homing-pigeon-"


class PipeConnection:
    """One end of a connection, with the methods of a socket that the control channel uses."""

    def __init__(self, handle: Any, timeout: float | None = None) -> None:
        self.handle, self.timeout = handle, timeout

    def settimeout(self, timeout: float | None) -> None:
        self.timeout = timeout

    def sendall(self, data: bytes) -> None:
        with as_os_error():
            while data:
                win32file.WriteFile(self.handle, data, operation := new_operation())
                data = data[finish(self.handle, operation, self.timeout) :]

    def makefile(self, _mode: str) -> BinaryIO:
        return io.BufferedReader(_PipeReader(self))

    def close(self) -> None:
        self.handle.Close()  # the other end can still read what was sent

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _PipeReader(io.RawIOBase):
    def __init__(self, connection: PipeConnection) -> None:
        self._connection = connection

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = receive(self._connection.handle, len(buffer), self._connection.timeout)
        buffer[: len(data)] = data
        return len(data)


class PipeListener:
    """Takes connections from this user alone. One instance of the pipe always exists, so nobody can take its name."""

    def __init__(self, path: Path) -> None:
        self._name, self._closed = new_name(), win32event.CreateEvent(None, True, False, None)
        self._next = self._instance(win32pipe.FILE_FLAG_FIRST_PIPE_INSTANCE)
        path.write_text(self._name, "ascii")

    def accept(self) -> PipeConnection:
        handle, operation = self._next, new_operation()
        try:
            with as_os_error():
                if win32pipe.ConnectNamedPipe(handle, operation) != winerror.ERROR_PIPE_CONNECTED:
                    events = [self._closed, operation.hEvent]
                    if win32event.WaitForMultipleObjects(events, False, win32event.INFINITE) == 0:
                        finish(handle, operation, 0)
        except OSError as error:
            if getattr(error, "winerror", None) != winerror.ERROR_NO_DATA:  # a client came and left
                raise
        self._next = self._instance(0)
        return PipeConnection(handle)

    def close(self) -> None:
        win32event.SetEvent(self._closed)

    def _instance(self, flags: int) -> Any:
        with as_os_error():
            return create_named(self._name, win32pipe.PIPE_ACCESS_DUPLEX | flags, win32pipe.PIPE_UNLIMITED_INSTANCES)


def connect(path: Path, timeout: float) -> PipeConnection:
    """Raises OSError unless this user's own process listens there, and has an instance free."""
    name = path.read_text("ascii", "replace")
    if not (name.startswith(_LOCAL) and name.removeprefix(_LOCAL).isalnum()):
        raise OSError(errno.EINVAL, "it does not name a local pipe", path)
    access = win32file.GENERIC_READ | win32file.GENERIC_WRITE
    flags = win32file.FILE_FLAG_OVERLAPPED | win32con.SECURITY_SQOS_PRESENT  # the server cannot act as us
    with as_os_error():
        handle = win32file.CreateFile(name, access, 0, None, win32file.OPEN_EXISTING, flags, None)
        if not is_ours(handle):
            handle.Close()
            raise PermissionError(errno.EACCES, "the pipe belongs to another user", path)
    return PipeConnection(handle, timeout)


def peer_pid(connection: PipeConnection) -> int:
    with as_os_error():
        return int(win32pipe.GetNamedPipeClientProcessId(connection.handle))
