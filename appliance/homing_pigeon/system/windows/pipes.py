"""Pipes that can be waited on. Windows' anonymous pipes cannot, so these are named ones with an overlapped read end."""

import errno
import os
import sys
from typing import Any

assert sys.platform == "win32"

import msvcrt

import pywintypes
import win32event
import win32file
import win32pipe
import winerror

from homing_pigeon.system.windows.errors import as_os_error
from homing_pigeon.system.windows.security import owner_only

POLLIN = 1
BUFFER_BYTES = 65536
_ENDED = (winerror.ERROR_BROKEN_PIPE, winerror.ERROR_PIPE_NOT_CONNECTED, winerror.ERROR_NO_DATA)


def new_name() -> str:
    return rf"\\.\pipe\homing-pigeon-{os.urandom(16).hex()}"


def create_named(name: str, access: int, instances: int) -> Any:
    """The server's end of a pipe that only this user can open, and only from this machine."""
    mode, local = access | win32file.FILE_FLAG_OVERLAPPED, win32pipe.PIPE_REJECT_REMOTE_CLIENTS
    return win32pipe.CreateNamedPipe(name, mode, local, instances, BUFFER_BYTES, BUFFER_BYTES, 0, owner_only())


def new_operation() -> Any:
    operation = pywintypes.OVERLAPPED()
    operation.hEvent = win32event.CreateEvent(None, True, False, None)
    return operation


def finish(handle: Any, operation: Any, timeout: float | None) -> int:
    """Wait for a read or write, and return its bytes. Raises TimeoutError."""
    milliseconds = win32event.INFINITE if timeout is None else int(timeout * 1000)
    if win32event.WaitForSingleObject(operation.hEvent, milliseconds) == win32event.WAIT_TIMEOUT:
        _cancel(handle, operation)
        raise TimeoutError("timed out")
    return win32file.GetOverlappedResult(handle, operation, True)


def receive(handle: Any, most: int, timeout: float | None) -> bytes:
    """Wait for some bytes. There are none once the other end has closed."""
    operation, buffer = new_operation(), win32file.AllocateReadBuffer(most)
    try:
        with as_os_error():
            win32file.ReadFile(handle, buffer, operation)
            return bytes(buffer[: finish(handle, operation, timeout)])
    except OSError as error:
        if getattr(error, "winerror", None) in _ENDED:
            return b""
        raise


def pipe() -> tuple[int, int]:
    name, write = new_name(), win32file.GENERIC_WRITE | 0x80  # FILE_READ_ATTRIBUTES, for `fstat`
    with as_os_error():
        reader = create_named(name, win32pipe.PIPE_ACCESS_INBOUND | win32pipe.FILE_FLAG_FIRST_PIPE_INSTANCE, 1)
        writer = win32file.CreateFile(name, write, 0, None, win32file.OPEN_EXISTING, 0, None)
    return (
        msvcrt.open_osfhandle(reader.Detach(), os.O_RDONLY | os.O_NOINHERIT),
        msvcrt.open_osfhandle(int(writer.Detach()), os.O_WRONLY | os.O_NOINHERIT),
    )


def read(descriptor: int, most: int) -> bytes:
    """Read what is there. It never waits, and raises BlockingIOError instead."""
    if not _is_readable(handle := msvcrt.get_osfhandle(descriptor)):
        raise BlockingIOError(errno.EAGAIN, "the pipe is empty")
    return receive(handle, most, None)


def set_blocking(descriptor: int, blocking: bool) -> None:
    """Make a write end drop what does not fit. A read end, whose mode cannot be set, never blocks anyway."""
    try:
        mode = win32pipe.PIPE_WAIT if blocking else win32pipe.PIPE_NOWAIT
        win32pipe.SetNamedPipeHandleState(msvcrt.get_osfhandle(descriptor), mode, None, None)
    except pywintypes.error as error:
        if error.winerror != winerror.ERROR_ACCESS_DENIED:
            raise


class PipePoll:
    """Waits until any of some pipes has data or has ended, as `select.poll` does."""

    def __init__(self) -> None:
        self._handles: dict[int, int] = {}

    def register(self, descriptor: int, _events: int) -> None:
        self._handles[descriptor] = msvcrt.get_osfhandle(descriptor)

    def unregister(self, descriptor: int) -> None:
        del self._handles[descriptor]

    def poll(self, timeout_ms: float | None = None) -> list[tuple[int, int]]:
        if not self._ready():
            self._wait(win32event.INFINITE if timeout_ms is None else int(timeout_ms) + (timeout_ms % 1 > 0))
        return self._ready()

    def _ready(self) -> list[tuple[int, int]]:
        return [(descriptor, POLLIN) for descriptor, handle in self._handles.items() if _is_readable(handle)]

    def _wait(self, milliseconds: int) -> None:
        """A read of no bytes ends when there is data, and takes none of it."""
        reads, nothing = [], win32file.AllocateReadBuffer(0)
        try:
            for handle in self._handles.values():
                win32file.ReadFile(handle, nothing, operation := new_operation())
                reads.append((handle, operation))
            win32event.WaitForMultipleObjects([operation.hEvent for _, operation in reads], False, milliseconds)
        except pywintypes.error as error:
            if error.winerror not in _ENDED:
                raise
        finally:
            for handle, operation in reads:
                _cancel(handle, operation)


def _is_readable(handle: int) -> bool:
    try:
        return bool(win32pipe.PeekNamedPipe(handle, 0)[1])
    except pywintypes.error:
        return True  # it has ended, as a read will say


def _cancel(handle: Any, operation: Any) -> None:
    """End an operation, and wait until the system no longer uses its memory."""
    win32file.CancelIo(handle)
    win32event.WaitForSingleObject(operation.hEvent, win32event.INFINITE)
