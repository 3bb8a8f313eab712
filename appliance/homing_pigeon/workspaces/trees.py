"""Walking, measuring and removing folders that a job has had its way with."""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

_BLOCK_BYTES = 512
_LEDGER_RESERVE_BYTES = 64 * 1024 * 1024


def walk(root: Path, enter: Callable[[os.DirEntry[str]], bool] = lambda _folder: True) -> Iterator[os.DirEntry[str]]:
    """Every entry below `root`, following no link and passing over what cannot be read."""
    pending = [str(root)]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                yield entry
                if entry.is_dir(follow_symlinks=False) and enter(entry):
                    pending.append(entry.path)


def tree_bytes(root: Path) -> int:
    """The room that it takes on disk."""
    total = 0
    for entry in walk(root):
        with suppress(OSError):
            total += entry.stat(follow_symlinks=False).st_blocks * _BLOCK_BYTES
    return total


def remove_tree(root: Path) -> None:
    try:
        shutil.rmtree(root)
    except (OSError, RecursionError):
        if os.path.lexists(root):  # folders without permissions, or nested thousands deep, which these two can handle
            if not root.is_symlink():
                subprocess.run(["chmod", "-R", "u+rwX", root], capture_output=True, check=False)
            subprocess.run(["rm", "-rf", root], capture_output=True, check=False)


def disk_is_full(folder: Path) -> bool:
    """Whether only the room that is kept for the ledger is left."""
    usage = shutil.disk_usage(folder)
    return usage.free < min(_LEDGER_RESERVE_BYTES, usage.total // 10)
