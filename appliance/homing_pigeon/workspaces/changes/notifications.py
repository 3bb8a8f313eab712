"""Learn from the kernel which paths of a tree may have changed, so that the rest need not be looked at."""

import os
import re
from contextlib import suppress
from pathlib import Path

# These do not announce what another machine, or the host of a virtual one, changes.
_SILENT_FILESYSTEMS = re.compile(r"nfs|cifs|smb|9p|virtiofs|fuse|ceph|afs|lustre|gfs|ocfs|vboxsf|drvfs|fakeowner")


class TreeNotifications:
    """An inotify watch on each folder of a tree. Events wait in the kernel until they are taken: no thread runs."""

    def __init__(self) -> None:
        from inotify_simple import INotify, flags

        self._mask = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
        self._structural = int(self._mask)
        self._mask |= flags.MODIFY | flags.CLOSE_WRITE | flags.ATTRIB | flags.EXCL_UNLINK
        self._lost, self._gone = int(flags.Q_OVERFLOW | flags.UNMOUNT), int(flags.IGNORED)
        # The limit is shared with the user's editor and other programs, so one tree takes at most half.
        self._most = int(Path("/proc/sys/fs/inotify/max_user_watches").read_text()) // 2
        self._silent_devices = _silent_devices()
        self._inotify = INotify()
        self._paths: dict[int, str] = {}
        self._watches: dict[str, int] = {}
        self.failure: str | None = None

    def watch(self, folder: int, path: str) -> None:
        """Watch an open folder. Call it before listing the folder, so that no change falls between the two."""
        if self.failure:
            return
        if os.fstat(folder).st_dev in self._silent_devices:
            self.failure = "its filesystem does not announce changes"
            return
        try:
            watch = self._inotify.add_watch(f"/proc/self/fd/{folder}", self._mask)
        except OSError:
            watch = None
        if watch is None or len(self._paths) >= self._most:
            self.failure = "it has too many folders for the sysctl fs.inotify.max_user_watches"
            return
        if self._watches.get(path) != watch:
            self.forget(path)
        self._paths[watch], self._watches[path] = path, watch

    def forget(self, path: str) -> None:
        watch = self._watches.pop(path, None)
        if watch is not None and self._paths.get(watch) == path:  # otherwise the folder has moved, with its watch
            del self._paths[watch]
            with suppress(OSError):
                self._inotify.rm_watch(watch)

    def take(self) -> dict[str, bool] | None:
        """Return each path that had an event, and whether it was made, moved or removed. None if events were lost."""
        touched: dict[str, bool] = {}
        lost = False
        for event in self._inotify.read(0):
            folder = self._paths.get(event.wd)
            if event.mask & self._lost or (folder == "" and event.mask & self._gone):
                lost = True
            elif folder is not None and event.name:
                path = f"{folder}/{event.name}" if folder else event.name
                touched[path] = touched.get(path, False) or bool(event.mask & self._structural)
        return None if lost else touched

    def close(self) -> None:
        self._inotify.close()


def _silent_devices() -> set[int]:
    devices = set()
    for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
        if _SILENT_FILESYSTEMS.match(line.partition(" - ")[2]):
            major, minor = line.split()[2].split(":")
            devices.add(os.makedev(int(major), int(minor)))
    return devices
