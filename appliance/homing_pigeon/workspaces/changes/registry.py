"""Hold the trackers of recently used workspaces open, so that the kernel goes on collecting their events."""

import logging
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from homing_pigeon.config.settings import Settings
from homing_pigeon.system import WINDOWS
from homing_pigeon.system.locks import lock_folder
from homing_pigeon.workspaces.catalog import record_folders
from homing_pigeon.workspaces.changes.database import FILE_NAME, TrackingDatabase
from homing_pigeon.workspaces.changes.history import History
from homing_pigeon.workspaces.changes.index import is_large_tree
from homing_pigeon.workspaces.changes.tracker import TrackedTree, Tracker
from homing_pigeon.workspaces.changes.versions import ChangesError
from homing_pigeon.workspaces.exposure import is_within
from homing_pigeon.workspaces.trees import remove_tree, tree_bytes
from homing_pigeon.workspaces.workdir import Workdir

log = logging.getLogger(__name__)

_DAY_SEC = 86_400
_MOST_OPEN = 32


@dataclass
class _Slot:
    guard: threading.Lock = field(default_factory=threading.Lock)
    tracker: Tracker | None = None
    users: int = 0
    folder_lock: int | None = None


class Trackers:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._slots: dict[Path, _Slot] = {}  # least recently used first

    def use(self, workdir: Workdir, settings: Settings) -> AbstractContextManager[Tracker]:
        """Give the workspace's tracker. Threads share it, and another process waits until they are all done."""
        return self._use(_tracked_tree(workdir, settings))

    def measure(self, folder: Path) -> int:
        """Return the bytes on disk of a job's $HOME. A large one gets an index beside it, so it is walked only once."""
        if is_large_tree(folder):
            tree = TrackedTree(folder, folder.with_name(f"{folder.name}-index"), keeps_copies=False)
            with suppress(ChangesError), self._use(tree) as tracker:
                if (size := tracker.size()) is not None:
                    return size
        return tree_bytes(folder)

    @contextmanager
    def _use(self, tree: TrackedTree) -> Iterator[Tracker]:
        with self._lock:
            slot = self._slots[tree.store] = self._slots.pop(tree.store, _Slot())
            slot.users += 1
            self._close_surplus()
        try:
            with slot.guard:
                tracker = _open(slot, tree)
            yield tracker
        finally:
            with self._lock:
                slot.users -= 1
                if not slot.users and slot.folder_lock is not None:
                    os.close(slot.folder_lock)
                    slot.folder_lock = None
                if WINDOWS and not slot.users and slot.tracker:  # an open file would keep its workspace from deletion
                    slot.tracker.close()
                    slot.tracker = None

    def sweep(self, settings: Settings, now: float) -> None:
        """Forget old jobs, and remove the records of long unused folders unless something there waits for review."""
        for store in record_folders(settings):
            with suppress(OSError, sqlite3.Error):  # it is in use, or has just been deleted
                lock = lock_folder(store, wait=False)
                try:
                    _sweep_store(store, settings, now)
                finally:
                    os.close(lock)
        with self._lock:
            self._close_surplus()

    def _close_surplus(self) -> None:
        for store, slot in list(self._slots.items()):
            is_gone = slot.tracker is None or not slot.tracker.is_usable()
            if not slot.users and (is_gone or len(self._slots) > _MOST_OPEN):
                del self._slots[store]
                if slot.tracker:
                    slot.tracker.close()


trackers = Trackers()  # one for the process, since inotify instances are few and the folder locks would clash


def _tracked_tree(workdir: Workdir, settings: Settings) -> TrackedTree:
    assert workdir.records
    root = workdir.path
    # Without the sandbox the state folder is not among the hidden paths, and its records must not track themselves.
    hidden = (path for path in (*workdir.hidden, settings.real_base_dir) if path != root and is_within(path, [root]))
    return TrackedTree(
        root,
        workdir.records,
        tuple(sorted({path.relative_to(root).as_posix() for path in hidden})),
        workdir.reviewed,
        settings.max_workspace_bytes,
        settings.output_retention_days * _DAY_SEC,
    )


def _open(slot: _Slot, tree: TrackedTree) -> Tracker:
    try:
        if slot.folder_lock is None:
            tree.store.mkdir(mode=0o700, parents=True, exist_ok=True)
            slot.folder_lock = lock_folder(tree.store)
        if slot.tracker and not slot.tracker.is_usable():
            slot.tracker.close()
            slot.tracker = None
        slot.tracker = slot.tracker or Tracker(tree)
    except (OSError, sqlite3.Error) as error:
        raise ChangesError(f"its records cannot be opened ({getattr(error, 'strerror', error)})") from error
    slot.tracker.tree = tree  # the settings may have changed
    return slot.tracker


def _sweep_store(store: Path, settings: Settings, now: float) -> None:
    with closing(TrackingDatabase(store / FILE_NAME)) as db:
        history, before = History(db), now - settings.output_retention_days * _DAY_SEC
        if history.has_jobs_from_before(before):
            history.prune(before)
        is_empty = not any(db.value(f"SELECT 1 FROM {table}") for table in ("jobs", "pending", "journal"))
        is_unused = db.fact("last job at", now) < now - settings.workspace_retention_days * _DAY_SEC
    if is_empty and is_unused:
        log.info("the records in %s have expired", store)
        # Renamed first, since half of a private copy would look as if a job had removed the rest.
        remove_tree(store.rename(settings.real_base_dir / "workspaces" / f".removed-{store.name}"))
