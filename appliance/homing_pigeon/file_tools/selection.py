"""Choose the entries that a listing or a search covers."""

from collections import deque
from collections.abc import Iterator
from itertools import chain

from homing_pigeon.file_tools.access import FileAccess, ShownEntry
from homing_pigeon.protocol.file_jobs import ListFiles
from homing_pigeon.workspaces.files import FileEntry, FileError, MissingFile
from homing_pigeon.workspaces.globs import glob_matcher

# Large, made by tools, and rarely what is looked for. They are entered only if `path` or `glob` names them.
GENERATED = frozenset((".git", ".hg", ".svn", "node_modules", ".venv", "venv", "__pycache__", ".tox", ".mypy_cache"))
_MOST_NAMED = 5


class Selection:
    """The entries below `path` that match `glob`, those nearest the top first, so that a cut answer is an overview."""

    def __init__(self, access: FileAccess, request: ListFiles) -> None:
        self._access, self._request = access, request
        self._passed_over: list[str] = []
        self._unreadable: list[str] = []
        try:
            self._matches = glob_matcher(request.glob) if request.glob else None
        except ValueError as error:
            raise FileError("glob", str(error)) from None

    def __iter__(self) -> Iterator[ShownEntry]:
        return map(self._access.shown, chain.from_iterable(self.by_folder()))

    def by_folder(self) -> Iterator[list[FileEntry]]:
        """The same entries under their real names, for a caller that will name few of them to the sender."""
        files = self._access.files
        if (top := files.stat(files.resolve(self._request.path))) is None:
            raise MissingFile(self._request.path, "there is no such file or folder")
        if top.type != "folder":
            yield [top]
            return
        start = self._access.shown_name(top.path)
        entries, pending = self._access.in_shown_order(top.path), deque[FileEntry]()
        while True:
            yield self._matching(entries, start)
            pending += [entry for entry in entries if entry.type == "folder"]
            if not pending:
                return
            entries = self._inside(self._access.shown(pending.popleft()))

    def notes(self) -> list[str]:
        return [
            *left_out("Not entered, unless given as `path`", self._passed_over),
            *left_out("Could not be read", self._unreadable),
        ]

    def _matching(self, entries: list[FileEntry], start: str) -> list[FileEntry]:
        if not (matches := self._matches):
            return entries
        return [
            real
            for path, real in map(self._access.shown, entries)
            if matches(path) or (start and matches(path.removeprefix(f"{start}/")))
        ]

    def _inside(self, folder: ShownEntry) -> list[FileEntry]:
        name = folder.path.rpartition("/")[2]
        if name in GENERATED and name not in self._request.glob.split("/"):
            self._passed_over.append(folder.path)
            return []
        try:
            return self._access.in_shown_order(folder.real.path)
        except FileError:
            self._unreadable.append(folder.path)
            return []


def left_out(why: str, paths: list[str]) -> list[str]:
    """A note that names the first few of these paths, or no note if there are none."""
    more = f" and {len(paths) - _MOST_NAMED} more" if len(paths) > _MOST_NAMED else ""
    return [f"{why}: {', '.join(paths[:_MOST_NAMED])}{more}."] if paths else []
