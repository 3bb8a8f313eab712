"""Walk, measure and remove directory trees that a job controlled. No link is followed, and no program is run."""

import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from homing_pigeon.system import fs

_BLOCK_BYTES = 512
_LEDGER_RESERVE_BYTES = 64 * 1024 * 1024
_FOLDER = os.O_RDONLY | fs.O_DIRECTORY | fs.O_NOFOLLOW


def walk(root: Path, enter: Callable[[os.DirEntry[str]], bool] = lambda _folder: True) -> Iterator[os.DirEntry[str]]:
    """Every entry below `root` that can be read. It changes nothing, so a job can hide things from it."""
    pending = [str(root)]
    while pending:
        with suppress(OSError), fs.scandir(pending.pop()) as entries:
            for entry in entries:
                yield entry
                if entry.is_dir(follow_symlinks=False) and enter(entry):
                    pending.append(entry.path)


def tree_bytes(root: Path) -> int:
    """The disk space that the tree takes, however deep it is and whatever its permissions."""
    entries = _every_entry(root, stat.S_IRUSR | stat.S_IXUSR, relock=True)
    return sum(status.st_blocks for _, _, status in entries) * _BLOCK_BYTES


def remove_tree(root: Path) -> None:
    """Remove as much of `root` as this user may. It need not exist."""
    with suppress(OSError):
        _remove_flat(root)
        return
    for folder, name, status in _every_entry(root, stat.S_IRWXU):
        with suppress(OSError):
            (fs.rmdir if stat.S_ISDIR(status.st_mode) else fs.unlink)(name, dir_fd=folder)


def _remove_flat(root: Path) -> None:
    """Remove a folder that holds only files, as most jobs leave theirs. It takes a third of a walk's calls."""
    folder = fs.open(root, _FOLDER)
    try:
        with fs.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    raise IsADirectoryError
                fs.unlink(entry.name, dir_fd=folder)
    finally:
        os.close(folder)
    fs.rmdir(root)


def make_readable(root: Path) -> None:
    """Let this user read every file and folder of the tree."""
    for folder, name, status in _every_entry(root, stat.S_IRWXU):
        if stat.S_ISREG(status.st_mode) and not status.st_mode & stat.S_IRUSR:
            _set_mode(folder, name, status.st_mode | stat.S_IRUSR)


def disk_is_full(folder: Path) -> bool:
    """Whether only the room that is kept for the ledger is left."""
    usage = shutil.disk_usage(folder)
    return usage.free < min(_LEDGER_RESERVE_BYTES, usage.total // 10)


class _Level(NamedTuple):
    """A folder that the walk is inside."""

    name: str
    status: os.stat_result
    unvisited: list[str]


def _every_entry(root: Path, access: int, *, relock: bool = False) -> Iterator[tuple[int, str, os.stat_result]]:
    """Yield the open folder, the name and the status of each entry, with a folder after its contents and `root` last.

    A folder that lacks the permission bits `access` is given them, and with `relock` loses them again afterwards.
    Only one folder is open at a time, so depth costs no descriptors. The walk ends if that folder is moved.
    """
    try:
        folder = fs.open(root.parent, os.O_RDONLY | fs.O_DIRECTORY)
    except OSError:
        return
    try:
        levels = [_Level("", fs.fstat(folder), [root.name])]
        while levels[-1].unvisited or len(levels) > 1:
            if levels[-1].unvisited:
                name = levels[-1].unvisited.pop()
                try:
                    status = fs.stat(name, dir_fd=folder, follow_symlinks=False)
                    if stat.S_ISDIR(status.st_mode):
                        if status.st_mode & access != access:
                            _set_mode(folder, name, status.st_mode | access)
                        inner, names = _open_and_list(folder, name)
                        os.close(folder)
                        folder = inner
                        levels.append(_Level(name, status, names))
                        continue
                except OSError:
                    continue
            else:
                name, status, _ = levels.pop()
                inner, folder = folder, fs.open("..", _FOLDER, dir_fd=folder)
                # A mode that the job has set meanwhile stays.
                if relock and fs.fstat(inner).st_mode == status.st_mode | access != status.st_mode:
                    fs.fchmod(inner, stat.S_IMODE(status.st_mode))
                os.close(inner)
                if not os.path.samestat(fs.fstat(folder), levels[-1].status):
                    return
            yield folder, name, status
    except OSError:
        return
    finally:
        os.close(folder)


def _open_and_list(folder: int, name: str) -> tuple[int, list[str]]:
    inner = fs.open(name, _FOLDER, dir_fd=folder)
    try:
        fs.stat("..", dir_fd=inner)  # the way back, which needs the right to search it
        return inner, fs.listdir(inner)
    except OSError:
        os.close(inner)
        raise


def _set_mode(folder: int, name: str, mode: int) -> None:
    with suppress(OSError, ValueError, NotImplementedError):  # the last two mean that it has become a link
        fs.chmod(name, stat.S_IMODE(mode), dir_fd=folder, follow_symlinks=False)
