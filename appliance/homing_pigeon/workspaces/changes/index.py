"""Keep a record of every entry in a tree, with copies of its files, and find what differs from that record."""

import hashlib
import logging
import os
import shutil
import stat
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import astuple, dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from homing_pigeon.system import LINUX, fs
from homing_pigeon.workspaces.changes import limits
from homing_pigeon.workspaces.changes.database import TrackingDatabase
from homing_pigeon.workspaces.changes.notifications import TreeNotifications
from homing_pigeon.workspaces.changes.versions import (
    CLOSED,
    Change,
    ChangesError,
    HiddenPaths,
    Version,
    describe,
    dump,
    is_folder,
    job_could_read,
    load,
    open_file,
    open_folder,
    pieces,
    same,
)
from homing_pigeon.workspaces.trees import walk

log = logging.getLogger(__name__)

SMALL_TREE = 300  # up to here, looking at every entry is as quick as asking the kernel
_CLOCK_TICK_NS = 20_000_000  # a file can change twice within this time and show one timestamp
_SMALL_FILE_BYTES = 256 * 1024
_FREE_DISK_BYTES = 256 * limits.MIB
_MOST_LINKED = 500
_RETRY_SEC = 600

# Why an entry is looked at again although no event names it.
_READ_AGAIN, _HARD_LINKED, _UNREADABLE = 1, 2, 3

Report = Callable[[Change, float], None]  # also gets the time of the change, or 0 for a removal


class TreeTooLarge(ChangesError):
    def __init__(self) -> None:
        super().__init__(f"the workspace has more than {limits.MAX_ENTRIES:,} files and folders")


class _Entry(NamedTuple):
    stamp: str
    bytes: int
    version: str
    recheck: int


@dataclass
class _Totals:
    entries: int = 0
    bytes: int = 0  # on disk
    copied: int = 0
    released: int = 0  # of copies that stopped being current, ever


class TreeIndex:
    """The record of the tree at `root`. Hidden paths are never entered or read."""

    def __init__(self, db: TrackingDatabase, name: str, root: Path, *, keeps_copies: bool) -> None:
        self._db, self._name, self.root, self._keeps_copies = db, name, root, keeps_copies
        self.hidden = HiddenPaths(db.fact(f"{name}.hidden", []))
        self.totals = _Totals(*db.fact(f"{name}.totals", []))
        self._notifications: TreeNotifications | None = None
        self._root_identity: tuple[int, int] | None = None
        self._watch_after = self._scan_after = 0.0

    def hide(self, hidden: HiddenPaths) -> None:
        """Set the hidden paths. What they cover leaves the record without counting as a change."""
        if hidden.paths == self.hidden.paths:
            return
        self.close()
        self._scan_after = 0
        with self._db.transaction():
            scan = _Scan(self._db, self._name, self.root, hidden, self._stored_totals(), lambda *_: None)
            scan.drop_hidden()
            self._db.set_fact(f"{self._name}.hidden", hidden.paths)
            self._db.set_fact(f"{self._name}.totals", astuple(scan.totals))
        self.hidden, self.totals = hidden, scan.totals

    def refresh(self, report: Report = lambda *_: None, *, final: bool = True, thorough: bool = False) -> None:
        """Bring the record up to date, and report each difference within the same transaction.

        While a job is still writing, pass `final=False`: files are then copied by the next final call.
        """
        if time.monotonic() < self._scan_after:
            raise TreeTooLarge
        self._scan(report, final, thorough)

    def is_complete(self) -> bool:
        """Tell whether every folder could be looked into."""
        sql = "SELECT 1 FROM entries WHERE tree = ? AND recheck > 0 AND recheck = ?"
        return self._db.value(sql, self._name, _UNREADABLE) is None

    def close(self) -> None:
        if self._notifications:
            self._notifications.close()
        self._notifications = None

    def _scan(self, report: Report, final: bool, thorough: bool) -> None:
        try:
            touched = self._touched()
            if touched == {} and not thorough and not self._needs_rechecks():  # as after most commands
                self.totals = self._stored_totals()
                return
            with self._db.transaction():
                scan = _Scan(self._db, self._name, self.root, self.hidden, self._stored_totals(), report)
                scan.notifications, scan.keeps_copies, scan.final = self._notifications, self._keeps_copies, final
                scan.run(None if thorough else touched)
                if scan.totals != self.totals:
                    self._db.set_fact(f"{self._name}.totals", astuple(scan.totals))
        except BaseException as error:
            self.close()  # the events that were taken are lost, so the next scan must be a whole one
            if isinstance(error, TreeTooLarge):
                self._scan_after = time.monotonic() + _RETRY_SEC
            raise
        self.totals = scan.totals
        if self._notifications and self._notifications.failure:
            self._do_without_notifications(self._notifications.failure)

    def _needs_rechecks(self) -> bool:
        return self._db.value("SELECT 1 FROM entries WHERE tree = ? AND recheck > 0", self._name) is not None

    def _stored_totals(self) -> _Totals:
        return _Totals(*self._db.fact(f"{self._name}.totals", []))

    def _touched(self) -> dict[str, bool] | None:
        """Return the paths to look at, or None for all."""
        status = self.root.lstat()
        known, self._root_identity = self._root_identity, (status.st_dev, status.st_ino)
        wanted = self._wants_notifications()
        if known != self._root_identity or not wanted:
            self.close()
        if self._notifications:
            return self._notifications.take()
        if wanted:
            try:
                self._notifications = TreeNotifications()
            except OSError as error:
                self._do_without_notifications(f"inotify cannot be used ({error.strerror})")
        return None

    def _wants_notifications(self) -> bool:
        is_large = LINUX and (self.totals.entries > SMALL_TREE or is_large_tree(self.root))
        return is_large and time.monotonic() >= self._watch_after

    def _do_without_notifications(self, why: str) -> None:
        log.warning("each job in %s looks at the whole tree, because %s", self.root, why)
        self.close()
        self._watch_after = time.monotonic() + _RETRY_SEC


class _Scan:
    """One pass that compares the disk with the record, inside one transaction."""

    def __init__(
        self, db: TrackingDatabase, tree: str, root: Path, hidden: HiddenPaths, totals: _Totals, report: Report
    ) -> None:
        self._db, self._tree, self._root, self._hidden, self._report = db, tree, root, hidden, report
        self.totals = totals
        self.notifications: TreeNotifications | None = None
        self.keeps_copies, self.final = False, True
        self._folders: list[str] = []  # still to be listed
        self._listed: set[str] = set()
        self._linked: set[int] = set()  # the inodes of changed files that have other names too
        self._disk_room = shutil.disk_usage(db.path.parent).free - _FREE_DISK_BYTES

    def run(self, touched: dict[str, bool] | None) -> None:
        if touched is None:
            self._folders.append("")
            self._list_folders()
            return
        rechecked = "tree = ? AND recheck > 0 AND recheck = ? LIMIT ?"
        again = self._paths(rechecked, self._tree, _READ_AGAIN, -1 if self.final else 0)
        again += self._paths(rechecked, self._tree, _HARD_LINKED, _MOST_LINKED)
        self._visit_paths(dict.fromkeys(again, False) | touched)
        # An event names only the path that a file was written through.
        others = [path for inode in self._linked for path in self._paths("inode = ? AND +tree = ?", inode, self._tree)]
        self._visit_paths(dict.fromkeys(others, False))

    def drop_hidden(self) -> None:
        for path in self._paths("tree = ?", self._tree):
            if path in self._hidden and (entry := self._entry(path)):
                self._store(path, entry, None)

    def _visit_paths(self, touched: dict[str, bool]) -> None:
        by_folder = defaultdict(list)
        for path in touched:
            by_folder[path.rpartition("/")[0]].append(path)
        for parent in sorted(by_folder):
            if parent in self._listed or not self._is_open_folder(parent):
                continue
            with ExitStack() as stack:
                if (folder := self._open(stack, parent)) is not None:
                    for path in by_folder[parent]:
                        self._visit(folder, path, self._entry(path), descend=touched[path])
            self._list_folders()

    def _list_folders(self) -> None:
        while self._folders:
            parent = self._folders.pop()
            with ExitStack() as stack:
                if (folder := self._open(stack, parent)) is None:
                    continue
                if self.notifications:
                    self.notifications.watch(folder, parent)
                self._listed.add(parent)
                known, prefix = self._entries_in(parent), f"{parent}/" if parent else ""
                for found in stack.enter_context(fs.scandir(folder)):
                    self._visit(folder, prefix + found.name, known.pop(found.name, None), descend=True)
                for name, entry in known.items():
                    self._remove(prefix + name, entry)

    def _open(self, stack: ExitStack, path: str) -> int | None:
        try:
            return stack.enter_context(open_folder(self._root, path))
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            if not path:
                raise
            return None  # it changed a moment ago, and the next scan will see that

    def _visit(self, folder: int, path: str, old: _Entry | None, *, descend: bool) -> None:
        if path in self._hidden:
            return
        name = path.rpartition("/")[2]
        try:
            status = fs.stat(name, dir_fd=folder, follow_symlinks=False)
            stamp = _stamp(status)
            if old and old.stamp == stamp and not (old.recheck == _READ_AGAIN and self.final):
                if descend and stat.S_ISDIR(status.st_mode) and old.recheck != _UNREADABLE:
                    self._folders.append(path)
                return
            version = describe(folder, name, status)
        except OSError:
            if old:
                self._remove(path, old)
            return
        before = load(old.version) if old else None
        version, recheck = self._examine(folder, path, status, version, before)
        if is_folder(before) and not is_folder(version):
            self._remove_below(path)
        self._store(path, old, _Entry(stamp, status.st_blocks * 512, dump(version) or "", recheck), status.st_ino)
        self.totals.copied += _copied_bytes(version)
        # A job can set a file's time back, so one that was not read counts as changed whenever its stamp has.
        unread = version.kind == "file" and version.content is None and old is not None and old.stamp != stamp
        if unread or not same(before, version) or (old and old.recheck == _READ_AGAIN):
            self._report(Change(path, before, version), status.st_ctime)
        if version.kind == "folder" and recheck != _UNREADABLE:
            was_open = old and before and is_folder(before) and old.recheck != _UNREADABLE
            if descend or not was_open:
                self._folders.append(path)

    def _examine(
        self, folder: int, path: str, status: os.stat_result, version: Version, before: Version | None
    ) -> tuple[Version, int]:
        """Return the version with its content filled in, and the reason to look at it again, if there is one."""
        name = path.rpartition("/")[2]
        if version.kind == "folder":
            readable = job_could_read(status) and fs.access(name, os.R_OK | os.X_OK, dir_fd=folder)
            if readable and path.count("/") < limits.MAX_DEPTH:
                return version, 0
            return version._replace(content=CLOSED), _UNREADABLE
        if version.kind != "file":
            return version, 0
        if status.st_nlink > 1:
            self._linked.add(status.st_ino)
        if limits.ignored_folder(path):
            return version, 0
        settled = _HARD_LINKED if status.st_nlink > 1 else 0
        if not self.keeps_copies or not self._has_room(version.size, _copied_bytes(before)):
            return version, settled
        if not self.final:
            return version, _READ_AGAIN
        recent = abs(time.time_ns() - status.st_ctime_ns) < _CLOCK_TICK_NS
        with suppress(OSError), open_file(folder, name) as file:
            content = b"".join(pieces(file, version.size))
            version = version._replace(size=len(content), content=hashlib.sha256(content).hexdigest())
            self._db.execute("INSERT OR IGNORE INTO copies VALUES (?, ?)", version.content, content)
            self._disk_room -= 2 * len(content)  # it is written to the log first
        return version, _READ_AGAIN if recent and version.content else settled

    def _has_room(self, size: int, replaced: int) -> bool:
        # Large files get only half of the room, so that data cannot crowd out source code.
        room = limits.MAX_TREE_COPY_BYTES // (1 if size <= _SMALL_FILE_BYTES else 2) - self.totals.copied
        return size <= min(limits.MAX_COPY_BYTES, max(room, 0) + replaced, self._disk_room)

    def _remove(self, path: str, entry: _Entry) -> None:
        before = load(entry.version)
        if is_folder(before):
            self._remove_below(path)
        self._store(path, entry, None)
        self._report(Change(path, before, None), 0)

    def _remove_below(self, top: str) -> None:
        folders = [top]
        while folders:
            parent = folders.pop()
            if self.notifications:
                self.notifications.forget(parent)
            for name, entry in self._entries_in(parent).items():
                path, before = f"{parent}/{name}", load(entry.version)
                self._store(path, entry, None)
                self._report(Change(path, before, None), 0)
                if is_folder(before):
                    folders.append(path)

    def _store(self, path: str, old: _Entry | None, new: _Entry | None, inode: int = 0) -> None:
        totals = self.totals
        if old:
            copied = _copied_bytes(load(old.version))
            totals.entries, totals.bytes = totals.entries - 1, totals.bytes - old.bytes
            totals.copied, totals.released = totals.copied - copied, totals.released + copied
        if new is None:
            self._db.execute("DELETE FROM entries WHERE tree = ? AND folder = ? AND name = ?", *self._key(path))
            return
        totals.entries, totals.bytes = totals.entries + 1, totals.bytes + new.bytes
        if totals.entries > limits.MAX_ENTRIES:
            raise TreeTooLarge
        values = (*self._key(path), new.stamp, inode % 2**63, new.bytes, new.version, new.recheck)
        self._db.execute("REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *values)

    def _is_open_folder(self, path: str) -> bool:
        if not path:
            return True
        entry = self._entry(path)
        return entry is not None and entry.recheck != _UNREADABLE and is_folder(load(entry.version))

    def _key(self, path: str) -> tuple[str, bytes, bytes]:
        folder, _, name = os.fsencode(path).rpartition(b"/")
        return self._tree, folder, name

    def _entry(self, path: str) -> _Entry | None:
        sql = "SELECT stamp, bytes, version, recheck FROM entries WHERE tree = ? AND folder = ? AND name = ?"
        row = self._db.execute(sql, *self._key(path)).fetchone()
        return _Entry(*row) if row else None

    def _entries_in(self, folder: str) -> dict[str, _Entry]:
        sql = "SELECT name, stamp, bytes, version, recheck FROM entries WHERE tree = ? AND folder = ?"
        return {os.fsdecode(row[0]): _Entry(*row[1:]) for row in self._db.execute(sql, self._tree, os.fsencode(folder))}

    def _paths(self, condition: str, *values: object) -> list[str]:
        index = "INDEXED BY entries_to_recheck" if "recheck" in condition else ""
        rows = self._db.execute(f"SELECT folder, name FROM entries {index} WHERE {condition}", *values)
        return [os.fsdecode(folder + b"/" + name if folder else name) for folder, name in rows]


def is_large_tree(root: Path) -> bool:
    return sum(1 for _ in islice(walk(root), SMALL_TREE + 1)) > SMALL_TREE


def _stamp(status: os.stat_result) -> str:
    """Return text that differs whenever the entry may have changed. A folder's times only echo its entries."""
    if stat.S_ISDIR(status.st_mode):
        return f"{status.st_ino} {status.st_mode} {status.st_uid} {status.st_gid} {status.st_blocks}"
    return f"{status.st_ino} {status.st_mode} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _copied_bytes(version: Version | None) -> int:
    return version.size if version and version.kind == "file" and version.content else 0
