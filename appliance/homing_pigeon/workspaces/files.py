"""Look at and change a workspace from outside the sandbox, seeing no more than a job in it would see.

Only `resolve` follows links, by reading them, and never out of the workspace. Every other call opens its path one
part at a time and follows none, so a job that swaps a folder for a link meanwhile causes an error and nothing worse.
"""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from operator import attrgetter
from typing import BinaryIO, Literal, NamedTuple

from homing_pigeon.protocol.fields import MAX_PATH_BYTES
from homing_pigeon.system import fs
from homing_pigeon.system.names import folded, path_fault
from homing_pigeon.workspaces.errors import FileError as FileError
from homing_pigeon.workspaces.nofollow import open_folder, replace_file, replace_link
from homing_pigeon.workspaces.workdir import Workdir

EntryType = Literal["file", "folder", "link", "other"]

_TYPES: dict[int, EntryType] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
_MOUNT_POINT = "/work"  # where a sandboxed job finds its workspace, and so where its absolute links start
_MOST_LINKS = 40
_CAUSES = {
    errno.ENOENT: "there is no such file or folder",
    errno.ENOTDIR: "a part of its path is not a folder",
    errno.ELOOP: "it is a link",
    errno.EISDIR: "it is a folder",
    errno.ENOTEMPTY: "it is a folder that is not empty",
    errno.EACCES: "its permissions, or its folder's, do not allow that",
}


class MissingFile(FileError):
    """Nothing has that name."""


class FileEntry(NamedTuple):
    path: str  # relative to the workspace, which itself is ""
    type: EntryType
    status: os.stat_result
    target: str | None = None  # of a link

    @property
    def size(self) -> int:
        return self.status.st_size

    @property
    def mode(self) -> int:
        """The nine permission bits."""
        return self.status.st_mode & 0o777

    @property
    def mtime_ns(self) -> int:
        return self.status.st_mtime_ns

    @property
    def disk_bytes(self) -> int:
        """Less than its size if it is sparse."""
        return self.status.st_blocks * 512


# A search makes one for each file, and the class's own constructor is a slower call into Python.
_file_entry = partial(tuple.__new__, FileEntry)

# Gives a file's whole content, or None if it cannot be read or is no longer as it was listed. `open` can then say why.
ReadListed = Callable[[FileEntry], bytes | None]

version_of = attrgetter("st_dev", "st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")


class WorkspaceFiles:
    """The files of one workspace or offered folder. Paths are relative, with `/`. Every failure is a FileError."""

    def __init__(self, workdir: Workdir) -> None:
        self.workdir = workdir
        root = workdir.path
        inside = (path.relative_to(root) for path in workdir.hidden if path.is_relative_to(root))
        self._hidden = tuple(folded("".join(f"/{part}" for part in path.parts) + "/") for path in inside)
        self._read_only = tuple(folded(f"/{path.relative_to(root)}/") for path in workdir.read_only)
        self._pinned = {folded(str(path.relative_to(root))) for path in workdir.pinned}

    def is_hidden(self, path: str) -> bool:
        return bool(self._hidden) and folded(f"/{path}/").startswith(self._hidden)

    def resolve(self, path: str) -> str:
        """The path that a job would reach by this one, with no link left in it. It need not exist."""
        pending, reached, followed = _parts(path)[::-1], list[str](), 0
        while pending:
            part = pending.pop()
            if part == "..":
                if not reached:
                    raise FileError(path, "a link on its path leads out of the workspace")
                reached.pop()
                continue
            try:
                entry = self.stat("/".join([*reached, part]))
            except FileError as error:
                raise FileError(path, error.cause) from None
            if entry is None or entry.target is None:
                reached.append(part)
                continue
            if (followed := followed + 1) > _MOST_LINKS:
                raise FileError(path, "the links on its path go round in a circle")
            target = entry.target
            if target.startswith("/"):
                target, reached = self._below_root(target, path), []
            pending += [step for step in reversed(target.split("/")) if step not in ("", ".")]
        return "/".join(reached)

    def stat(self, path: str) -> FileEntry | None:
        """What has that name, or None. A link is described, not followed."""
        try:
            with self._parent(path) as (folder, leaf):
                return _entry(folder, leaf, path, fs.stat(leaf, dir_fd=folder, follow_symlinks=False))
        except MissingFile:
            return None

    def children(self, path: str = "") -> list[FileEntry]:
        """What a folder holds, by name, less what is hidden."""
        with self._checked(path), self._folder(_parts(path)) as folder:
            _require_access(fs.fstat(folder), os.R_OK)
            above = f"{path}/" if path else ""
            place, names = folded(f"/{above}"), sorted(fs.listdir(folder))
            if any(hidden.startswith(place) or place.startswith(hidden) for hidden in self._hidden):
                names = [name for name in names if not self.is_hidden(above + name)]
            entries = []
            for name in names:
                try:
                    status = fs.stat(name, dir_fd=folder, follow_symlinks=False)
                    if stat.S_ISREG(status.st_mode):
                        entries.append(_file_entry((above + name, "file", status, None)))
                    else:
                        entries.append(_entry(folder, name, above + name, status))
                except OSError:
                    continue  # removed since the listing
        return entries

    def open(self, path: str) -> BinaryIO:
        """A regular file, opened for reading. The caller closes it."""
        with self._parent(path) as (folder, leaf):
            # Looked at first, since merely opening a device can act on it; and again, since it may be swapped.
            _require_file(path, fs.stat(leaf, dir_fd=folder, follow_symlinks=False))
            return os.fdopen(_open_file(folder, leaf, path)[0], "rb")

    @contextmanager
    def reader(self) -> Iterator[ReadListed]:
        """Give a quick way to read many small files that `children` has just listed. It keeps their folder open."""
        with ExitStack() as held:
            opened: dict[str, int] = {}

            def read_listed(entry: FileEntry) -> bytes | None:
                above, _, leaf = entry.path.rpartition("/")
                try:
                    if above not in opened:
                        opened.clear()
                        held.close()
                        opened[above] = held.enter_context(self._folder(_parts(above)))
                    descriptor, status = _open_file(opened[above], leaf, entry.path)
                    try:
                        if version_of(status) != version_of(entry.status):
                            return None
                        content = os.read(descriptor, status.st_size + 1)
                    finally:
                        os.close(descriptor)
                except (OSError, FileError):
                    return None
                return content if len(content) == status.st_size else None

            yield read_listed

    def write(self, path: str, content: BinaryIO, mode: int | None = None, mtime_ns: int | None = None) -> None:
        """Replace the file or link of that name in one step, making folders as needed. By default the mode stays."""
        with self._changing(path) as (folder, leaf):
            replace_file(folder, leaf, content, mode, mtime_ns)

    def link(self, path: str, target: str) -> None:
        """Replace the file or link of that name with a symbolic link, making folders as needed."""
        self._require_unpinned(path)
        with self._changing(path) as (folder, leaf):
            replace_link(folder, leaf, target)

    def make_folder(self, path: str, mode: int | None = None) -> None:
        """Make a folder and those above it. It may exist already."""
        with self._changing(path), self._folder(_parts(path), create=True) as folder:
            if mode is not None and stat.S_IMODE(fs.fstat(folder).st_mode) & 0o777 != mode:
                fs.fchmod(folder, mode & 0o777)

    def check_writable(self, path: str) -> None:
        """Raise unless the owner lets jobs change that path."""
        with self._checked(path):
            if not self.workdir.writable:
                raise FileError(path, "the folder is offered read-only; the owner can set `writable` on it")
            if not path:
                raise FileError(path, "it is the workspace itself")
            if folded(f"/{path}/").startswith(self._read_only):
                raise FileError(path, "the runner loads its own code from there, so it is read-only")

    def _require_unpinned(self, path: str) -> None:
        if folded(path) in self._pinned:
            raise FileError(path, "a hidden path or another of the owner's settings leads through it, so it must stay")

    def _below_root(self, target: str, path: str) -> str:
        for root in (str(self.workdir.own_path or self.workdir.path), _MOUNT_POINT):
            if f"{target}/".startswith(f"{root}/"):
                return target[len(root) :]
        raise FileError(path, "a link on its path leads out of the workspace")

    @contextmanager
    def _checked(self, path: str) -> Iterator[None]:
        """Refuse a hidden path, and turn the system's errors into FileError."""
        if self.is_hidden(path):
            raise FileError(path, "the owner has hidden it")
        try:
            yield
        except OSError as error:
            raise _file_error(path, error) from None

    @contextmanager
    def _folder(self, parts: list[str], *, create: bool = False) -> Iterator[int]:
        with open_folder(self.workdir.path, parts, create=create, check=_require_search) as folder:
            yield folder

    @contextmanager
    def _parent(self, path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
        *parts, leaf = _parts(path) or ["."]
        with self._checked(path), self._folder(parts, create=create) as folder:
            yield folder, leaf

    @contextmanager
    def _changing(self, path: str) -> Iterator[tuple[int, str]]:
        self.check_writable(path)
        self._require_changeable_folder(path)
        with self._parent(path, create=True) as place:
            yield place

    def _require_changeable_folder(self, path: str) -> None:
        """The nearest folder above `path` that exists is the one that a change will write to."""
        parts = _parts(path)[:-1]
        with self._checked(path):
            for depth in range(len(parts), -1, -1):
                with suppress(FileNotFoundError), self._folder(parts[:depth]) as folder:
                    _require_access(fs.fstat(folder), os.W_OK)
                    return


def _parts(path: str) -> list[str]:
    parts = path.split("/") if path else []
    if "\0" in path or len(path) > MAX_PATH_BYTES or any(part in ("", ".", "..") for part in parts):
        raise FileError(path[:200], "it is not a plain relative path")
    if fault := path_fault(path):
        raise FileError(path[:200], fault)
    return parts


def _entry(folder: int, name: str, path: str, status: os.stat_result) -> FileEntry:
    kind = _TYPES.get(stat.S_IFMT(status.st_mode), "other")
    return FileEntry(path, kind, status, fs.readlink(name, dir_fd=folder) if kind == "link" else None)


def _open_file(folder: int, leaf: str, path: str) -> tuple[int, os.stat_result]:
    descriptor = fs.open(leaf, os.O_RDONLY | fs.O_NOFOLLOW | fs.O_NONBLOCK, dir_fd=folder)
    try:
        _require_file(path, status := fs.fstat(descriptor))
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor, status


def _file_error(path: str, error: OSError) -> FileError:
    kind = MissingFile if error.errno == errno.ENOENT else FileError
    return kind(path, _CAUSES.get(error.errno or 0, (error.strerror or "it failed").lower()))


def _require_file(path: str, status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise FileError(path, _CAUSES[errno.EISDIR] if stat.S_ISDIR(status.st_mode) else "it is not a regular file")
    _require_access(status, os.R_OK)


def _require_search(folder: int) -> None:
    _require_access(fs.fstat(folder), os.X_OK)


def _require_access(status: os.stat_result, wanted: int) -> None:
    """Hold a runner that is root to other users' permission bits, as its jobs are: they have no capabilities."""
    if status.st_uid != 0 and fs.geteuid() == 0:
        bits = status.st_mode >> 3 if status.st_gid == os.getegid() else status.st_mode
        if not bits & wanted:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
