"""The private copy that jobs work in while a folder is under review.

A path is `pending` from when it changes in the copy until it is applied or discarded. Its `base` is the version that
the copy and the real folder last had in common, and it is `touched` until it has been compared with that base again.
A path is `incoming` while the real folder's version has yet to be copied.
"""

import ctypes
import errno
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from homing_pigeon.workspaces.changes import limits
from homing_pigeon.workspaces.changes.database import TrackingDatabase
from homing_pigeon.workspaces.changes.history import missing_folders, occupied_folders
from homing_pigeon.workspaces.changes.index import TreeIndex
from homing_pigeon.workspaces.changes.versions import (
    Change,
    ChangesError,
    HiddenPaths,
    Version,
    cannot_enter,
    dump,
    is_folder,
    is_unread,
    load,
    look,
    name_some,
    open_folder,
    open_path,
    same,
)
from homing_pigeon.workspaces.changes.writer import Journal, TreeWriter
from homing_pigeon.workspaces.trees import remove_tree

OWNER_CHANGED = "it has changed in the real folder since the job saw it"
_BATCH = 2000
_FLUSHED_SINGLY = 100


@dataclass(frozen=True)
class Proposal:
    """All that waits for review, as changes from the real folder as it is now."""

    changes: Sequence[Change]
    conflicts: dict[str, str]  # path: why it cannot be applied

    @property
    def digest(self) -> str:
        """A value that differs if any path, mode or content does. It binds the owner's decision to what was shown."""
        digest = hashlib.sha256()
        for path, *sides in self.changes:
            states = [side and (side.kind, side.mode, side.content or side.mtime_ns) for side in sides]
            digest.update(json.dumps([path, states]).encode())
        return digest.hexdigest()[:32]


class ReviewLayer:
    def __init__(self, db: TrackingDatabase, real: Path, copy: Path) -> None:
        self._db, self.real, self._copy = db, real, copy
        self._real_index = TreeIndex(db, "real", real, keeps_copies=False)
        self._mirror = TreeWriter(copy, lambda step: open_path(real, step.path), mirror=True)
        self.journal = Journal(db, "apply", TreeWriter(real, lambda step: open_path(copy, step.path)))

    def hide(self, hidden: HiddenPaths) -> None:
        """Set the hidden paths. The copy loses what is hidden now, and the stand-ins for what was."""
        for path in set(hidden.paths) ^ set(self._real_index.hidden.paths):
            with suppress(OSError), open_folder(self._copy, path.rpartition("/")[0]):  # so no link is on the way
                if is_folder(look(self._copy, path)):
                    remove_tree(self._copy / path)
                else:
                    (self._copy / path).unlink()
            for table in ("pending", "incoming"):
                self._db.execute(f"DELETE FROM {table} WHERE {_AT_OR_BELOW}", *_bounds(path))
        self._real_index.hide(hidden)

    def note(self, change: Change) -> None:
        """Record a change in the copy, unless it is one that came from the real folder."""
        path = os.fsencode(change.path)
        if self._db.value("SELECT 1 FROM incoming WHERE path = ?", path):
            return
        if not (same(change.before, change.after) and change.after and change.after.content):
            self._db.execute("INSERT OR IGNORE INTO pending VALUES (?, ?)", path, dump(change.before))
            self._db.execute("INSERT OR IGNORE INTO touched VALUES (?)", path)

    def has_pending(self) -> bool:
        return self._db.value("SELECT 1 FROM pending") is not None

    def bring_in(self, most_bytes: int) -> bool:
        """Copy what the owner changed, apart from pending paths. If True, refresh the copy's index and call `done`."""
        self._real_index.refresh(lambda change, _at: self._arrive(change.path))
        self._release_unchanged()
        if self._db.value("SELECT 1 FROM incoming") is None:
            self._make_stand_ins()
            return False
        paths = self._paths("incoming")
        self._require_room(paths, most_bytes)
        failed: dict[str, OSError] = {}
        for batch in self._batches(paths):
            failed |= self._mirror.write(batch)
        self._hold_back(failed)
        self._make_stand_ins()
        self._flush(paths)
        return True

    def done(self) -> None:
        self._db.execute("DELETE FROM incoming")

    def proposal(self, most_bytes: int) -> Proposal:
        changes, conflicts, room = [], {}, most_bytes
        unchanged = []
        for encoded, stored in self._db.execute("SELECT path, base FROM pending"):
            path, base = os.fsdecode(encoded), load(stored)
            try:
                change = Change(path, look(self.real, path, most_bytes), new := look(self._copy, path, room))
            except OSError as error:
                changes.append(Change(path, base, base))
                conflicts[path] = f"it cannot be read ({error.strerror})"
                continue
            room -= new.size if new and new.content else 0
            is_cache = limits.ignored_folder(path, limits.CACHE_FOLDERS) is not None
            if same(change.before, new) and not is_unread(new):
                unchanged.append(path)
            elif not (new and (is_cache or new.kind == "special")):
                changes.append(change)
                if not is_cache and (why := _conflict(change, base)):
                    conflicts[path] = why
        self._release(unchanged)
        changes = _without_git_refreshes(changes, conflicts)
        conflicts |= dict.fromkeys(occupied_folders(self.real, changes), "the real folder has other files in it")
        conflicts |= dict.fromkeys(missing_folders(self.real, changes), OWNER_CHANGED)
        return Proposal(changes, conflicts)

    def discard(self, paths: Sequence[str] = ()) -> None:
        """Stop holding these paths and all below them, or every path. The next `bring_in` resets them."""
        chosen = [] if paths else self._paths("pending")
        for path in paths:
            if not (below := self._paths(f"pending WHERE {_AT_OR_BELOW}", *_bounds(path))):
                raise ChangesError(f"No change to {name_some([path])} waits for review. Nothing was discarded.")
            # What comes back needs the folders above it, which a job may have removed.
            above = [str(folder) for folder in Path(path).parents[:-1]]
            chosen += below + [folder for folder in above if not is_folder(look(self._copy, folder))]
        self._release(chosen)

    def close(self) -> None:
        self._real_index.close()

    def _arrive(self, path: str) -> None:
        encoded = os.fsencode(path)
        is_pending = self._db.value("SELECT 1 FROM pending WHERE path = ?", encoded)
        self._db.execute(f"INSERT OR IGNORE INTO {'touched' if is_pending else 'incoming'} VALUES (?)", encoded)

    def _release(self, paths: Iterable[str]) -> None:
        with self._db.transaction():
            for encoded in map(os.fsencode, paths):
                self._db.execute("DELETE FROM pending WHERE path = ?", encoded)
                self._db.execute("INSERT OR IGNORE INTO incoming VALUES (?)", encoded)

    def _release_unchanged(self) -> None:
        """Let paths follow the real folder again once they are back at their base, as after an undo."""
        rows = self._db.execute("SELECT path, base FROM touched CROSS JOIN pending USING (path)").fetchall()
        unchanged = []
        for encoded, stored in rows:
            path, base = os.fsdecode(encoded), load(stored)
            with suppress(OSError):
                now = look(self._copy, path, base.size if base and base.content else -1)
                if same(now, base) and not is_unread(now):
                    unchanged.append(path)
        if rows:
            self._release(unchanged)
            self._db.execute("DELETE FROM touched")

    def _step_in(self, path: str) -> Change | None:
        try:
            before, after = look(self._copy, path), look(self.real, path)
        except PermissionError:
            return None
        return Change(path, before, None if after and after.kind == "special" else after)

    def _batches(self, paths: Sequence[str]) -> Iterable[list[Change]]:
        """Divide the work so that memory stays flat: first all that goes, innermost first, and then the rest."""
        for start in reversed(range(0, len(paths), _BATCH)) if len(paths) > _BATCH else ():
            there = [path for path in paths[start : start + _BATCH] if os.path.lexists(f"{self._copy}/{path}")]
            steps = filter(None, map(self._step_in, there))
            yield [
                step._replace(after=None) for step in steps if not (is_folder(step.before) and is_folder(step.after))
            ]
        for start in range(0, len(paths), _BATCH):
            yield list(filter(None, map(self._step_in, paths[start : start + _BATCH])))

    def _require_room(self, paths: Sequence[str], most_bytes: int) -> None:
        size = self._real_index.totals.bytes
        advice = "the owner can list its large folders under `hidden`, or turn `review` off"
        if size > most_bytes:
            raise ChangesError(f"the folder is too large to copy for review: raise max_workspace_bytes, or {advice}")
        if len(paths) >= self._real_index.totals.entries and shutil.disk_usage(self._copy).free < size * 1.1:
            raise ChangesError(f"the box's disk has no room to copy the folder for review; {advice}")

    def _hold_back(self, failed: dict[str, OSError]) -> None:
        """Keep as pending each path where the owner's change met a job's, such as a new file in a removed folder."""
        for path, error in failed.items():
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EROFS):
                raise error
            if not isinstance(error, PermissionError):  # what a job could not read is simply not copied
                now = look(self._copy, path)
                base = None if is_folder(now) and look(self.real, path) is None else now
                self._db.execute("INSERT OR IGNORE INTO pending VALUES (?, ?)", os.fsencode(path), dump(base))

    def _flush(self, paths: Sequence[str]) -> None:
        """Write the copied files to disk. After a power cut, an empty file in the copy would look like a job's work."""
        if len(paths) > _FLUSHED_SINGLY:
            with open_folder(self._copy, "") as folder:
                ctypes.CDLL(None).syncfs(folder)
            return
        for path in paths:
            with suppress(OSError), open_path(self._copy, path) as file:
                os.fsync(file.fileno())

    def _make_stand_ins(self) -> None:
        """Put an empty file or folder at each hidden path, for the sandbox to cover as it would the real one."""
        for path in self._real_index.hidden.paths:
            parent, _, name = path.rpartition("/")
            with suppress(OSError), open_folder(self._copy, parent) as folder:
                if is_folder(real := look(self.real, path)):
                    os.mkdir(name, dir_fd=folder)
                elif real:
                    os.close(os.open(name, os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder))

    def _paths(self, table: str, *values: object) -> list[str]:
        return [os.fsdecode(path) for (path,) in self._db.execute(f"SELECT path FROM {table} ORDER BY path", *values)]


_AT_OR_BELOW = "path = ? OR (path > ? AND path < ?)"


def _bounds(path: str) -> tuple[bytes, bytes, bytes]:
    encoded = os.fsencode(path)
    return encoded, encoded + b"/", encoded + b"0"  # "0" is the character after "/"


def _conflict(change: Change, base: Version | None) -> str | None:
    if not same(change.before, base):
        return OWNER_CHANGED
    if is_unread(change.after):
        return "it is unreadable, or the changes are over max_workspace_bytes in all"
    if cannot_enter(change.path, change.after):
        return "it is a folder that is unreadable or nested too deep"
    return None


def _without_git_refreshes(changes: list[Change], conflicts: dict[str, str]) -> list[Change]:
    """Leave out git's index if nothing else in its repository changed, or if the owner's has changed too.

    Even `git status` rewrites that file, so it would otherwise stand in the way of nearly every review.
    """
    indexes = {change.path for change in changes if f"/{change.path}".endswith("/.git/index") and change.after}
    busy = {limits.ignored_folder(change.path) for change in changes if change.path not in indexes}
    dropped = {path for path in indexes if conflicts.pop(path, None) or path.removesuffix("/index") not in busy}
    return [change for change in changes if change.path not in dropped]
