"""What a job will run and what it will find around it, as facts that can be read without running anything."""

import os
import posixpath
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from homing_pigeon.system import WINDOWS, fs

Network = Literal["none", "allow-list", "open"]
_MOST_LINKS = 40
_MOST_PATH = 4096
_MOST_REMEMBERED = 256
# What a loop of links or an overlong path resolves to. No file has this name.
_NOWHERE = "/\0"
_LINK_STATUS = os.stat_result((stat.S_IFLNK | 0o777, *[0] * 9))


@dataclass(frozen=True)
class Program:
    """A script and how it is run: `<interpreter> <script file> <args>`."""

    interpreter: tuple[str, ...]
    script: bytes
    args: tuple[str, ...] = ()
    is_check: bool = False  # of the runbook step before it

    def argv(self, script_folder: str) -> list[str]:
        return [*self.interpreter, f"{script_folder}/{self.file_name}", *self.args]

    @cached_property
    def file_name(self) -> str:
        name = os.path.basename(self.interpreter[0]).lower()  # noqa: PTH119 - quicker
        if WINDOWS and name in ("cmd", "cmd.exe"):
            return "script.cmd"
        if name.startswith(("pwsh", "powershell")):
            return "script.ps1"
        return "script.py" if name.startswith(("python", "pypy")) else "script"


@dataclass(frozen=True)
class Mount:
    """`source` on the host appears at `target`. With no source, the target is an empty folder."""

    target: str
    source: Path | None
    writable: bool = False
    verified: bool = False  # a job might swap the source for a link, so it is opened, checked and mounted by descriptor
    link: str | None = None  # if set, the target is a link to this path of the job's


@dataclass(frozen=True)
class ServiceWiring:
    """How a sandbox is joined to services. The channels are descriptors of Unix sockets to the runner."""

    ports: tuple[int, ...] = ()  # of the services that it may reach, which its localhost then has too
    listen_channel: int | None = None  # takes the sockets that listen on those ports
    dial_channel: int | None = None  # in a service's own sandbox: asks for sockets with which to reach it


class _Found(NamedTuple):
    """A file on the host: its path there, its status, and its target if it is a link."""

    source: str
    status: os.stat_result
    link: str | None


@dataclass(frozen=True)
class JobEnvironment:
    """The job's view of the machine. Paths given to its methods are the job's own, relative ones from `cwd`."""

    env: Mapping[str, str]
    cwd: str
    mounts: tuple[Mount, ...]
    sandboxed: bool
    network: Network
    allowed_hosts: tuple[str, ...] = ()
    # Files that will be in `cwd` at the start but may not be on disk yet. None: the content is not in memory.
    staged: Mapping[str, bytes | None] = field(default_factory=dict)
    # Where the system's folders on PATH lead, as `resolve` found once. What is in them is looked up for each job.
    known_folders: Mapping[str, str] = field(default_factory=dict)
    files_may_grow: bool = True  # false in a workspace so far over its quota that a job may only delete
    guard_sockets: bool = False  # a read-only folder of the owner's is shown, which may hold sockets and pipes
    services: ServiceWiring | None = None

    def host_path(self, path: str) -> Path | None:
        """Where the host keeps what the job would find there, or None if it would find nothing of the host's."""
        found = self._find(self.resolve(path))
        return Path(found.source) if found else None

    def status(self, path: str) -> os.stat_result | None:
        """The status of the host's file that the job would find there."""
        found = self._find(self.resolve(path))
        return found.status if found else None

    def exists(self, path: str) -> bool:
        resolved = self.resolve(path)
        return resolved in self._made or self._find(resolved) is not None

    def read(self, path: str, most: int) -> bytes | None:
        """The start of a regular file of the host's. Never waits on a pipe, and never opens a device."""
        found = self._find(resolved := self.resolve(path))
        if found is None or not stat.S_ISREG(found.status.st_mode):
            return None
        try:
            with os.fdopen(fs.open(found.source, os.O_RDONLY | fs.O_NONBLOCK | fs.O_NOFOLLOW), "rb") as file:
                return file.read(min(most, found.status.st_size)) if self._is_at(file.fileno(), resolved) else None
        except OSError:
            return None

    def writable(self, path: str) -> bool:
        """Whether the mount allows writing there. File permissions are a separate matter."""
        mount = self.mount_of(self.resolve(path))
        return mount is not None and mount.writable

    def which(self, name: str, search: str | None = None) -> str | None:
        """The job's path for a command, as a shell would find it on `search`, by default the job's PATH."""
        if search is None:
            search = self.env.get("PATH", "")
        for folder in [self.cwd] if "/" in name else self.folders_to_search(search, name):
            candidate = posixpath.join(self.cwd, folder, name)
            found = self.status(candidate)
            if found and stat.S_ISREG(found.st_mode) and found.st_mode & 0o111:
                return candidate
        return None

    def folders_to_search(self, search: str, name: str) -> Iterator[str]:
        """The folders of a PATH, without the system's that lack this name. Most do, and are quick to rule out."""
        for folder in search.split(":"):
            if folder not in self.known_folders or self._find(f"{self.known_folders[folder]}/{name}"):
                yield folder

    def resolve(self, path: str) -> str:
        """Follow links as the job would, so that a link in a workspace never shows us more than the job can see."""
        if len(path) > _MOST_PATH:
            return _NOWHERE
        folder, _, last = path.rpartition("/")
        resolved, links = self.known_folders.get(folder, ""), 0
        pending = [last] if resolved else posixpath.join(self.cwd, path).split("/")[::-1]
        while pending:
            name = pending.pop()
            if name in ("", ".", ".."):
                resolved = resolved.rpartition("/")[0] if name == ".." else resolved
            elif (found := self._find(f"{resolved}/{name}")) is None or (target := found.link) is None:
                resolved = f"{resolved}/{name}"
            elif (links := links + 1) > _MOST_LINKS:
                return _NOWHERE
            else:
                pending += target.split("/")[::-1]
                resolved = "" if target.startswith("/") else resolved
        return resolved or "/"

    def mount_of(self, resolved: str) -> Mount | None:
        inside = f"{resolved}/"
        for prefix, mount in self._latest_first:
            if inside.startswith(prefix):
                return mount
        return None

    def _is_at(self, descriptor: int, resolved: str) -> bool:
        """Whether an open file is the one at that path. A service could have swapped a folder on the way for a link."""
        mount = self.mount_of(resolved)
        if not (self.sandboxed and mount and mount.source and mount.writable):
            return True
        expected = mount.source.resolve() / resolved[len(mount.target) :].lstrip("/")
        return Path(f"/proc/self/fd/{descriptor}").readlink() == expected

    @cached_property
    def _latest_first(self) -> list[tuple[str, Mount]]:
        return [(f"{mount.target.rstrip('/')}/", mount) for mount in reversed(self.mounts)]

    @cached_property
    def _made(self) -> set[str]:
        """Mount points, staged files, and the folders that lead to them."""
        made = {"/"}
        for path in (
            *(mount.target for mount in self.mounts),
            *(posixpath.join(self.cwd, name) for name in self.staged),
        ):
            while path and path not in made:
                made.add(path)
                path = path.rpartition("/")[0]
        return made

    @cached_property
    def _remembered(self) -> dict[str, _Found | None]:
        """What was found in read-only mounts, kept because each search of PATH walks the same few folders."""
        return {}

    def _find(self, resolved: str) -> _Found | None:
        if resolved in self._remembered:
            return self._remembered[resolved]
        mount = self.mount_of(resolved)
        if mount and mount.link:
            return _Found("", _LINK_STATUS, mount.link)
        if mount is None or mount.source is None:
            return None
        below_mount = resolved[len(mount.target.rstrip("/")) :]
        found = _look(str(mount.source).rstrip("/") + below_mount or "/")
        if not mount.writable and len(self._remembered) < _MOST_REMEMBERED:
            self._remembered[resolved] = found
        return found


def _look(source: str) -> _Found | None:
    try:
        status = os.lstat(source)
        return _Found(source, status, os.readlink(source) if stat.S_ISLNK(status.st_mode) else None)  # noqa: PTH115
    except (OSError, ValueError):
        return None
