"""Keep the sandbox's copies of the two parts of /etc that change whenever a package is installed.

They are the linker's cache, and the links that say which program is `awk`, `cc` or `java`. Mounting the host's own
would keep them current too, but each mount adds a fortieth to the cost of a short job.
"""

import os
import shutil
import threading
from contextlib import suppress
from pathlib import Path

_CACHE, _ALTERNATIVES = "ld.so.cache", "alternatives"


class PackageFiles:
    def __init__(self, host: Path, copy: Path) -> None:
        self._host, self._copy = host, copy
        self._watched = [str(host / name) for name in (_CACHE, _ALTERNATIVES)]
        self._copied_at: list[int | None] | None = None
        self._lock = threading.Lock()

    def refresh(self) -> None:
        """Bring the copies up to date. Each is replaced in one step, since jobs may be using it."""
        if (changed_at := list(map(_changed_at, self._watched))) == self._copied_at:
            return
        with self._lock, suppress(OSError):  # on a full disk, the old copies serve until the next job
            staged = self._copy.with_name("staged")
            staged.unlink(missing_ok=True)
            self._copy_links(staged)
            with suppress(FileNotFoundError):
                shutil.copyfile(self._host / _CACHE, staged)
                staged.replace(self._copy / _CACHE)
            self._copied_at = changed_at

    def _copy_links(self, staged: Path) -> None:
        (folder := self._copy / _ALTERNATIVES).mkdir(exist_ok=True)
        wanted, present = _links(self._host / _ALTERNATIVES), _links(folder)
        for name in present.keys() - wanted.keys():
            (folder / name).unlink()
        for name, target in wanted.items() - present.items():
            staged.symlink_to(target)
            staged.replace(folder / name)


def _changed_at(path: str) -> int | None:
    try:
        return os.stat(path).st_ctime_ns  # noqa: PTH116 - quicker
    except OSError:
        return None


def _links(folder: Path) -> dict[str, Path]:
    """The links in a folder with their targets, without those to manual pages, which are most of them."""
    return {path.name: path.readlink() for path in folder.glob("*") if path.suffix != ".gz" and path.is_symlink()}
