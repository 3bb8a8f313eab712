"""Locks between processes. A lock ends when its descriptor is closed, or its holder dies in any way."""

import os
import sys
from pathlib import Path

if sys.platform == "win32":
    from homing_pigeon.system.windows.locks import lock, open_for_locking
else:

    def lock(descriptor: int, *, shared: bool = False, wait: bool = True) -> None:
        """Lock an open file. Without `wait`, raises BlockingIOError if it is taken."""
        import fcntl  # here, since a sender that takes no lock must load without it

        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))

    def open_for_locking(folder: Path) -> int:
        return os.open(folder, os.O_RDONLY | os.O_DIRECTORY)


__all__ = ["lock", "lock_folder"]


def lock_folder(folder: Path, *, wait: bool = True) -> int:
    """Lock a folder without putting a file in it, and return the descriptor to close."""
    descriptor = open_for_locking(folder)
    try:
        lock(descriptor, wait=wait)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor
