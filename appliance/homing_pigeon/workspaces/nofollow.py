"""Reading and writing files in a folder that a job controls. No link is followed, at any step of a path."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class NotAPlainFile(OSError):
    pass


@contextmanager
def open_nofollow(root: Path, name: str) -> Iterator[BinaryIO]:
    """Raises OSError unless `name` is a regular file that has no other name."""
    with _parent(root, name, create=False) as (folder, leaf):
        # Looked at first, since merely opening a device can act on it; and again, since it may be swapped.
        _require_plain(os.stat(leaf, dir_fd=folder, follow_symlinks=False))
        descriptor = os.open(leaf, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    with os.fdopen(descriptor, "rb") as file:
        _require_plain(os.fstat(descriptor))
        yield file


def write_nofollow(root: Path, name: str, content: BinaryIO) -> None:
    """Replaces whatever has that name, never writing through it. A replaced file keeps its permissions."""
    with _parent(root, name, create=True) as (folder, leaf):
        mode = 0o644
        with suppress(FileNotFoundError):
            old = os.stat(leaf, dir_fd=folder, follow_symlinks=False).st_mode
            mode = old & 0o777 if stat.S_ISREG(old) else mode
        staged = f".pigeon-{secrets.token_hex(8)}"
        descriptor = os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                shutil.copyfileobj(content, file)
            os.rename(staged, leaf, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:
            os.unlink(staged, dir_fd=folder)
            raise


@contextmanager
def _parent(root: Path, name: str, *, create: bool) -> Iterator[tuple[int, str]]:
    *parts, leaf = name.split("/")
    folder = os.open(root, _FOLDER)
    try:
        for part in parts:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=folder)
            above, folder = folder, os.open(part, _FOLDER, dir_fd=folder)
            os.close(above)
        yield folder, leaf
    finally:
        os.close(folder)


def _require_plain(status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
        raise NotAPlainFile("not a regular file with one name")
