"""Writing a file so that readers, and a crash, see all of it or none."""

import os
from contextlib import suppress
from pathlib import Path

from homing_pigeon.system import fs
from homing_pigeon.system.disk import keep_private, sync

_STAGED = ".pigeon.part"
_NAME_CHARS = 40  # of the final name, in the temporary one


def write_atomically(path: Path, content: bytes, mode: int = 0o600, *, replace: bool = True) -> None:
    """Write a file through a synced temporary one. Without `replace`, raise FileExistsError if the name is taken."""
    import tempfile  # slow to import, and commands that only read load this module too

    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name[:_NAME_CHARS]}.", suffix=_STAGED)
    staged = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            if not mode & 0o077:
                keep_private(staged)
            file.write(content)
            file.flush()
            sync(descriptor)
        staged.chmod(mode)
        if replace:
            fs.rename(staged, path)
        else:
            path.hardlink_to(staged)
    finally:
        staged.unlink(missing_ok=True)
    sync_folder(path.parent)


def remove_unfinished(folder: Path, name: str = "") -> None:
    """Remove the temporary files that killed writers left in a folder: those for the file `name`, or all.

    A write that is under way would fail, so call it only where nothing else is writing.
    """
    prefix = f".{name[:_NAME_CHARS]}." if name else "."
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(_STAGED) and entry.name.startswith(prefix):
                Path(entry).unlink()


def sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            sync(descriptor)
        finally:
            os.close(descriptor)
