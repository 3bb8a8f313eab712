"""Linux's calls for process descriptors and files in memory.

A Python that was built against old kernel headers, as conda's is, lacks them. They then go through the C library.
"""

import os
import signal

_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434  # the same on every machine that the sandbox supports
_MFD_CLOEXEC, _SIGKILL = 1, 9


def pidfd_open(pid: int) -> int:
    return os.pidfd_open(pid) if hasattr(os, "pidfd_open") else _call("syscall", _PIDFD_OPEN, pid, 0)


def pidfd_kill(descriptor: int) -> None:
    if hasattr(signal, "pidfd_send_signal"):
        signal.pidfd_send_signal(descriptor, _SIGKILL)
    else:
        _call("syscall", _PIDFD_SEND_SIGNAL, descriptor, _SIGKILL, 0, 0)


def memfd_create() -> int:
    return os.memfd_create("pigeon") if hasattr(os, "memfd_create") else _call("memfd_create", b"pigeon", _MFD_CLOEXEC)


def _call(name: str, *arguments: int | bytes) -> int:
    import ctypes

    function = getattr(ctypes.CDLL(None, use_errno=True), name)
    result: int = function(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
