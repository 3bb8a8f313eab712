"""Wake a sender's waiting threads when a file is moved into a folder."""

import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from homing_pigeon.threads import start_thread

if TYPE_CHECKING:
    from inotify_simple import INotify


class Arrivals:
    """Waits for files in one folder. It also looks by itself, since only Linux's local disks announce them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._waiting: dict[threading.Event, str] = {}  # the name that each thread waits for
        self._watch: tuple[INotify, int] | None = None

    def wait_for(self, path: Path, began: float, timeout: float) -> bool:
        """Whether the file exists within `timeout` of the monotonic time `began`."""
        arrived = threading.Event()
        with self._lock:
            self._waiting[arrived] = path.name
            shortest = 0.05 if timeout and (self._watch or self._start()) else 0.002
        try:
            while not path.exists():
                if (waited := time.monotonic() - began) >= timeout:
                    return False
                arrived.wait(min(shortest + waited / 20, 0.25, timeout - waited))
                arrived.clear()
            return True
        finally:
            with self._lock:
                del self._waiting[arrived]

    def close(self) -> None:
        with self._lock, suppress(OSError):
            if self._watch:
                events, number = self._watch
                events.rm_watch(number)  # its last event ends the thread

    def _start(self) -> bool:
        if sys.platform != "linux" or not self._folder.is_dir():
            return False
        with suppress(ImportError, OSError):  # the library may be missing, or the user's inotify instances used up
            from inotify_simple import INotify, flags

            events = INotify()
            self._watch = events, events.add_watch(self._folder, flags.MOVED_TO)
            start_thread("reply folder", lambda: self._announce(events))
        return self._watch is not None

    def _announce(self, events: "INotify") -> None:
        from inotify_simple import flags

        with events:
            while True:
                masks = {event.name: event.mask for event in events.read()}
                with self._lock:
                    if masks.get("", 0) & flags.IGNORED:
                        self._watch = None
                        return
                    for arrived, name in self._waiting.items():
                        if name in masks:
                            arrived.set()
