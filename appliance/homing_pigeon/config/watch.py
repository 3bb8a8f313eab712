"""Reload the settings as soon as the config file is saved, even if no job or command comes to read them."""

import threading
from contextlib import closing

from homing_pigeon.config.live import LiveConfig

_SETTLE_MS = 100  # an editor saves in several steps


def watch_config(config: LiveConfig, stopping: threading.Event) -> None:
    """Blocks for as long as the runner lives."""
    if config.last_read.portable:
        _watch_folder(config, stopping)
        return
    from inotify_simple import INotify, flags

    saved = flags.CLOSE_WRITE | flags.ATTRIB | flags.MOVE_SELF | flags.DELETE_SELF
    path = config.loaded.path
    with INotify() as events:
        while not stopping.is_set():
            try:
                events.add_watch(path, saved)  # each time, since a save may replace the file
            except FileNotFoundError:
                try:
                    events.add_watch(path.parent, flags.CREATE | flags.MOVED_TO | flags.ONESHOT)
                except FileNotFoundError:
                    return
            config.current()
            events.read(read_delay=_SETTLE_MS)


def _watch_folder(config: LiveConfig, stopping: threading.Event) -> None:
    from homing_pigeon.system.folder_events import FolderEvents

    path, saved = config.loaded.path.resolve(), threading.Event()
    if not path.parent.is_dir():
        return
    with closing(FolderEvents(path.parent, lambda name, _renamed: saved.set() if name == path.name else None)):
        while not stopping.is_set():
            config.current()
            saved.wait()
            stopping.wait(_SETTLE_MS / 1000)
            saved.clear()
