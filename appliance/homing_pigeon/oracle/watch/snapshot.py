"""The confinement tripwire: file metadata outside the workspace, before and after. It detects; the sandbox prevents."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from homing_pigeon.config.loading import Loaded
from homing_pigeon.config.settings import Settings
from homing_pigeon.execution.environment import JobEnvironment
from homing_pigeon.workspaces.trees import walk

MAX_FILES = 50_000

Mark = tuple[int, ...]


@dataclass(frozen=True)
class Change:
    path: Path
    at: float  # when it last changed; for a deletion, when its folder did
    protected: Path | None  # the entry of protected_paths that covers it


class Snapshot:
    def __init__(self, settings: Settings, loaded: Loaded, environment: JobEnvironment) -> None:
        self._protected = {path.resolve(): path for path in settings.protected_paths}
        root = settings.workspace_root.resolve() if settings.workspace_root else None
        own = (settings.base_dir, settings.transport_file.inbox_dir, settings.transport_file.outbox_dir, loaded.path)
        granted = (
            [mount.source for mount in environment.mounts if mount.writable and mount.source]
            if environment.sandboxed
            else None
        )
        self._skipped = {str(path.resolve()) for path in (*own, root, *_log_files()) if path}
        self._skipped |= {str(offer.path.resolve()) for offer in settings.folders.values() if offer.writable}
        self._roots = _reachable([root.parent] if root else [], granted)
        self._protected_roots = _reachable(list(self._protected), granted)
        self._before, self.partial = self._take()

    def changes(self) -> list[Change]:
        after, cut_short = self._take()
        paths = [path for path, mark in self._before.items() if (after.get(path) or _mark(path)) != mark]
        if not self.partial:  # otherwise what looks new may only have been past the limit
            paths += after.keys() - self._before.keys()
        self.partial |= cut_short
        return [self._change(Path(path)) for path in sorted(paths)[:100]]

    def _take(self) -> tuple[dict[str, Mark | None], bool]:
        paths = list(islice(self._paths(), MAX_FILES + 1))
        return {path: _mark(path) for path in paths[:MAX_FILES]}, len(paths) > MAX_FILES

    def _paths(self) -> Iterator[str]:
        for root in self._protected_roots:  # first, so that the limit cannot crowd them out
            yield str(root)
            yield from (entry.path for entry in walk(root))
        for root in self._roots:
            if not any(root.is_relative_to(skipped) for skipped in self._skipped):
                entries = walk(root, lambda folder: folder.path not in self._skipped)
                yield from (entry.path for entry in entries if entry.path not in self._skipped)

    def _change(self, path: Path) -> Change:
        protected = next((named for real, named in self._protected.items() if path.is_relative_to(real)), None)
        for witness in (path, *path.parents):
            with suppress(OSError):
                return Change(path, witness.lstat().st_ctime, protected)
        return Change(path, 0, protected)


def _reachable(roots: Sequence[Path], granted: Sequence[Path] | None) -> list[Path]:
    """A sandboxed job can only have changed what is mounted writable. Other changes are someone else's."""
    if granted is None:
        return list(roots)
    pairs = [(root, mount) for root in roots for mount in granted]
    return [max(pair, key=lambda path: len(path.parts)) for pair in pairs if _nested(*pair)]


def _nested(first: Path, second: Path) -> bool:
    return first.is_relative_to(second) or second.is_relative_to(first)


def _mark(path: str) -> Mark | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    identity = (status.st_ino, status.st_mode, status.st_uid, status.st_gid)
    # ctime, because a job can set mtime back. A folder's times only echo its entries, some of which are skipped.
    return identity if stat.S_ISDIR(status.st_mode) else (*identity, status.st_size, status.st_ctime_ns)


def _log_files() -> list[Path]:
    return [Path(f"/proc/self/fd/{descriptor}") for descriptor in (1, 2)]
