"""File locks on Windows."""

import errno
import os
import sys
from pathlib import Path

assert sys.platform == "win32"

import msvcrt

import pywintypes
import win32con
import win32file
import winerror

from homing_pigeon.system.windows.errors import as_os_error


def lock(descriptor: int, *, shared: bool = False, wait: bool = True) -> None:
    flags = (0 if shared else win32con.LOCKFILE_EXCLUSIVE_LOCK) | (0 if wait else win32con.LOCKFILE_FAIL_IMMEDIATELY)
    try:
        with as_os_error():
            win32file.LockFileEx(msvcrt.get_osfhandle(descriptor), flags, 1, 0, pywintypes.OVERLAPPED())
    except OSError as error:
        if error.winerror == winerror.ERROR_LOCK_VIOLATION:
            raise BlockingIOError(errno.EAGAIN, "it is locked") from None
        raise


def open_for_locking(folder: Path) -> int:
    """Open the file that stands for a folder. Windows locks no folder, and renames none that holds an open file."""
    import hashlib

    from platformdirs import user_cache_path

    locks = user_cache_path("homing-pigeon-locks", appauthor=False, opinion=False, ensure_exists=True)
    name = hashlib.sha256(os.fsencode(os.path.normcase(folder.resolve(strict=True)))).hexdigest()[:32]
    return os.open(locks / name, os.O_RDWR | os.O_CREAT)
