"""What a job will run and what it will find around it, as facts that can be read without running anything."""

import os
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

Network = Literal["none", "allow-list", "open"]
_MOST_LINKS = 40


@dataclass(frozen=True)
class Program:
    """Runs as `<interpreter> <script file> <args>`."""

    interpreter: tuple[str, ...]
    script: bytes
    args: tuple[str, ...] = ()

    @property
    def file_name(self) -> str:
        name = posixpath.basename(self.interpreter[0]).lower()
        if name.startswith(("pwsh", "powershell")):
            return "script.ps1"
        return "script.py" if name.startswith(("python", "pypy")) else "script"


@dataclass(frozen=True)
class Mount:
    """`source` on the host appears at `target`. With no source, the target is an empty folder."""

    target: str
    source: Path | None
    writable: bool = False


@dataclass(frozen=True)
class Scene:
    """The job's view of the machine. Paths given to its methods are the job's own, relative ones from `cwd`."""

    env: Mapping[str, str]
    cwd: str
    mounts: tuple[Mount, ...]
    sandboxed: bool
    network: Network
    allowed_hosts: tuple[str, ...] = ()
    # Files that will be in `cwd` at the start but may not be on disk yet. None: the content is not in memory.
    staged: Mapping[str, bytes | None] = field(default_factory=dict)

    def host_path(self, path: str) -> Path | None:
        """Where the host keeps what the job would find there, or None if it would find nothing of the host's."""
        source = self._source(self.resolve(path))
        return source if source is not None and os.path.lexists(source) else None

    def exists(self, path: str) -> bool:
        resolved = self.resolve(path)
        made = (*(mount.target for mount in self.mounts), *(posixpath.join(self.cwd, name) for name in self.staged))
        return self.host_path(resolved) is not None or any(_within(target, resolved) for target in made)

    def writable(self, path: str) -> bool:
        """Whether the mount allows writing there. File permissions are a separate matter."""
        mount = self._mount(self.resolve(path))
        return mount is not None and mount.writable

    def which(self, name: str) -> str | None:
        """The job's path for a command, as a shell would find it."""
        folders = [self.cwd] if "/" in name else self.env.get("PATH", "").split(":")
        for folder in folders:
            candidate = posixpath.join(self.cwd, folder, name)
            found = self.host_path(candidate)
            if found is not None and os.access(found, os.X_OK) and not found.is_dir():
                return candidate
        return None

    def resolve(self, path: str) -> str:
        """Follow links as the job would, so that a link in a workspace never shows us more than the job can see."""
        pending = posixpath.join(self.cwd, path).split("/")[::-1]
        resolved, links = "/", 0
        while pending:
            step = posixpath.normpath(posixpath.join(resolved, pending.pop()))
            source = self._source(step)
            if source is None or not os.path.islink(source):  # noqa: PTH114 - never raises, unlike Path.is_symlink
                resolved = step
                continue
            links += 1
            if links > _MOST_LINKS:
                return "/\0"  # a loop names nothing
            target = str(source.readlink())
            pending += target.split("/")[::-1]
            resolved = "/" if target.startswith("/") else resolved
        return resolved

    def _mount(self, path: str) -> Mount | None:
        return next((mount for mount in reversed(self.mounts) if _within(path, mount.target)), None)

    def _source(self, path: str) -> Path | None:
        mount = self._mount(path)
        if mount is None or mount.source is None:
            return None
        return mount.source / path[len(mount.target) :].lstrip("/")


def _within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")
