"""The confinement tripwire: compare the metadata of files outside the workspace before and after a job."""

import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from homing_pigeon.config.loading import Loaded
from homing_pigeon.config.settings import Settings
from homing_pigeon.execution.environment import JobEnvironment
from homing_pigeon.system import fs
from homing_pigeon.system.disk import path_of
from homing_pigeon.workspaces.trees import walk

MAX_FILES = 50_000

Stamp = tuple[int, ...]  # changes whenever the file does


@dataclass(frozen=True)
class ChangedPath:
    path: Path
    at: float  # when it last changed; for a deletion, when its folder did
    protected: Path | None  # the entry of protected_paths that covers it


class Snapshot:
    def __init__(self, settings: Settings, loaded: Loaded, environment: JobEnvironment) -> None:
        self._protected = {path.resolve(): path for path in settings.protected_paths}
        root = settings.workspace_root.resolve() if settings.workspace_root else None
        own = (settings.base_dir, settings.transport_file.inbox_dir, settings.transport_file.outbox_dir, loaded.path)
        writable = (
            [mount.source for mount in environment.mounts if mount.writable and mount.source]
            if environment.sandboxed
            else None
        )
        self._skipped = {str(path.resolve()) for path in (*own, root, *_log_files()) if path}
        self._skipped |= {str(offer.path.resolve()) for offer in settings.folders.values() if offer.writable}
        self._roots = _reachable([root.parent] if root else [], writable)
        self._protected_roots = _reachable(list(self._protected), writable)
        self._before, self.partial = self._take()

    def changes(self) -> list[ChangedPath]:
        after, cut_short = self._take()
        paths = [path for path, stamp in self._before.items() if (after.get(path) or _stamp(path)) != stamp]
        if not self.partial:  # otherwise what looks new may only have been past the limit
            paths += after.keys() - self._before.keys()
        self.partial |= cut_short
        return [self._change(Path(path)) for path in sorted(paths)[:100]]

    def _take(self) -> tuple[dict[str, Stamp | None], bool]:
        paths = list(islice(self._paths(), MAX_FILES + 1))
        return {path: _stamp(path) for path in paths[:MAX_FILES]}, len(paths) > MAX_FILES

    def _paths(self) -> Iterator[str]:
        for root in self._protected_roots:  # first, so that the limit cannot crowd them out
            yield str(root)
            yield from (entry.path for entry in walk(root))
        for root in self._roots:
            if not any(root.is_relative_to(skipped) for skipped in self._skipped):
                entries = walk(root, lambda folder: folder.path not in self._skipped)
                yield from (entry.path for entry in entries if entry.path not in self._skipped)

    def _change(self, path: Path) -> ChangedPath:
        protected = next((named for real, named in self._protected.items() if path.is_relative_to(real)), None)
        for witness in (path, *path.parents):
            with suppress(OSError):
                return ChangedPath(path, fs.lstat(witness).st_ctime, protected)
        return ChangedPath(path, 0, protected)


def _reachable(roots: Sequence[Path], writable: Sequence[Path] | None) -> list[Path]:
    """The parts of `roots` that the job can write to, given its writable mounts, or None for no sandbox."""
    if writable is None:
        return list(roots)
    pairs = [(root, mount) for root in roots for mount in writable]
    return [max(pair, key=lambda path: len(path.parts)) for pair in pairs if _nested(*pair)]


def _nested(first: Path, second: Path) -> bool:
    return first.is_relative_to(second) or second.is_relative_to(first)


def _stamp(path: str) -> Stamp | None:
    try:
        status = fs.lstat(path)
    except OSError:
        return None
    identity = (status.st_ino, status.st_mode, status.st_uid, status.st_gid)
    # ctime, because a job can set mtime back. A folder's times are left out, since skipped entries change them.
    return identity if stat.S_ISDIR(status.st_mode) else (*identity, status.st_size, status.st_ctime_ns)


def _log_files() -> list[Path | None]:
    return [path_of(descriptor) for descriptor in (1, 2)]
