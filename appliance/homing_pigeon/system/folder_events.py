"""Hear of changes in a folder on any system, through watchdog. Linux's own backends read inotify directly."""

import os
from collections.abc import Callable
from pathlib import Path

from watchdog.events import FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer

_CHANGES = ("created", "modified", "moved", "deleted")


class FolderEvents(FileSystemEventHandler):
    """Calls `changed` from another thread with the name of an entry, and whether it got that name by a rename.

    The name is empty for the folder itself, which stands for any change in it.
    """

    def __init__(self, folder: Path, changed: Callable[[str, bool], object]) -> None:
        self._folder, self._changed = folder.resolve(), changed  # macOS reports real paths, and its /tmp is a link
        self._observer = Observer()
        self._observer.schedule(self, str(self._folder))
        self._observer.start()

    def on_any_event(self, event: FileSystemEvent) -> None:
        if event.event_type in _CHANGES:
            path = Path(os.fsdecode(event.dest_path or event.src_path))
            is_entry = path.parent == self._folder
            self._changed(path.name if is_entry else "", is_entry and event.event_type == "moved")

    def close(self) -> None:
        self._observer.stop()
        self._observer.join()
