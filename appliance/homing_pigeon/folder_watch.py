"""Waiting for files in a folder whose writers are done."""

import io
import os
import re
import stat
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from homing_pigeon.system import LINUX, fs, pipes

if TYPE_CHECKING:
    from homing_pigeon.system.folder_events import FolderEvents

# A file that does not end in a signature may still be growing. It is handed over anyway once it has been quiet.
QUIET_AFTER_CLOSE_SEC = 2
QUIET_SEC = 30
_RECHECK_SEC = 0.5
_MOST_NEWS = 4096

_ENDS_SIGNED = re.compile(rb',"sig":"[0-9a-fA-F]{96}"\}\s*\Z')
_UNFINISHED_NAMES = (".tmp", ".part", ".partial", ".crdownload", ".swp", "~")


class FolderWatch:
    """Reports the finished files in a folder.

    It reads inotify on Linux, and elsewhere or if `portable` hears from watchdog. The caller moves or deletes each
    file that it is given.
    """

    def __init__(self, folder: Path, *, portable: bool = False) -> None:
        self._folder = folder
        self._poll = pipes.poll()
        self._wake_reader, self._wake_writer = self._watched_pipe()
        self._pending: dict[str, float] = {}  # name: how long it must be quiet
        self._events = None
        self._portable_events: FolderEvents | None = None
        if portable or not LINUX:
            self._start_portable_events()
        else:
            from inotify_simple import INotify, flags

            self._events = INotify()
            self._events.add_watch(folder, flags.CREATE | flags.CLOSE_WRITE | flags.MOVED_TO | flags.MOVE_SELF)
            self._poll.register(self._events, pipes.POLLIN)
        self._scan()

    def ready(self, timeout: float | None = None) -> list[Path]:
        """Wait for finished files and return them.

        The list is empty after `wake`, or when the time is up. A timeout also rescans the folder, which finds what a
        network share did not announce.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        while not (paths := self._take_finished()):
            waits = [_RECHECK_SEC] if self._pending else []
            if deadline is not None:
                waits.append(max(0, deadline - time.monotonic()))
            woken = dict(self._poll.poll(min(*waits, 3600) * 1000 if waits else None))
            if self._wake_reader.fileno() in woken:
                pipes.read(self._wake_reader.fileno(), 4096)
                return []
            expired = deadline is not None and time.monotonic() >= deadline
            if woken and self._portable_events:
                self._read_portable_events()
            elif woken:
                self._read_events()
            if expired:
                self._scan()
                return self._take_finished()
        return paths

    def wake(self) -> None:
        if not self._wake_writer.closed:
            self._wake_writer.write(b".")

    def close(self) -> None:
        if self._portable_events:
            self._portable_events.close()
            self._news_reader.close()
            self._news_writer.close()
        for file in filter(None, (self._wake_writer, self._wake_reader, self._events)):
            file.close()

    def _watched_pipe(self) -> tuple[io.FileIO, io.FileIO]:
        reader, writer = map(io.FileIO, pipes.pipe(), "rw")
        pipes.set_blocking(writer.fileno(), False)  # a full pipe wakes its reader anyway
        self._poll.register(reader.fileno(), pipes.POLLIN)
        return reader, writer

    def _start_portable_events(self) -> None:
        from homing_pigeon.system import folder_events

        self._news_reader, self._news_writer = self._watched_pipe()
        self._news = deque[tuple[str, bool]](maxlen=_MOST_NEWS)

        def tell(name: str, was_renamed: bool) -> None:
            self._news.append((name, was_renamed))
            with suppress(OSError):
                self._news_writer.write(b".")

        self._portable_events = folder_events.FolderEvents(self._folder, tell)

    def _read_portable_events(self) -> None:
        """Not every system tells when a writer closes a file, and any may drop events, so the folder is listed too."""
        pipes.read(self._news_reader.fileno(), 65536)
        while self._news:
            name, was_renamed = self._news.popleft()
            if was_renamed:
                self._note(name, 0)
        self._scan()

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
                if not stat.S_ISREG((status := fs.lstat(path)).st_mode):
                    raise FileNotFoundError(name)
                if quiet_sec and abs(time.time() - status.st_mtime) < quiet_sec and not _ends_signed(path):
                    continue
                finished.append(path)
            except OSError:
                pass  # gone, or not a plain file
            del self._pending[name]
        return finished


def _ends_signed(path: Path) -> bool:
    try:
        descriptor = fs.open(path, os.O_RDONLY | fs.O_NOFOLLOW | fs.O_NONBLOCK)
    except PermissionError:
        return False
    try:
        return _ENDS_SIGNED.search(fs.pread(descriptor, 256, max(0, os.fstat(descriptor).st_size - 256))) is not None
    finally:
        os.close(descriptor)
