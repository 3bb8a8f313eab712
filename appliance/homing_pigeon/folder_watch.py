"""Waiting for files in a folder whose writers are done."""

import io
import os
import re
import select
import sys
import time
from pathlib import Path

# A file that does not end in a signature may still be growing. It is handed over anyway once it has been quiet.
QUIET_AFTER_CLOSE_SEC = 2
QUIET_SEC = 30
_RECHECK_SEC = 0.5

_ENDS_SIGNED = re.compile(rb',"sig":"[0-9a-fA-F]{96}"\}\s*\Z')
_UNFINISHED_NAMES = (".tmp", ".part", ".partial", ".crdownload", ".swp", "~")


class FolderWatch:
    """Reports the finished files in a folder.

    It uses inotify on Linux, and looks twice a second elsewhere. The caller moves or deletes each file that it is
    given.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._wake_reader, self._wake_writer = map(io.FileIO, os.pipe(), "rw")
        self._poll = select.poll()
        self._poll.register(self._wake_reader, select.POLLIN)
        self._pending: dict[str, float] = {}  # name: how long it must be quiet
        self._events = None
        if sys.platform == "linux":
            from inotify_simple import INotify, flags

            self._events = INotify()
            self._events.add_watch(folder, flags.CREATE | flags.CLOSE_WRITE | flags.MOVED_TO | flags.MOVE_SELF)
            self._poll.register(self._events, select.POLLIN)
        self._scan()

    def ready(self, timeout: float | None = None) -> list[Path]:
        """Wait for finished files and return them.

        The list is empty after `wake`, or when the time is up. A timeout also rescans the folder, which finds what a
        network share did not announce.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        while not (paths := self._take_finished()):
            waits = [_RECHECK_SEC] if self._pending or self._events is None else []
            if deadline is not None:
                waits.append(max(0, deadline - time.monotonic()))
            woken = dict(self._poll.poll(min(*waits, 3600) * 1000 if waits else None))
            if self._wake_reader.fileno() in woken:
                self._wake_reader.read(4096)
                return []
            expired = deadline is not None and time.monotonic() >= deadline
            if woken:
                self._read_events()
            if expired or self._events is None:
                self._scan()
            if expired:
                return self._take_finished()
        return paths

    def wake(self) -> None:
        if not self._wake_writer.closed:
            self._wake_writer.write(b".")

    def close(self) -> None:
        for file in filter(None, (self._wake_writer, self._wake_reader, self._events)):
            file.close()

    def _read_events(self) -> None:
        from inotify_simple import flags

        for event in self._events.read(0) if self._events else ():
            if event.mask & (flags.IGNORED | flags.MOVE_SELF):
                raise FileNotFoundError(f"{self._folder} was moved or removed")
            if event.mask & flags.Q_OVERFLOW:
                self._scan()
            elif event.mask & flags.MOVED_TO:
                self._note(event.name, 0)
            else:
                self._note(event.name, QUIET_AFTER_CLOSE_SEC if event.mask & flags.CLOSE_WRITE else QUIET_SEC)

    def _scan(self) -> None:
        arrivals = []
        for entry in os.scandir(self._folder):
            try:
                arrivals.append((entry.stat(follow_symlinks=False).st_mtime_ns, entry.name))
            except FileNotFoundError:
                continue
        for _, name in sorted(arrivals):
            self._note(name, self._pending.get(name, QUIET_SEC))

    def _note(self, name: str, quiet_sec: float) -> None:
        if not name.startswith(".") and not name.endswith(_UNFINISHED_NAMES):
            self._pending[name] = quiet_sec

    def _take_finished(self) -> list[Path]:
        finished = []
        for name, quiet_sec in list(self._pending.items()):
            path = self._folder / name
            try:
                if path.is_symlink() or not path.is_file():
                    raise FileNotFoundError(name)
                if quiet_sec and abs(time.time() - path.stat().st_mtime) < quiet_sec and not _ends_signed(path):
                    continue
                finished.append(path)
            except OSError:
                pass  # gone, or not a plain file
            del self._pending[name]
        return finished


def _ends_signed(path: Path) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except PermissionError:
        return False
    try:
        return _ENDS_SIGNED.search(os.pread(descriptor, 256, max(0, os.fstat(descriptor).st_size - 256))) is not None
    finally:
        os.close(descriptor)
