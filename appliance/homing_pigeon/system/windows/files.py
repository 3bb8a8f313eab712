"""Unix's file calls on Windows: relative to an open folder, in binary, and with a way to follow no link.

A name in an open folder is joined to that folder's real path in its `\\\\?\\` form, which Windows takes literally. So
no name leads to a device, a stream or another folder, or stands for a file that has a different name.
"""

import errno
import os
import stat as modes
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from os import O_CREAT, O_EXCL, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY

assert sys.platform == "win32"

import msvcrt

import win32api
import win32file
import winerror

from homing_pigeon.system.names import windows_name_fault
from homing_pigeon.system.windows.errors import as_os_error
from homing_pigeon.system.windows.status import FileStatus
from homing_pigeon.system.windows.status import fstat as fstat

AnyPath = str | os.PathLike[str]

O_NOFOLLOW, O_DIRECTORY, O_NONBLOCK = 1 << 28, 1 << 29, 0

_READ_ATTRIBUTES = 0x80
_SHARE_ALL = win32file.FILE_SHARE_READ | win32file.FILE_SHARE_WRITE | win32file.FILE_SHARE_DELETE
_IN_USE = (winerror.ERROR_ACCESS_DENIED, winerror.ERROR_SHARING_VIOLATION)
_RETRY_PAUSES_SEC = (0.01, 0.02, 0.05, 0.1, 0.3, 0.5)


def final_path(descriptor: int) -> str:
    with as_os_error():
        return str(win32file.GetFinalPathNameByHandle(msvcrt.get_osfhandle(descriptor), 0)).rstrip("\0")


def open(name: AnyPath, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
    path = _path(name, dir_fd, is_new=bool(flags & O_CREAT))
    access = {O_RDONLY: win32file.GENERIC_READ, O_WRONLY: win32file.GENERIC_WRITE}.get(
        flags & (O_WRONLY | O_RDWR), win32file.GENERIC_READ | win32file.GENERIC_WRITE
    )
    if flags & O_EXCL:
        return _open(path, access, win32file.CREATE_NEW, follow=False)
    if flags & O_CREAT:
        return _open(path, access, win32file.CREATE_ALWAYS if flags & O_TRUNC else win32file.OPEN_ALWAYS, follow=False)
    descriptor = _open(path, access, win32file.OPEN_EXISTING, follow=not flags & O_NOFOLLOW)
    try:
        status = fstat(descriptor)
        if flags & O_DIRECTORY and not modes.S_ISDIR(status.st_mode):
            raise OSError(errno.ENOTDIR, "Not a directory", name)
        if modes.S_ISLNK(status.st_mode):
            raise OSError(errno.ELOOP, "It is a link", name)
        if modes.S_ISREG(status.st_mode) and status.st_file_attributes & modes.FILE_ATTRIBUTE_REPARSE_POINT:
            # No link, but a file whose content a driver supplies, as OneDrive's does.
            placeholder, descriptor = descriptor, _open(path, access, win32file.OPEN_EXISTING, follow=True)
            os.close(placeholder)
            if fstat(descriptor).st_ino != status.st_ino:
                raise OSError(errno.ELOOP, "It is a link", name)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def stat(name: AnyPath, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> FileStatus:
    descriptor = _open(_path(name, dir_fd), 0, win32file.OPEN_EXISTING, follow=follow_symlinks)
    try:
        return fstat(descriptor)
    finally:
        os.close(descriptor)


def lstat(name: AnyPath) -> FileStatus:
    return stat(name, follow_symlinks=False)


def listdir(folder: int | AnyPath) -> list[str]:
    return os.listdir(final_path(folder) if isinstance(folder, int) else _path(folder, None))


class FolderEntry:
    """Like `os.DirEntry`, which takes a junction for a folder."""

    def __init__(self, folder: str, name: str) -> None:
        self.name, self.path = name, os.path.join(folder, name)

    def __fspath__(self) -> str:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> FileStatus:
        return stat(self.path, follow_symlinks=follow_symlinks)

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(modes.S_ISDIR, follow_symlinks)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(modes.S_ISREG, follow_symlinks)

    def is_symlink(self) -> bool:
        return self._is(modes.S_ISLNK, False)

    def _is(self, kind: Callable[[int], bool], follow: bool) -> bool:
        with suppress(OSError):
            return kind(self.stat(follow_symlinks=follow).st_mode)
        return False


@contextmanager
def scandir(folder: int | AnyPath) -> Iterator[Iterator[FolderEntry]]:
    path = final_path(folder) if isinstance(folder, int) else os.fspath(folder)
    yield (FolderEntry(path, name) for name in listdir(path))


def access(name: str, _mode: int, *, dir_fd: int) -> bool:
    """Whether a folder can be listed."""
    with suppress(OSError):
        os.close(open(name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, dir_fd=dir_fd))
        return True
    return False


def mkdir(name: str, _mode: int = 0o777, *, dir_fd: int) -> None:
    os.mkdir(_path(name, dir_fd, is_new=True))


def rmdir(name: AnyPath, *, dir_fd: int | None = None) -> None:
    _despite_readers(os.rmdir, _path(name, dir_fd))


def unlink(name: AnyPath, *, dir_fd: int | None = None) -> None:
    _despite_readers(os.unlink, _path(name, dir_fd))  # which removes a junction too, and not what it leads to


def rename(old: AnyPath, new: AnyPath, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None) -> None:
    source, target = _path(old, src_dir_fd), _path(new, dst_dir_fd, is_new=True)
    with suppress(FileNotFoundError):
        if modes.S_ISDIR(lstat(target).st_mode):
            raise OSError(errno.EISDIR, "Is a directory", new)
    _despite_readers(lambda path: os.replace(source, path), target)


def readlink(name: AnyPath, *, dir_fd: int | None = None) -> str:
    """A link's target with `/` between its parts. One that starts at a drive or a share starts with `/`."""
    try:
        target = os.readlink(_path(name, dir_fd)).removeprefix("\\\\?").replace("\\", "/")
    except ValueError:
        raise OSError(errno.EINVAL, "It is a kind of link that cannot be read", name) from None
    return f"/{target}" if target[1:2] == ":" else target


def symlink(target: str, name: str, *, dir_fd: int) -> None:
    parts = target.split("/")
    if not parts[0] or any(windows_name_fault(part) for part in parts if part not in ("", ".", "..")):
        raise OSError(errno.EINVAL, "On Windows, only a link to a plain relative path is made")
    path = _path(name, dir_fd, is_new=True)
    is_folder = os.path.isdir(os.path.normpath(os.path.join(os.path.dirname(path), *parts)))
    try:
        os.symlink("\\".join(parts), path, is_folder)
        os.readlink(path)
    except OSError as error:
        raise OSError(errno.EPERM, f"Windows made no link ({error.strerror}); it needs Developer Mode") from None


def chmod(name: AnyPath, mode: int, *, dir_fd: int | None = None, follow_symlinks: bool = False) -> None:
    """Set or clear a file's read-only flag. A folder or link is left alone."""
    if modes.S_ISREG(lstat(path := _path(name, dir_fd)).st_mode):
        os.chmod(path, mode)


def fchmod(descriptor: int, mode: int) -> None:
    chmod(final_path(descriptor), mode)


def fchown(*_owner: int) -> None:
    """A new file takes its access list from its folder."""


def utime(
    name: int | str,
    times: tuple[float, float] | None = None,
    *,
    ns: tuple[int, int] | None = None,
    dir_fd: int | None = None,
    follow_symlinks: bool = False,
) -> None:
    if isinstance(name, int):
        fsync(name)  # or what is still to be written would move the time again
    path = final_path(name) if isinstance(name, int) else _path(name, dir_fd)
    if not modes.S_ISLNK(lstat(path).st_mode):
        os.utime(path, ns=ns) if ns else os.utime(path, times)


def fsync(descriptor: int) -> None:
    """Flush a file. A folder cannot be flushed, and NTFS journals the changes to it."""
    if not modes.S_ISDIR(os.fstat(descriptor).st_mode):
        os.fsync(descriptor)


def pread(descriptor: int, length: int, offset: int) -> bytes:
    position = os.lseek(descriptor, 0, os.SEEK_CUR)
    try:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, length)
    finally:
        os.lseek(descriptor, position, os.SEEK_SET)


def geteuid() -> int:
    return int(FileStatus._field_defaults["st_uid"])


def _path(name: AnyPath, folder: int | None, *, is_new: bool = False) -> str:
    """The literal path. A name that only a program with such paths could have made is found, but never made."""
    name = os.fspath(name)
    if folder is None:
        path = name if name.startswith("\\\\?\\") else os.path.abspath(name)
        if path.startswith(("\\\\?\\", "\\\\.\\")):
            return path
        return f"\\\\?\\UNC{path[1:]}" if path.startswith("\\\\") else f"\\\\?\\{path}"
    above = final_path(folder)
    if name in (".", ".."):
        return above if name == "." else os.path.dirname(above)
    if fault := windows_name_fault(name if is_new else f"_{name}_"):
        raise OSError(errno.EINVAL, fault, name)
    path = os.path.join(above, name)
    if "~" in name:
        with as_os_error(path):
            long_names = [found[8].lower() for found in win32api.FindFiles(path)]
        if long_names and name.lower() not in long_names:
            raise OSError(errno.EINVAL, "it is the short form of another name; use the long one", name)
    return path


def _open(path: str, access: int, how: int, *, follow: bool) -> int:
    flags = win32file.FILE_FLAG_BACKUP_SEMANTICS | (0 if follow else win32file.FILE_FLAG_OPEN_REPARSE_POINT)
    with as_os_error(path):
        handle = win32file.CreateFile(path, access | _READ_ATTRIBUTES, _SHARE_ALL, None, how, flags, None)
    return msvcrt.open_osfhandle(int(handle.Detach()), os.O_NOINHERIT)


def _despite_readers(change: Callable[[str], object], path: str) -> None:
    """Remove or replace a file as Unix would: though it is read-only, or a virus scanner has it open for a moment."""
    for pause in _RETRY_PAUSES_SEC:
        try:
            change(path)
            return
        except PermissionError as error:
            if error.winerror not in _IN_USE:
                raise
        with suppress(OSError):
            if lstat(path).st_mode == modes.S_IFREG | 0o444:
                os.chmod(path, modes.S_IWRITE)
                continue
        time.sleep(pause)
    change(path)
