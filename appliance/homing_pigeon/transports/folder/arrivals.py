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
        self._changed = threading.Condition()
        self._watch: tuple[INotify, int] | None = None

    def wait_for(self, path: Path, began: float, timeout: float) -> bool:
        """Whether the file exists within `timeout` of the monotonic time `began`."""
        with self._changed:
            while not path.exists():
                if (waited := time.monotonic() - began) >= timeout:
                    return False
                if self._watch is None and self._start():
                    continue  # it may have come before the watch began
                shortest = 0.05 if self._watch else 0.002
                self._changed.wait(min(shortest + waited / 20, 0.25, timeout - waited))
        return True

    def close(self) -> None:
        with self._changed, suppress(OSError):
            if self._watch:
                events, number = self._watch
                events.rm_watch(number)  # its last event ends the thread

    def _start(self) -> bool:
        if sys.platform != "linux" or not self._folder.is_dir():
            return False
        from inotify_simple import INotify, flags

        with suppress(OSError):  # the user's inotify instances may be used up
            events = INotify()
            self._watch = events, events.add_watch(self._folder, flags.MOVED_TO)
            start_thread("reply folder", lambda: self._announce(events))
        return self._watch is not None

    def _announce(self, events: "INotify") -> None:
        from inotify_simple import flags

        with events:
            while not any(event.mask & flags.IGNORED for event in events.read()):
                with self._changed:
                    self._changed.notify_all()
            with self._changed:
                self._watch = None
