"""Keep the sandbox's copies of the two parts of /etc that change whenever a package is installed.

They are the linker's cache, and the links that say which program is `awk`, `cc` or `java`. Mounting the host's own
would keep them current too, but each mount adds a fortieth to the cost of a short job.
"""

import shutil
import threading
from contextlib import suppress
from pathlib import Path

from homing_pigeon.config.live import file_stamp

_CACHE, _ALTERNATIVES = "ld.so.cache", "alternatives"


class PackageFiles:
    def __init__(self, host: Path, copy: Path) -> None:
        self._host, self._copy = host, copy
        self._watched = [host / name for name in (_CACHE, _ALTERNATIVES)]
        self._copied_stamps: list[tuple[int, ...] | None] | None = None
        self._lock = threading.Lock()

    def refresh(self) -> None:
        """Bring the copies up to date. Each is replaced in one step, since jobs may be using it."""
        if (stamps := list(map(file_stamp, self._watched))) == self._copied_stamps:
            return
        with self._lock, suppress(OSError):  # on a full disk, the old copies serve until the next job
            staged = self._copy.with_name("staged")
            staged.unlink(missing_ok=True)
            self._copy_links(staged)
            with suppress(FileNotFoundError):
                shutil.copyfile(self._host / _CACHE, staged)
                staged.replace(self._copy / _CACHE)
            self._copied_stamps = stamps

    def _copy_links(self, staged: Path) -> None:
        (folder := self._copy / _ALTERNATIVES).mkdir(exist_ok=True)
        wanted, present = _links(self._host / _ALTERNATIVES), _links(folder)
        for name in present.keys() - wanted.keys():
            (folder / name).unlink()
        for name, target in wanted.items() - present.items():
            staged.symlink_to(target)
            staged.replace(folder / name)


def _links(folder: Path) -> dict[str, Path]:
    """The links in a folder with their targets, without those to manual pages, which are most of them."""
    return {path.name: path.readlink() for path in folder.glob("*") if path.suffix != ".gz" and path.is_symlink()}
