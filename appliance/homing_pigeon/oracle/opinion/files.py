"""The job's file system as it will be: the scene, overlaid with what the job has done so far.

The content of a file on disk is never read, so neither a note nor a verdict can reveal it.
"""

import os
import posixpath
import stat
from collections.abc import Container
from itertools import islice
from typing import Literal, NamedTuple

from homing_pigeon.execution.environment import JobEnvironment
from homing_pigeon.oracle.opinion.status import Failed
from homing_pigeon.oracle.syntax.escapes import UNKNOWN
from homing_pigeon.oracle.syntax.expansion import Budget, matches
from homing_pigeon.oracle.syntax.parser import decode

_MOST_LISTED = 200
_MOST_STAGED = 1 << 20
_DEVICES = """
    null zero full random urandom tty stdin stdout stderr ptmx fd pts shm core
""".split()  # noqa: SIM905


class Entry(NamedTuple):
    kind: Literal["file", "folder", "absent", "unknown"]
    content: str = UNKNOWN
    executable: bool = False
    # For a folder that the job made: it holds only what the job has put there since.
    fresh: bool = False


ABSENT = Entry("absent")
ANYTHING = Entry("unknown", executable=True)
FOLDER = Entry("folder", executable=True)


class Files:
    """Paths are absolute and normal."""

    def __init__(self, environment: JobEnvironment, budget: Budget) -> None:
        self._environment = environment
        self._budget = budget
        self._changed: dict[str, Entry] = {}
        self._seen: dict[str, Entry] = {}
        # Folders where a command that we do not model may have made anything.
        self._blurred: set[str] = set()
        # Above zero while following code that may not run.
        self.doubt = 0
        for name, content in environment.staged.items():
            known = content is not None and len(content) <= _MOST_STAGED and b"\0" not in content
            path = posixpath.join(environment.cwd, name)
            self._changed[path] = Entry("file", decode(content) if content is not None and known else UNKNOWN)
            while len(path := posixpath.dirname(path)) > len(environment.cwd):
                self._changed[path] = FOLDER

    def at(self, path: str) -> Entry:
        if UNKNOWN in path:
            return ANYTHING
        if entry := self._changed.get(path):
            return entry
        self._budget.spend(1 + path.count("/") // 2)
        folders = _ancestors(path)
        above = next((self._changed[folder] for folder in folders if folder in self._changed), FOLDER)
        if above.kind == "unknown":
            return ANYTHING
        entry = self._on_disk(path) if above == FOLDER else ABSENT
        return ANYTHING if entry is ABSENT and not self._blurred.isdisjoint(folders) else entry

    def need(self, path: str, shown: str, kind: str = "") -> Entry:
        entry = self.at(path)
        if entry.kind == "absent":
            raise Failed("absent_file", shown)
        if kind and entry.kind not in (kind, "unknown"):
            raise Failed("wrong_file_type", shown)
        return entry

    def writable(self, path: str) -> bool:
        if UNKNOWN in path or path.startswith("/dev/") or path in self._changed:
            return True
        if path.startswith(("/proc/", "/sys/")) or not self._environment.writable(path):
            return False
        nearest = self._environment.host_path(path) or self._environment.host_path(posixpath.dirname(path))
        return nearest is None or os.access(nearest, os.W_OK)

    def create(self, path: str, shown: str, entry: Entry) -> None:
        self.need(posixpath.dirname(path), posixpath.dirname(shown) or shown, "folder")
        if not self.writable(path):
            raise Failed("read_only", shown)
        if UNKNOWN in path:
            self.blur(posixpath.dirname(path.partition(UNKNOWN)[0]))
        elif not path.startswith("/dev/") or path.startswith("/dev/shm/"):
            self._changed[path] = entry._replace(content=UNKNOWN) if self.doubt else entry

    def write(self, path: str, shown: str, content: str, append: bool = False) -> None:
        before = self.at(path)
        if before.kind == "folder" or not shown:
            raise Failed("wrong_file_type", shown)
        content = before.content + content if append and before.kind != "absent" else content
        self._budget.spend(len(content) >> 12)
        self.create(path, shown, Entry("file", content, before.executable))

    def put(self, path: str, content: str) -> None:
        self._changed[path] = Entry("file", content)

    def make_folders(self, path: str, shown: str) -> None:
        self._budget.spend(path.count("/") ** 2 // 16)
        for folder in reversed([path, *_ancestors(path)]):
            if self.at(folder).kind == "absent" or UNKNOWN in folder:
                self.create(folder, shown, FOLDER._replace(fresh=True))
            self.need(folder, shown, "folder")

    def remove(self, path: str, shown: str) -> None:
        if not self.writable(path):
            raise Failed("read_only", shown)
        doubtful = self.doubt or UNKNOWN in path
        for below in self._below(posixpath.dirname(path.partition(UNKNOWN)[0]) if UNKNOWN in path else path):
            if doubtful:
                self._changed[below] = ANYTHING
            else:
                del self._changed[below]
        self._changed[path] = ANYTHING if doubtful else ABSENT

    def copy(self, source: str, target: str, shown: str) -> None:
        entry = self.at(source)
        self.create(target, shown, entry if entry.kind == "file" or entry.fresh else ANYTHING)
        self._changed |= {target + below[len(source) :]: self._changed[below] for below in self._below(source)}
        if source in self._blurred:
            self._blurred.add(target)

    def blur(self, folder: str) -> None:
        self._blurred.add(folder)
        for path in self._below(folder):
            if self._changed[path] is ABSENT:
                self._changed[path] = ANYTHING

    def forget(self, path: str) -> None:
        """Something may have made or rewritten the file."""
        entry = self.at(path)
        if entry.kind != "folder" and self.writable(path):
            self._changed[path] = entry._replace(content=UNKNOWN) if entry.kind == "file" else ANYTHING
        elif entry.kind == "folder" and self.writable(path):
            self.blur(path)

    def names(self, folder: str, pattern: str = "*") -> list[str]:
        """The matching names in a folder. UNKNOWN stands for any that the job did not make itself."""
        entry = self.at(folder)
        inside = [path for path in self._below(folder) if posixpath.dirname(path) == folder]
        found = {posixpath.basename(path): self._changed[path].kind for path in inside}
        names = sorted(name for name, kind in found.items() if kind != "absent" and _visible(name, pattern))
        vague = entry.kind == "unknown" or not self._blurred.isdisjoint([folder, *_ancestors(folder)])
        if (
            vague
            or any(found[name] == "unknown" for name in names)
            or self._hides(folder, entry, pattern, found.keys())
        ):
            return [*(name for name in names if found[name] != "unknown"), UNKNOWN]
        return names

    def _hides(self, folder: str, entry: Entry, pattern: str, known: Container[str]) -> bool:
        if entry != FOLDER:
            return False
        if (source := self._environment.host_path(folder)) is None:
            return folder.startswith(("/proc", "/dev")) or any(
                mount.target.startswith(f"{folder.rstrip('/')}/") for mount in self._environment.mounts
            )
        self._budget.spend(20)
        try:
            with os.scandir(source) as listing:
                names = [found.name for found in islice(listing, _MOST_LISTED)]
        except OSError:
            return True
        return len(names) == _MOST_LISTED or any(name not in known and _visible(name, pattern) for name in names)

    def _below(self, folder: str) -> list[str]:
        self._budget.spend(1 + len(self._changed) // 32)
        prefix = f"{folder.rstrip('/')}/"
        return [path for path in self._changed if path.startswith(prefix)]

    def _on_disk(self, path: str) -> Entry:
        if path not in self._seen:
            self._budget.spend(2 + path.count("/"))
            self._seen[path] = self._look(path)
        return self._seen[path]

    def _look(self, path: str) -> Entry:
        top, name, *deeper = [*path.split("/")[1:], ""]
        if top == "dev" and name in _DEVICES:
            if name == "shm":
                return FOLDER if len(deeper) == 1 else ABSENT if self._environment.sandboxed else ANYTHING
            return Entry("file", "") if name == "null" else ANYTHING
        if top == "proc" and name:
            return (
                ANYTHING
                if name in ("self", "sys", "net") or name.isdigit() or os.path.lexists(f"/proc/{name}")
                else ABSENT
            )
        if (found := self._environment.status(path)) is None:
            return FOLDER if self._environment.exists(path) else ABSENT
        return FOLDER if stat.S_ISDIR(found.st_mode) else Entry("file", executable=bool(found.st_mode & 0o111))


def _ancestors(path: str) -> list[str]:
    folders = []
    while len(path) > 1:
        path = path.rpartition("/")[0] or "/"
        folders.append(path)
    return folders


def _visible(name: str, pattern: str) -> bool:
    return matches(name, pattern) is not False and (not name.startswith(".") or pattern.startswith("."))
