"""Working out mounts: for programs installed outside /usr, and for hiding paths."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from homing_pigeon.execution.environment import Mount

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
# Not the whole prefix: that may be ~/.local or ~/.cargo, with state and tokens in it.
_INSTALLATION = ("bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg")
_MOST_LINKS = 16


def system_mounts() -> list[Mount]:
    return [Mount(path, Path(path)) for path in _SYSTEM if os.path.lexists(path)]


def is_shown(path: Path, mounts: Iterable[Mount]) -> bool:
    """Whether the job finds the host's `path` under the same name."""
    return any(str(mount.source) == mount.target and path.is_relative_to(mount.target) for mount in mounts)


def installation_mounts(program: Path, shown: Sequence[Mount], *, links_only: bool = False) -> list[Mount]:
    """What `program` needs that is not yet shown: each link on the way to it, and the installations they are in."""
    added: list[Mount] = []
    for step in _link_chain(program):
        whole = step.parent.name == "bin" and step.parent.parent != Path("/") and not links_only
        for part in _installation(step.parents[1]) if whole else [step]:
            if os.path.lexists(part) and not is_shown(part, [*shown, *added]):
                added.append(Mount(str(part), part.resolve() if whole else part))
    return added


def masks(mount: Mount, hidden: Iterable[Path], empty_file: Path) -> Iterator[Mount]:
    """Mounts that cover each of the host's `hidden` paths where `mount` would show it. Links are passed over."""
    source = mount.source
    if source is None:
        return
    inside = sorted({path for path in hidden if path.is_relative_to(source) and _is_real(path)})
    covered = [path for path in inside if not any(above in inside for above in path.parents)]
    if mount.writable:
        # A mount point cannot be renamed. Otherwise a job could move a hidden file's folder for the next job to read.
        for folder in sorted({above for path in covered for above in path.parents if source in above.parents}):
            yield Mount(str(mount.target / folder.relative_to(source)), folder, writable=True)
    for path in covered:
        yield Mount(str(mount.target / path.relative_to(source)), None if path.is_dir() else empty_file)


def _installation(prefix: Path) -> list[Path]:
    """One mount is quicker to make than five, so a prefix that holds nothing else is shown whole."""
    with suppress(OSError):
        if not prefix.name.startswith(".") and all(path.name in (*_INSTALLATION, "share") for path in prefix.iterdir()):
            return [prefix]
    return [prefix / name for name in _INSTALLATION]


def _is_real(path: Path) -> bool:
    return os.path.lexists(path) and os.path.realpath(path) == str(path)


def _link_chain(path: Path) -> Iterator[Path]:
    for _ in range(_MOST_LINKS):
        yield path
        if not path.is_symlink():
            return
        path = Path(os.path.normpath(path.parent / path.readlink()))
