"""Flush files to the disk, and set who may use them."""

import os
import stat
import sys
from pathlib import Path

from homing_pigeon.system import fs
from homing_pigeon.system.names import plain_path

KEEPS_MODES = sys.platform != "win32"  # Windows has only a read-only flag


def write_all(descriptor: int, content: bytes) -> None:
    """Write with no file object, which would cost three more system calls."""
    rest = memoryview(content)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def sync(descriptor: int) -> None:
    """Return once the file would survive a power cut. On macOS, `fsync` leaves it in the drive's cache."""
    if sys.platform == "darwin":
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError:
            pass  # network shares do not have the call
    fs.fsync(descriptor)


def sync_everything(folder: Path) -> None:
    """Flush every file below a folder."""
    if sys.platform == "win32":
        for path in folder.rglob("*"):
            if stat.S_ISREG(mode := fs.lstat(path).st_mode) and mode & stat.S_IWUSR:
                with path.open("r+b") as file:
                    sync(file.fileno())
    else:
        os.sync()


def keep_private(path: Path) -> None:
    """Keep other users out of a file or folder that was made with mode 0600 or 0700, which Windows ignores."""
    if sys.platform == "win32":
        from homing_pigeon.system.windows.security import restrict_to_owner

        restrict_to_owner(path)


def set_mode(folder: int, name: str, mode: int) -> None:
    """Set the permission bits of an entry of an open folder, unless it is a link. A folder keeps its other bits."""
    if sys.platform == "linux":  # whose older C libraries cannot change a mode without following a link
        descriptor = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
        try:
            if (wanted := _new_mode(os.fstat(descriptor).st_mode, mode)) is not None:
                Path(f"/proc/self/fd/{descriptor}").chmod(wanted)
        finally:
            os.close(descriptor)
    elif (wanted := _new_mode(fs.stat(name, dir_fd=folder, follow_symlinks=False).st_mode, mode)) is not None:
        fs.chmod(name, wanted, dir_fd=folder, follow_symlinks=False)


def path_of(descriptor: int) -> Path | None:
    """A path that leads to an open file. None if it has no name, or on a BSD, which does not tell."""
    try:
        if sys.platform == "win32":
            return Path(plain_path(fs.final_path(descriptor)))
        if sys.platform == "darwin":
            import fcntl

            return Path(os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).partition(b"\0")[0]))
    except OSError:
        return None
    return Path(f"/proc/self/fd/{descriptor}") if sys.platform == "linux" else None


def _new_mode(now: int, mode: int) -> int | None:
    if stat.S_ISLNK(now) or now & 0o777 == mode:
        return None
    return mode | (now & 0o3000 if stat.S_ISDIR(now) else 0)
