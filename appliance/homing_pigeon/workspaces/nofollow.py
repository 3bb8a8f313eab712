"""Reading and writing files in a folder that a job controls. No link is followed, at any step of a path."""

import errno
import os
import re
import secrets
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from homing_pigeon.system import fs
from homing_pigeon.system.disk import write_all

_CHUNK_BYTES = 64 * 1024
_FOLDER = os.O_RDONLY | fs.O_DIRECTORY | fs.O_NOFOLLOW
_STAGED = re.compile(r"\.pigeon-[0-9a-f]{16}")


class NotAPlainFile(OSError):
    pass


@contextmanager
def open_nofollow(root: Path, name: str) -> Iterator[BinaryIO]:
    """Open a file for reading. Raises OSError unless `name` is a regular file that has no other name."""
    *parts, leaf = name.split("/")
    with open_folder(root, parts) as folder:
        # Looked at first, since merely opening a device can act on it; and again, since it may be swapped.
        _require_plain(fs.stat(leaf, dir_fd=folder, follow_symlinks=False))
        descriptor = fs.open(leaf, os.O_RDONLY | fs.O_NOFOLLOW | fs.O_NONBLOCK, dir_fd=folder)
    with os.fdopen(descriptor, "rb") as file:
        _require_plain(fs.fstat(descriptor))
        yield file


def write_nofollow(root: Path, name: str, content: BinaryIO, mode: int | None = None) -> None:
    """Write a file, making its folders as needed. See `replace_file`."""
    *parts, leaf = name.split("/")
    with open_folder(root, parts, create=True) as folder:
        replace_file(folder, leaf, content, mode)


def replace_file(
    folder: int, leaf: str, content: BinaryIO, mode: int | None = None, mtime_ns: int | None = None
) -> None:
    """Replace whatever has that name in one step, never writing through it.

    A replaced file keeps its owner, where the runner may set that, and its permissions unless `mode` is given.
    """
    old = None
    with suppress(FileNotFoundError):
        status = fs.stat(leaf, dir_fd=folder, follow_symlinks=False)
        old = status if stat.S_ISREG(status.st_mode) else None
    if mode is None:
        mode = old.st_mode if old else 0o644
    with _staged(folder, leaf) as staged:
        descriptor = fs.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
        try:
            while chunk := content.read(_CHUNK_BYTES):
                write_all(descriptor, chunk)
            if mtime_ns is not None:
                fs.utime(descriptor, ns=(mtime_ns, mtime_ns))
            if old:
                with suppress(OSError):
                    fs.fchown(descriptor, old.st_uid, old.st_gid)
            fs.fchmod(descriptor, mode & 0o777)
        finally:
            os.close(descriptor)


def replace_link(folder: int, leaf: str, target: str) -> None:
    """Replace whatever has that name with a symbolic link, in one step."""
    with _staged(folder, leaf) as staged:
        fs.symlink(target, staged, dir_fd=folder)


@contextmanager
def open_folder(
    root: Path, parts: Sequence[str], *, create: bool = False, check: Callable[[int], None] = lambda _folder: None
) -> Iterator[int]:
    """A descriptor of the folder that `parts` name below `root`. `check` sees each folder on the way, and may raise."""
    folder = _open_part(root, None)
    try:
        check(folder)
        for part in parts:
            if create:
                with suppress(FileExistsError):
                    fs.mkdir(part, dir_fd=folder)
            above, folder = folder, _open_part(part, folder)
            os.close(above)
            check(folder)
        yield folder
    finally:
        os.close(folder)


def _open_part(name: str | Path, folder: int | None) -> int:
    """Open a folder. Raises NotADirectoryError for a link, which each BSD reports in a way of its own."""
    try:
        return fs.open(name, _FOLDER, dir_fd=folder)
    except OSError as error:
        if errno.errorcode.get(error.errno or 0) in ("ELOOP", "EMLINK", "EFTYPE"):
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), name) from None
        raise


def remove_if_staged(root: Path, name: str) -> None:
    """Remove a file or link if it has one of the temporary names that `replace_file` and `replace_link` use."""
    *parts, leaf = name.split("/")
    if _STAGED.fullmatch(leaf):
        with suppress(OSError), open_folder(root, parts) as folder:
            fs.unlink(leaf, dir_fd=folder)


@contextmanager
def _staged(folder: int, leaf: str) -> Iterator[str]:
    """A temporary name that becomes `leaf` if the block succeeds, and is removed if it does not."""
    staged = f".pigeon-{secrets.token_hex(8)}"
    try:
        yield staged
        fs.rename(staged, leaf, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with suppress(OSError):
            fs.unlink(staged, dir_fd=folder)
        raise


def _require_plain(status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
        raise NotAPlainFile("not a regular file with one name")
