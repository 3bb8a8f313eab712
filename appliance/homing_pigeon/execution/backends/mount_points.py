"""Make the mount points that lie in folders which jobs can write to, and remove them afterwards.

bubblewrap would make them itself, but it would follow a link that a job had left on the way, and leave them behind
in the owner's folder. A hidden path that does not exist gets an empty folder, which git does not list.
"""

import os
import secrets
import stat
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from homing_pigeon.execution.environment import Mount
from homing_pigeon.execution.process import LaunchError

_lock = threading.Lock()
# Removing a mount point lifts the mount in every sandbox, so each stays until the last one that uses it has ended.
_users: Counter[Path] = Counter()
_made: dict[Path, Path] = {}  # each with the link by which the next runner finds it, should this one be killed
_NOTE = "mount-point-"


@contextmanager
def mount_points(mounts: Sequence[Mount], notes: Path, *, make: bool = True) -> Iterator[None]:
    """Keep the mount points of `mounts` in existence during the block. Raises LaunchError.

    Each one that is made is first noted in the folder `notes`.
    Without `make` it is an error if one is not the owner's own, so that nothing of ours lies there between jobs.
    """
    held: list[Path] = []
    try:
        on_disk = tuple(f"{mount.target}/" for mount in mounts if mount.writable and mount.source)
        for number, mount in enumerate(mounts):
            if not mount.target.startswith(on_disk):
                continue
            below = next((m for m in reversed(mounts[:number]) if mount.target.startswith(f"{m.target}/")), None)
            if below and below.writable and below.source:
                root = below.source if below.verified else below.source.resolve()
                parts = mount.target[len(below.target) + 1 :].split("/")
                with _lock:
                    place = root.joinpath(*parts)
                    if not make and (place in _made or not place.exists() or _is_link(mount)):
                        raise LaunchError("a mount point would have to be made")
                    _make(root, parts, mount, held, notes)
        yield
    finally:
        with _lock:
            for path in reversed(held):
                _release(path)


def _make(root: Path, parts: list[str], mount: Mount, held: list[Path], notes: Path) -> None:
    source = mount.source
    makes_link = _is_link(mount)
    is_folder = not makes_link and not (source and source.exists() and not source.is_dir())
    try:
        for depth, name in enumerate(parts):
            held.append(path := root.joinpath(*parts[: depth + 1]))
            _users[path] += 1
            with _open_real_folder(path.parent) as folder:
                try:
                    is_link = stat.S_ISLNK(os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode)
                except FileNotFoundError:
                    if is_folder or depth < len(parts) - 1:
                        (note := notes / f"{_NOTE}{secrets.token_hex(8)}").symlink_to(path)
                        os.mkdir(name, dir_fd=folder)
                        _made[path] = note
                    continue
                if is_link and makes_link and depth == len(parts) - 1:
                    os.unlink(name, dir_fd=folder)  # an earlier sandbox's, which this one makes again
                elif is_link:
                    raise LaunchError("a link is in the way of a hidden path or a bind")
    except OSError as error:
        raise LaunchError(f"a hidden path or a bind cannot be covered ({error.strerror})") from None


def _is_link(mount: Mount) -> bool:
    return bool(mount.link or (mount.source and not mount.verified and mount.source.is_symlink()))


def _release(path: Path) -> None:
    _users[path] -= 1
    if not _users[path]:
        del _users[path]
        if path in _made:
            _remove(path, _made.pop(path))


def remove_noted_mount_points(notes: Path) -> None:
    """Remove the mount points that a killed runner made. None of its sandboxes may be left."""
    noted = [(note.readlink(), note) for note in notes.glob(f"{_NOTE}*")]
    for path, note in sorted(noted, reverse=True):
        _remove(path, note)


def _remove(path: Path, note: Path) -> None:
    with suppress(OSError, LaunchError), _open_real_folder(path.parent) as folder:
        os.rmdir(path.name, dir_fd=folder)  # fails if something was put in it
    with suppress(OSError):
        note.unlink()


@contextmanager
def _open_real_folder(path: Path) -> Iterator[int]:
    descriptor = open_real(path)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def open_real(path: Path) -> int:
    """An O_PATH descriptor of `path`, which must have no link before its last part. Raises OSError or LaunchError."""
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    if Path(f"/proc/self/fd/{descriptor}").readlink() != path:
        os.close(descriptor)
        raise LaunchError("a folder that it is shown was replaced by a link")
    return descriptor
