"""Whose files a path names: the job's own, which it may throw away, or the owner's."""

import posixpath
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from homing_pigeon.config.settings import Settings
from homing_pigeon.execution.environment import JobEnvironment
from homing_pigeon.oracle.judge import places
from homing_pigeon.oracle.syntax.escapes import UNKNOWN

_SCRATCH = ("/tmp", "/var/tmp", "/dev/shm")


@dataclass(frozen=True)
class Folders:
    """The folders whose owner is known, by the paths that the job uses. The innermost one decides."""

    throwaway: tuple[str, ...] = ()
    offered: tuple[str, ...] = ()


def folders_of(environment: JobEnvironment, settings: Settings, workspace: str | None, cwd: str) -> Folders:
    """Sort the folders that a job can see. `cwd` is the subfolder of its working folder in which it starts.

    A folder under review counts as throwaway, since the job changes only a private copy of it.
    """
    top = environment.cwd.removesuffix(f"/{cwd}") if cwd else environment.cwd
    if environment.sandboxed:
        others = [str(target) for _, target in settings.security.confinement.extra_rw_binds]
    else:
        paths = [offer.path for offer in settings.folders.values()]
        others = [*map(str, paths), *(environment.resolve(str(path)) for path in paths)]
    offer = settings.folders.get(workspace or "")
    if offer is None or (offer.review and offer.writable):
        return Folders((top,), tuple(others))
    return Folders((), (top, *others))


class PathResolver:
    """Resolves paths from where a command runs, and names what would be lost with them."""

    def __init__(self, locate: Callable[[str], str], home: str, folders: Folders, environment: JobEnvironment) -> None:
        self.locate, self.home, self._folders, self._environment = locate, home, folders, environment
        self._made: set[str] = set()

    def note_made(self, path: str) -> None:
        """Record that the job makes this folder or file. One that is there already does not become the job's."""
        located = self.locate(path)
        is_standard = places.tree_at(located, self.home) is not None
        if not is_standard and not places.is_pattern(located) and not self._environment.exists(located):
            self._made.add(located)

    def is_disposable(self, path: str) -> bool:
        """Whether a path is in a throwaway folder or in one that the job made. An unknown place counts too."""
        located = self.locate(path)
        return located.startswith(f"/{UNKNOWN}") or self._innermost(located)[1] == "throwaway"

    def tree(self, paths: Iterable[str], recursive: bool = True) -> str | None:
        """The first system tree, home folder or vital file that would be lost with these paths, if any."""
        for path in map(self.locate, filter(None, paths)):
            whole = recursive or places.means_all_inside(path)
            lost = places.tree_at(path, self.home) if whole else places.vital_file(path)
            if lost and not (whole and places.without_wildcards(path) in self._folders.throwaway):
                return lost
        return None

    def removed(self, paths: Iterable[str], recursive: bool = True) -> str | None:
        """The first thing of the system's or of the owner's that removing these paths would destroy, if any."""
        for path in filter(None, paths):
            located = self.locate(path)
            if places.means_all_inside(located) and places.without_wildcards(located) == "/var/log":
                continue
            if lost := self.tree([path], recursive) or self._owners(located, recursive):
                return lost
        return None

    def overwritten(self, paths: Iterable[str]) -> str | None:
        """The first disk or vital file among these paths, if any."""
        for path in map(self.locate, filter(None, paths)):
            if lost := "a block device" if places.is_disk(path) else places.vital_file(path):
                return lost
        return None

    def owners_file(self, paths: Iterable[str]) -> str | None:
        """Says where it is, if one of these paths names a file of the owner's that no build would make again."""
        return next(filter(None, (self._owners(self.locate(path), True, True) for path in paths if path)), None)

    def emptied(self, paths: Iterable[str]) -> str | None:
        """Like `owners_file`, for a command that may be making a new file. A database or a login always counts."""
        present = (path for path in paths if self._environment.exists(self.locate(path)) or self.removed([path], False))
        return self.owners_file(present)

    def _owners(self, path: str, recursive: bool, single_file: bool = False) -> str | None:
        whole = places.without_wildcards(path)
        if recursive and any(f"{folder}/".startswith(f"{whole}/") for folder in self._folders.offered):
            return "an offered folder"
        if recursive and places.holds_settings(whole):
            return "a service's settings"
        root, kind = self._innermost(whole)
        if kind == "throwaway" or not root:
            return None
        inside = whole[len(root) :].split("/")[1:]
        if kind == "a home folder" and places.is_login_or_key("/".join(inside)):
            return "keys or logins in a home folder"
        if ".git" in inside and not any(map(places.is_rebuilt, inside[: inside.index(".git")])):
            return "a repository's history" if places.is_history(inside[inside.index(".git") + 1 :]) else None
        is_own_programs = kind == "a home folder" and inside == ["bin"]
        if (any(map(places.is_rebuilt, inside)) and not is_own_programs) or (inside and inside[-1].startswith(UNKNOWN)):
            return None
        if kind == "a home folder" and places.is_tool_folder(inside):
            return None
        many = whole != path or places.means_all_of_a_type(path) or (recursive and not self._is_one_file(whole))
        return f"files in {kind}" if many or single_file or places.is_database(whole) else None

    def _is_one_file(self, path: str) -> bool:
        """Whether a path is named like a file and is no folder.

        What is on disk may only add an objection. Otherwise a verdict could tell of files before the owner's approval.
        """
        if places.is_pattern(path) or not re.search(r".\.[A-Za-z][A-Za-z0-9]{0,4}$", posixpath.basename(path)):
            return False
        found = self._environment.host_path(path)
        return found is None or not found.is_dir()

    def _innermost(self, path: str) -> tuple[str, str]:
        """The innermost folder of a known kind that holds a path, and that kind. Both are empty if there is none."""
        folder = path[: places.MOST_PATH]
        while folder != "/":
            if folder in self._folders.offered:
                return folder, "an offered folder"
            if folder in self._made or folder in self._folders.throwaway or folder in _SCRATCH:
                return folder, "throwaway"
            if places.is_home(folder, self.home):
                return folder, "a home folder"
            if places.holds_data(folder):
                return folder, "a data folder"
            folder = posixpath.dirname(folder)
        return "", ""
