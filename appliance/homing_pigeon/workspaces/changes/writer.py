"""Carry out a list of changes in a tree: whole files only, through no link, and never over somebody else's change."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from homing_pigeon.system import fs
from homing_pigeon.system.disk import set_mode
from homing_pigeon.workspaces.changes.database import TrackingDatabase
from homing_pigeon.workspaces.changes.versions import (
    Change,
    Version,
    cannot_enter,
    dump,
    is_folder,
    load,
    look,
    look_in,
    open_folder,
    pieces,
    same,
    same_content,
)
from homing_pigeon.workspaces.trees import remove_tree

CHANGED_SINCE = "it has changed since"
_STAGED = ".pigeon-partial"

Source = Callable[[Change], BinaryIO]  # opens the content of a change's `after`


def is_in_the_way(root: Path, step: Change) -> bool:
    """Tell whether the path is in neither of the step's two states."""
    try:
        now = look(root, step.path, _hash_limit(step))
    except OSError:
        return True
    return not (same(now, step.before) or same(now, step.after))


class TreeWriter:
    """Writes changes to `root`. Each step can be repeated, so running a list again finishes one that was cut short.

    A `mirror` is a copy of another tree. Its files take their originals' times, and are not synced one by one.
    """

    def __init__(self, root: Path, source: Source, *, mirror: bool = False) -> None:
        self._root, self._source, self._mirror = root, source, mirror

    def write(self, steps: Sequence[Change]) -> dict[str, OSError]:
        """Return the error for each path that could not be changed. The other steps still happen."""
        ordered = sorted(steps, key=lambda step: step.path)
        failed: dict[str, OSError] = {}
        for act, chosen in (
            (self._remove, [step for step in reversed(ordered) if _must_go_first(step)]),
            (self._put, [step for step in ordered if step.after]),
            (self._set_folder_mode, [step for step in reversed(ordered) if is_folder(step.after)]),
        ):
            for step in chosen:
                parent, _, name = step.path.rpartition("/")
                try:
                    if step.path not in failed:
                        with open_folder(self._root, parent) as folder, _writable(folder):
                            act(folder, name, step)
                except OSError as error:
                    is_gone = act == self._remove and isinstance(error, FileNotFoundError | NotADirectoryError)
                    if not is_gone:
                        failed[step.path] = error
        for parent in () if self._mirror else {step.path.rpartition("/")[0] for step in steps}:
            with suppress(OSError), open_folder(self._root, parent) as folder:
                fs.fsync(folder)
        return failed

    def _remove(self, folder: int, name: str, step: Change) -> None:
        now = look_in(folder, name, _hash_limit(step))
        if now is None or same_content(now, step.after):
            return
        if not same_content(now, step.before):
            raise OSError(0, CHANGED_SINCE)
        if self._mirror and cannot_enter(step.path, now):
            remove_tree(Path(f"/proc/self/fd/{folder}", name))
            return
        (fs.rmdir if now.kind == "folder" else fs.unlink)(name, dir_fd=folder)

    def _put(self, folder: int, name: str, step: Change) -> None:
        assert step.after
        with suppress(FileNotFoundError):
            fs.unlink(_STAGED, dir_fd=folder)  # left by a crash
        now = look_in(folder, name, _hash_limit(step))
        if same_content(now, step.after) and not (self._mirror and step.after.kind == "file"):
            if now and now.kind == "file" and now.mode != step.after.mode:
                set_mode(folder, name, step.after.mode)
            return
        if not (now is None if _must_go_first(step) else same(now, step.before)):
            raise OSError(0, CHANGED_SINCE)
        if step.after.kind == "folder":
            fs.mkdir(name, 0o700, dir_fd=folder)
            self._give_to_owner(folder, name, name)
            return
        try:
            self._stage(folder, step, step.after)
            self._give_to_owner(folder, _STAGED, name if now else _STAGED)
            if not same(
                look_in(folder, name), now and now._replace(content=now.content if now.kind == "link" else None)
            ):
                raise OSError(0, CHANGED_SINCE)  # while the copy was being made
            fs.rename(_STAGED, name, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:
            with suppress(OSError):
                fs.unlink(_STAGED, dir_fd=folder)
            raise

    def _stage(self, folder: int, step: Change, wanted: Version) -> None:
        if wanted.kind == "link":
            fs.symlink(wanted.content or "", _STAGED, dir_fd=folder)
            return
        descriptor = fs.open(_STAGED, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
        with os.fdopen(descriptor, "wb") as staged, self._source(step) as content:
            digest = hashlib.sha256()
            for piece in pieces(content, wanted.size):
                staged.write(piece)
                if not self._mirror:
                    digest.update(piece)
            staged.flush()
            fs.fchmod(descriptor, wanted.mode)
            if self._mirror:
                fs.utime(descriptor, ns=(wanted.mtime_ns, wanted.mtime_ns))
            elif digest.hexdigest() == wanted.content:
                fs.fsync(descriptor)
            else:
                raise OSError(0, "its new content is no longer what was shown")

    def _give_to_owner(self, folder: int, made: str, replaced: str) -> None:
        """When the runner is root, give what it made to the owner of the file that it replaces, or of the folder."""
        if fs.geteuid() == 0 and not self._mirror:
            model = fs.stat("." if made == replaced else replaced, dir_fd=folder, follow_symlinks=False)
            with suppress(OSError):  # some filesystems have no owners
                os.chown(made, model.st_uid, model.st_gid, dir_fd=folder, follow_symlinks=False)

    def _set_folder_mode(self, folder: int, name: str, step: Change) -> None:
        assert step.after
        set_mode(folder, name, step.after.mode)


class Journal:
    """Changes that were decided and may not all be written yet. After a crash, `finish` writes the rest."""

    def __init__(self, db: TrackingDatabase, purpose: str, writer: TreeWriter) -> None:
        self._db, self._purpose, self._writer = db, purpose, writer

    def paths(self) -> set[str]:
        rows = self._db.execute("SELECT path FROM journal WHERE purpose = ?", self._purpose)
        return {os.fsdecode(path) for (path,) in rows}

    def write(self, steps: Sequence[Change]) -> dict[str, OSError]:
        with self._db.transaction(synced=True):
            for path, before, after in steps:
                values = (self._purpose, os.fsencode(path), dump(before), dump(after))
                self._db.execute("INSERT INTO journal VALUES (?, ?, ?, ?)", *values)
        return self.finish()

    def finish(self) -> dict[str, OSError]:
        rows = self._db.execute("SELECT path, before, after FROM journal WHERE purpose = ?", self._purpose)
        if not (steps := [Change(os.fsdecode(path), load(before), load(after)) for path, before, after in rows]):
            return {}
        failed = self._writer.write(steps)
        with self._db.transaction(synced=True):
            self._db.execute("DELETE FROM journal WHERE purpose = ?", self._purpose)
        return failed


def _must_go_first(step: Change) -> bool:
    """Tell whether the old entry has to be removed, because renaming cannot replace it."""
    return step.before is not None and (step.after is None or is_folder(step.before) != is_folder(step.after))


def _hash_limit(step: Change) -> int:
    hashed = [side.size for side in (step.before, step.after) if side and side.kind == "file" and side.content]
    return max(hashed, default=-1)


@contextmanager
def _writable(folder: int) -> Iterator[None]:
    """Lift the write protection of a folder of our own for a moment."""
    status = fs.fstat(folder)
    protected = status.st_uid == fs.geteuid() and not status.st_mode & 0o200
    if protected:
        fs.fchmod(folder, status.st_mode | 0o200)
    try:
        yield
    finally:
        if protected:
            fs.fchmod(folder, status.st_mode)
