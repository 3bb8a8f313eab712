"""Work out a sandbox's mounts: the system's, those of a program installed elsewhere, and those that protect paths."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from homing_pigeon.execution.environment import Mount
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.workspaces.exposure import is_within
from homing_pigeon.workspaces.workdir import JOB_HOME, Protection

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
# Not the whole prefix: that may be ~/.local or ~/.cargo, with state and tokens in it.
_INSTALLATION = ("bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg")
_SCRATCH = (Path("/tmp"), Path(JOB_HOME))
_MOST_LINKS = 16
_MOST_ITEMS = 500


def system_mounts() -> list[Mount]:
    return [Mount(path, Path(path)) for path in _SYSTEM if os.path.lexists(path)]


def is_shown(path: Path, mounts: Iterable[Mount]) -> bool:
    """Whether the job finds the host's `path` under the same name."""
    return any(str(mount.source) == mount.target and path.is_relative_to(mount.target) for mount in mounts)


def overlaps(mounts: Iterable[Mount], others: Iterable[Mount]) -> bool:
    """Whether one of `mounts` is at, above or below one of `others`."""
    ours, theirs = (tuple(f"{mount.target.rstrip('/')}/" for mount in each) for each in (mounts, others))
    return any(place.startswith(theirs) for place in ours) or any(place.startswith(ours) for place in theirs)


def installation_mounts(program: Path, shown: Sequence[Mount], *, links_only: bool = False) -> list[Mount]:
    """What `program` needs that is not yet shown: each link on the way to it, and the installations they are in."""
    added: list[Mount] = []
    for step in _link_chain(program):
        whole = step.parent.name == "bin" and step.parent.parent != Path("/") and not links_only
        for part in _installation(step.parents[1]) if whole else [step]:
            if os.path.lexists(part) and not is_shown(part, [*shown, *added]):
                added.append(Mount(str(part), part.resolve() if whole else part))
    return added


def protected(mount: Mount, protection: Protection, empty_file: Path) -> list[Mount]:
    """`mount`, followed by the mounts on top of it that carry out `protection`."""
    source = mount.source
    assert source is not None

    def at(path: Path) -> str:
        return str(mount.target / path.relative_to(source))

    def possible(paths: Iterable[Path]) -> set[Path]:
        """In a writable folder that includes what a job could make."""
        inside = {path for path in paths if path.is_relative_to(source) and os.path.realpath(path) == str(path)}
        return set(filter(_could_exist if mount.writable else os.path.lexists, inside))

    hidden, read_only = possible(protection.hidden), possible(protection.read_only)
    # The kernel refuses to rename or remove a mount point, so mounting a path on itself pins it.
    layers = {path: replace(mount, target=at(path), source=path) for path in possible(protection.pinned)}
    if protection.itemized:
        for path in _items(source, hidden):
            link = Mount(at(path), None, link=str(path.readlink())) if path.is_symlink() else None
            layers[path] = link or replace(mount, target=at(path), source=path)
        layers[source] = Mount(mount.target, None)
    for path in read_only:
        if not is_within(path.parent, read_only):
            layers[path] = replace(mount, target=at(path), source=path, writable=False)
    for path in hidden:
        is_file = os.path.lexists(path) and not path.is_dir()
        layers[path] = Mount(at(path), empty_file if is_file else None)
    layers.setdefault(source, mount)
    return [layers[path] for path in sorted(layers) if not is_within(path.parent, hidden) or path == source]


def moved_out_of_scratch(mounts: Sequence[Mount]) -> list[Mount]:
    """Move each read-only folder that would lie in /tmp or the home folder to /read-only, and leave a link.

    Landlock grants a right to all that is below a folder, so it could not keep a job from the pipes in there.
    """
    targets = [Path(mount.target) for mount in mounts]
    moved = {
        target
        for target, mount in zip(targets, mounts, strict=True)
        if is_within(target.parent, _SCRATCH) and not is_within(target.parent, targets) and not mount.writable
        if mount.source is None or mount.source.is_dir()
    }
    kept = [
        replace(mount, target=f"/read-only{target}") if is_within(target, moved) else mount
        for target, mount in zip(targets, mounts, strict=True)
    ]
    return [*kept, *(Mount(str(target), None, link=f"/read-only{target}") for target in sorted(moved))]


def _items(folder: Path, hidden: set[Path]) -> list[Path]:
    """The entries of a folder, less pipes, sockets, and the copies that an editor makes of a hidden file."""
    secret_names = [path.name for path in hidden if path.parent == folder and path.is_file()]
    entries = [path for path in folder.iterdir() if not any(name in path.name for name in secret_names)]
    if len(entries) > _MOST_ITEMS:
        raise Rejection(
            f"the box's config or a secret file is at the top of a folder with over {_MOST_ITEMS} entries, where it"
            " cannot be hidden; the owner must move it"
        )
    return [path for path in entries if path.is_symlink() or os.path.isdir(path) or path.is_file()]  # noqa: PTH112


def _could_exist(path: Path) -> bool:
    """False for a path below a file. Such a file is pinned, so it cannot become a folder."""
    return not any(os.path.lexists(above) and not above.is_dir() for above in path.parents)


def _installation(prefix: Path) -> list[Path]:
    """The parts of `prefix` to show. If it holds nothing else it is shown whole, since one mount is quicker."""
    with suppress(OSError):
        if not prefix.name.startswith(".") and all(path.name in (*_INSTALLATION, "share") for path in prefix.iterdir()):
            return [prefix]
    return [prefix / name for name in _INSTALLATION]


def _link_chain(path: Path) -> Iterator[Path]:
    for _ in range(_MOST_LINKS):
        yield path
        if not path.is_symlink():
            return
        path = Path(os.path.normpath(path.parent / path.readlink()))
