"""Reload the settings as soon as the config file is saved, even if no job or command comes to read them."""

import sys
import threading

from homing_pigeon.config.live import LiveConfig

_SETTLE_MS = 100  # an editor saves in several steps


def watch_config(config: LiveConfig, stopping: threading.Event) -> None:
    """Blocks for as long as the runner lives. It needs inotify: elsewhere an edit is noticed at the next reading."""
    if sys.platform != "linux":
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
