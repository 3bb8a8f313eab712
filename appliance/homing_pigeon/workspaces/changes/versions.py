"""Describe what is at a path, and read it without following a link at any step."""

import hashlib
import json
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from homing_pigeon.system import fs
from homing_pigeon.system.names import folded
from homing_pigeon.text import one_line
from homing_pigeon.workspaces import nofollow
from homing_pigeon.workspaces.changes import limits
from homing_pigeon.workspaces.errors import ChangesError as ChangesError

CLOSED = "closed"  # the content of a folder that could not be looked into


class Version(NamedTuple):
    """One state of one path. `content` is a file's SHA-256 if it was read, or a link's target."""

    kind: Literal["file", "link", "folder", "special"]
    mode: int = 0
    size: int = 0
    mtime_ns: int = 0
    content: str | None = None


class Change(NamedTuple):
    """A path's state before and after. None means that nothing was there."""

    path: str
    before: Version | None
    after: Version | None

    @property
    def status(self) -> Literal["added", "changed", "removed"]:
        if self.before is None:
            return "added"
        return "removed" if self.after is None else "changed"

    def reversed(self) -> "Change":
        return Change(self.path, self.after, self.before)


class HiddenPaths:
    """Paths that jobs may not see, with all that is below them. Letter case is ignored, as some disks ignore it."""

    def __init__(self, paths: Iterable[str] = ()) -> None:
        self.paths = sorted(set(paths))
        self._prefixes = tuple(_folded(path) for path in self.paths)

    def __contains__(self, path: str) -> bool:
        return bool(self._prefixes) and _folded(path).startswith(self._prefixes)


def _folded(path: str) -> str:
    return folded(path) + "/"


def same(first: Version | None, second: Version | None) -> bool:
    return same_content(first, second) and (first is None or second is None or first.mode == second.mode)


def same_content(first: Version | None, second: Version | None) -> bool:
    """Compare two versions apart from their modes. A file that was not read is known by its size and time."""
    if first is None or second is None or first.kind != second.kind:
        return first is second
    if first.kind in ("folder", "special"):
        return True
    if first.content is not None and second.content is not None:
        return first.content == second.content
    return (first.size, first.mtime_ns) == (second.size, second.mtime_ns)


def is_unread(version: Version | None) -> bool:
    """Tell whether this is a file that is known only by its size and time, both of which a job can forge."""
    return version is not None and version.kind == "file" and version.content is None


def cannot_enter(path: str, version: Version | None) -> bool:
    """Tell whether this is a folder of ours that is locked or nested too deep, so that no index lists its content."""
    if version is None or version.kind != "folder":
        return False
    return path.count("/") >= limits.MAX_DEPTH or (version.mode & 0o500 != 0o500 and fs.geteuid() != 0)


def is_folder(version: Version | None) -> bool:
    return version is not None and version.kind == "folder"


def dump(version: Version | None) -> str | None:
    return None if version is None else json.dumps(version)


def load(text: str | None) -> Version | None:
    return None if text is None else Version(*json.loads(text))


def shown_name(path: str) -> str:
    """Return a name as one line of valid text, with escapes for other bytes and for control characters."""
    text = os.fsencode(path).decode(errors="backslashreplace")
    return one_line(text, len(text))


def name_some(paths: Iterable[str], most: int = 10) -> str:
    names = list(paths)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(shown_name, names[:most])) + more


def job_could_read(status: os.stat_result) -> bool:
    """Tell whether a job may read this. A runner that is root can read more than its jobs, and must not pass it on."""
    if status.st_uid == fs.geteuid():
        return True
    needed = 0o5 if stat.S_ISDIR(status.st_mode) else 0o4
    in_group = status.st_gid == os.getegid() or status.st_gid in os.getgroups()
    return (status.st_mode >> 3 if in_group else status.st_mode) & needed == needed


def open_folder(root: Path, path: str) -> AbstractContextManager[int]:
    return nofollow.open_folder(root, path.split("/") if path else ())


def open_file(folder: int, name: str) -> BinaryIO:
    """Open a regular file that a job could read, or raise OSError."""
    descriptor = fs.open(name, os.O_RDONLY | fs.O_NOFOLLOW | fs.O_NONBLOCK, dir_fd=folder)
    status = fs.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode) or not job_could_read(status):
        os.close(descriptor)
        raise PermissionError(0, "not a readable regular file")
    return os.fdopen(descriptor, "rb", buffering=0)


def open_path(root: Path, path: str) -> BinaryIO:
    parent, _, name = path.rpartition("/")
    with open_folder(root, parent) as folder:
        return open_file(folder, name)


def describe(folder: int, name: str, status: os.stat_result) -> Version:
    """Return the version that `status` describes. A file's content is not read."""
    mode = status.st_mode & 0o777
    if stat.S_ISREG(status.st_mode):
        return Version("file", mode, status.st_size, status.st_mtime_ns)
    if stat.S_ISLNK(status.st_mode):
        return Version("link", content=fs.readlink(name, dir_fd=folder))
    return Version("folder" if stat.S_ISDIR(status.st_mode) else "special", mode)


def look(root: Path, path: str, hash_up_to: int = -1) -> Version | None:
    """Return what is at `path` now. Nothing is there if a step on the way is a link or a file."""
    parent, _, name = path.rpartition("/")
    try:
        with open_folder(root, parent) as folder:
            return look_in(folder, name, hash_up_to)
    except (FileNotFoundError, NotADirectoryError):
        return None


def look_in(folder: int, name: str, hash_up_to: int = -1) -> Version | None:
    try:
        version = describe(folder, name, fs.stat(name, dir_fd=folder, follow_symlinks=False))
    except FileNotFoundError:
        return None
    if version.kind != "file" or version.size > hash_up_to:
        return version
    try:
        with open_file(folder, name) as file:
            digest = hashlib.sha256()
            for piece in pieces(file, version.size):
                digest.update(piece)
    except PermissionError:
        return version
    return version._replace(content=digest.hexdigest())


def pieces(file: BinaryIO, size: int) -> Iterator[bytes]:
    """Read at most `size` bytes, so that a file which keeps growing cannot hold the reader for ever."""
    while size > 0 and (piece := file.read(min(size, 1 << 20))):
        size -= len(piece)
        yield piece


def link_target(version: Version | None) -> bytes:
    """Return what a diff shows for anything but a file: a link's target, or nothing."""
    return os.fsencode(version.content or "") if version and version.kind == "link" else b""


def read_content(root: Path, path: str, version: Version | None) -> bytes | None:
    """Return the content of exactly this version, or None if it is too large to show."""
    if version is None or version.kind != "file":
        return link_target(version)
    if version.content is None or version.size > limits.MAX_COPY_BYTES:
        return None
    with suppress(OSError), open_path(root, path) as file:
        content = b"".join(pieces(file, version.size))
        if hashlib.sha256(content).hexdigest() == version.content:
            return content
    raise ChangesError(f"{shown_name(path)} changed while it was being read. Try again.")
