"""Keep what the runner relies on out of the reach of jobs, when it lies in a folder that jobs are shown.

A job that can write to a folder can rename anything in it, or replace it with a link. So a path is safe only if
every step of it is: `route` lists the steps, `protect` says which of them a sandbox must hold in place, and
`JobWritable` tells whether a job could have changed one.
"""

import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from homing_pigeon.config.loading import Loaded
from homing_pigeon.config.settings import Settings
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.system.names import plain_path
from homing_pigeon.workspaces.workdir import Protection

_MOST_LINKS = 40
_ROOT = Path("/")
_PACKAGE = Path(__file__).parents[1]
_LOADED_FROM = ("LD_LIBRARY_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE")

# Programs and PATH folders that stay in use after they were checked. A later config may offer a folder around them.
_in_use: set[Path] = set()


class Route(NamedTuple):
    """How the kernel gets to a path. Every member is named by its real location."""

    real: Path
    steps: list[Path]  # the folders passed through and the end itself, whether they exist or not
    links: list[Path]


def route(path: Path) -> Route:
    return _route(path, {})


def _routes(paths: Iterable[Path]) -> list[Route]:
    """The routes to several paths. Each job asks for the same ones, so they are kept while no entry on them changes."""
    key = tuple(path.absolute() for path in paths)
    targets, routes = _kept_routes(key)
    if list(map(read_link, targets)) != list(targets.values()):
        _kept_routes.cache_clear()
        return list(map(route, key))
    return routes


@lru_cache(maxsize=64)
def _kept_routes(paths: tuple[Path, ...]) -> tuple[dict[str, str | None], list[Route]]:
    targets: dict[str, str | None] = {}
    return targets, [_route(path, targets) for path in paths]


def _route(path: Path, targets: dict[str, str | None]) -> Route:
    """`targets` collects each entry's target, or None if it is no link, since many routes share their first steps."""
    real, steps, links, pending = _ROOT, list[Path](), list[Path](), path.absolute().parts
    while pending and len(links) <= _MOST_LINKS:
        parts, pending = pending, ()
        for taken, (entry, name) in enumerate(_entries(real, parts), 1):
            if name not in targets:
                targets[name] = read_link(name)
            if (target := targets[name]) is not None:
                links.append(entry)
                pending = (*_path(target).parts, *parts[taken:])
                break
            steps.append(real := entry)
    return Route(real, steps, links)


def read_link(name: str | Path) -> str | None:
    """The target of a link, or None if there is no link of that name."""
    try:
        return plain_path(os.readlink(name))  # noqa: PTH115
    except (OSError, ValueError):  # the second is for Windows' other reparse points, such as OneDrive's
        return None


# Every job in an offered folder walks the same hundred steps, and building a Path costs more than a system call.
_path = lru_cache(maxsize=256)(Path)


@lru_cache(maxsize=256)
def _entries(folder: Path, parts: tuple[str, ...]) -> list[tuple[Path, str]]:
    """Where each of these parts leads from `folder` if none is a link, as a path and as text."""
    entries = []
    for part in parts:
        folder = folder.parent if part == ".." else folder / part
        entries.append((folder, str(folder)))
    return entries


@lru_cache(maxsize=1024)
def _prefix(path: Path) -> str:
    return os.path.join(os.path.normcase(path), "")  # noqa: PTH118


def is_within(path: Path, folders: Iterable[Path]) -> bool:
    """Whether `path` is one of `folders` or below one."""
    return _prefix(path).startswith(tuple(map(_prefix, folders)))


class JobWritable:
    """The places that sandboxed jobs can write to. None count without the sandbox, which alone confines a job."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @cached_property
    def _roots(self) -> list[Path]:
        settings = self._settings
        named = [offer.path for offer in settings.folders.values() if offer.writable]
        named += [source for source, _ in settings.security.confinement.extra_rw_binds]
        named += [settings.base_dir / "workspaces", settings.base_dir / "jobs"]
        return [Path(os.path.realpath(path)) for path in named] if settings.sandboxed else []

    def reaches(self, path: Path) -> bool:
        """Whether a job could change what is at `path`, or where `path` leads."""
        _, steps, links = route(path)
        return any(is_within(entry, self._roots) for entry in (*steps, *links))

    def real_path(self, path: Path, what: str) -> Path:
        """Where an owner's path leads. Raises Rejection if a job could have chosen that. `what` names the setting."""
        real, _, links = route(path)
        if any(is_within(link, self._roots) for link in links):
            raise Rejection(f"{what} goes through a link that jobs can change; the owner must name the real path")
        return real

    def search_path(self) -> list[str]:
        """The runner's PATH, less every folder that a job could put a program in. Never empty, which would mean `.`."""
        folders = [Path(entry) for entry in os.get_exec_path()]
        return [str(folder) for folder in folders if folder.is_absolute() and not self.reaches(folder)] or [os.devnull]

    def which(self, name: str) -> str | None:
        """Find a program that no job could have planted or changed. Use it for all that runs outside the sandbox."""
        for folder in self.search_path():
            if (found := shutil.which(name, path=folder)) and not self.reaches(Path(found)):
                return found
        return None


def private_paths(loaded: Loaded) -> list[Path]:
    """The runner's own files and folders, which no job may read, change or make."""
    settings = loaded.settings
    messages = filter(None, (settings.transport_file.inbox_dir, settings.transport_file.outbox_dir))
    return [settings.base_dir, *loaded.files, *messages, settings.extensions_folder, *settings.private_paths]


def keep_from_jobs(paths: Iterable[str]) -> None:
    """Make these read-only to jobs until the runner ends, even if the owner offers a folder that holds them."""
    _in_use.update(map(Path, paths))


def protect(
    root: Path, settings: Settings, what: str, *, writable: bool, hidden: Sequence[Path], private: Sequence[Path]
) -> Protection:
    """Decide how a job is shown the real folder `root`. Raises Rejection if there is no safe way.

    `hidden` are the owner's choice and `private` the runner's own files. `what` names the folder in a refusal.
    """
    ways = _routes((*hidden, *private))
    owners, runners = _entering(ways[: len(hidden)], root), _entering(ways[len(hidden) :], root)
    concealed = [way.real for way in (*owners, *runners) if is_within(way.real, [root])]
    # Saving a file anew lifts the mask on it, so the runner's files go together with their folders.
    holders = [way.real.parent for way in runners if os.path.isfile(way.real)]  # noqa: PTH113
    concealed += [folder for folder in holders if _is_loose(folder, root, [])]
    if not (writable and settings.sandboxed):
        return Protection(hidden=(*hidden, *concealed), itemized=root in holders)
    if root in holders:
        raise Rejection(
            f"the box's config or a secret file is at the top of {what}, where it cannot be hidden from a job that"
            " writes; the owner must move it"
        )
    extensions = _extensions(settings)
    imported = [*_import_path(), *extensions]
    installed, *code = _routes((settings.extensions_folder, *imported, *_other_code()))
    loaded_from = [way.real for way in (installed, *code[: len(imported)])]
    code = _entering(code, root)
    if is_within(root, loaded_from) or any(way.real == root for way in code):
        raise Rejection(
            f"the runner loads its own code from {what}, so jobs may not write there; the owner must make it"
            " read-only, or install the runner elsewhere"
        )
    entering = [*owners, *runners, *code]
    inside = [way.real for way in code if is_within(way.real, [root])]
    read_only = [path for path in inside if os.path.lexists(path)]
    concealed += [path for path in inside if not is_within(path, read_only)]  # or a job could make it
    fixed = [*concealed, *read_only]
    if any(_is_loose(link, root, fixed) for way in owners for link in way.links):
        raise Rejection(
            f"a hidden path in {what} goes through a link, which a job could replace; the owner must hide its target"
            " instead, or the folder that holds the link"
        )
    if any(_is_loose(link, root, fixed) for way in entering for link in way.links):
        raise Rejection(
            f"the runner reaches its config, state or code through a link in {what}, which a job could replace; the"
            " owner must give the runner the real path"
        )
    pinned = [step for way in entering for step in way.steps]
    shown = (step for way in _routes(shown_to_jobs(settings)) for step in way.steps)
    pinned += [step for step in shown if _is_loose(step, root, fixed) and os.path.lexists(step)]
    return Protection(
        hidden=(*hidden, *concealed),
        read_only=tuple(read_only),
        pinned=tuple(step for step in set(pinned) if _is_loose(step, root, fixed)),
    )


def _entering(ways: Iterable[Route], root: Path) -> list[Route]:
    """All but the routes that go straight, with no link or `..`, to somewhere outside `root`."""
    inside = _prefix(root)
    return [
        way
        for way in ways
        if way.links or len(way.steps) != len(way.real.parts) or _prefix(way.real).startswith(inside)
    ]


def _is_loose(path: Path, root: Path, fixed: Sequence[Path]) -> bool:
    """Whether a job that writes to `root` could rename or replace `path`."""
    return _prefix(path).startswith(_prefix(root)) and path != root and not is_within(path, fixed)


def _other_code() -> list[Path]:
    """All that the runner runs or loads with its own rights, apart from what it imports."""
    python = map(_path, (sys.executable, sys.prefix, sys.base_prefix))
    named = [_path(entry) for name in _LOADED_FROM for entry in os.environ.get(name, "").split(os.pathsep) if entry]
    return [*python, *named, *_in_use]


def _import_path() -> list[Path]:
    return [_PACKAGE, *map(_path, sys.path)]


def _extensions(settings: Settings) -> list[Path]:
    """Each installed extension, since it may be a link to somewhere else."""
    with suppress(OSError):
        return list(settings.extensions_folder.iterdir())
    return []


def shown_to_jobs(settings: Settings) -> list[Path]:
    confinement = settings.security.confinement
    binds = [source for source, _ in (*confinement.extra_ro_binds, *confinement.extra_rw_binds)]
    return [*(offer.path for offer in settings.folders.values()), *binds, *confinement.devices]
