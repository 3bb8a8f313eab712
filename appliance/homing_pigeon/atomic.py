"""Writing a file so that readers, and a crash, see all of it or none."""

import os
from contextlib import suppress
from pathlib import Path

from homing_pigeon.system import fs
from homing_pigeon.system.disk import keep_private, sync, write_all

_STAGED = ".pigeon.part"
_NAME_CHARS = 40  # of the final name, in the temporary one


def write_atomically(path: Path, content: bytes, mode: int = 0o600, *, replace: bool = True) -> None:
    """Write a file through a synced temporary one. Without `replace`, raise FileExistsError if the name is taken."""
    put_in_place(path, content, mode, replace=replace)
    sync_folder(path.parent)


def put_in_place(path: Path, content: bytes, mode: int, *, replace: bool = True) -> None:
    """The first half of `write_atomically`. Until `sync_folder`, a power cut may take the whole file back."""
    staged = staged_path(path)
    descriptor = fs.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        try:
            if not mode & 0o077:
                keep_private(staged)
            write_all(descriptor, content)
            fs.fchmod(descriptor, mode)
            sync(descriptor)
        finally:
            os.close(descriptor)
        if replace:
            fs.rename(staged, path)
        else:
            path.hardlink_to(staged)
            staged.unlink()
    except BaseException:
        staged.unlink(missing_ok=True)
        raise


def staged_path(path: Path) -> Path:
    """A new temporary name beside `path`, which `remove_unfinished` knows."""
    return path.with_name(f".{path.name[:_NAME_CHARS]}.{os.urandom(6).hex()}{_STAGED}")


def remove_unfinished(folder: Path, name: str = "", *, before: float | None = None) -> None:
    """Remove the temporary files that killed writers left in a folder: those for the file `name`, or all.

    A write that is under way would fail. So where others may be writing, give a time that they were written `before`.
    """
    prefix = f".{name[:_NAME_CHARS]}." if name else "."
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            is_staged = entry.name.endswith(_STAGED) and entry.name.startswith(prefix)
            if is_staged and (before is None or entry.stat(follow_symlinks=False).st_mtime < before):
                Path(entry).unlink()


def sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            sync(descriptor)
        finally:
            os.close(descriptor)
