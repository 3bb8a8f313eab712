"""Choose the entries that a listing or a search covers."""

from collections import deque
from collections.abc import Iterable, Iterator

from homing_pigeon.file_tools.access import FileAccess, ShownEntry
from homing_pigeon.protocol.file_jobs import ListFiles
from homing_pigeon.workspaces.files import EntryFilter, FileError, MissingFile
from homing_pigeon.workspaces.globs import glob_matcher

# Large, made by tools, and rarely what is looked for. They are entered only if `path` or `glob` names them.
GENERATED = frozenset((".git", ".hg", ".svn", "node_modules", ".venv", "venv", "__pycache__", ".tox", ".mypy_cache"))
_MOST_NAMED = 5


class Selection:
    """The entries below `path` that match `glob`, those nearest the top first, so that a cut answer is an overview."""

    def __init__(self, access: FileAccess, request: ListFiles, wanted: EntryFilter | None = None) -> None:
        self._access, self._request, self._wanted = access, request, wanted
        self._passed_over: list[str] = []
        self._unreadable: list[str] = []
        try:
            self._matches = glob_matcher(request.glob) if request.glob else None
        except ValueError as error:
            raise FileError("glob", str(error)) from None

    def __iter__(self) -> Iterator[ShownEntry]:
        files, matches = self._access.files, self._matches
        if (top := files.stat(files.resolve(self._request.path))) is None:
            raise MissingFile(self._request.path, "there is no such file or folder")
        start = self._access.shown_name(top.path)
        if top.type != "folder":
            yield ShownEntry(start, top)
            return
        pending: deque[Iterable[ShownEntry]] = deque([self._access.children(top.path, self._wanted)])
        while pending:
            for entry in pending.popleft():
                if not matches or matches(entry.path) or (start and matches(entry.path.removeprefix(f"{start}/"))):
                    yield entry
                if entry.real.type == "folder":
                    pending.append(self._inside(entry))

    def notes(self) -> list[str]:
        return [
            *left_out("Not entered, unless given as `path`", self._passed_over),
            *left_out("Could not be read", self._unreadable),
        ]

    def _inside(self, folder: ShownEntry) -> Iterator[ShownEntry]:
        name = folder.path.rpartition("/")[2]
        if name in GENERATED and name not in self._request.glob.split("/"):
            self._passed_over.append(folder.path)
            return
        try:
            yield from self._access.children(folder.real.path, self._wanted)
        except FileError:
            self._unreadable.append(folder.path)


def left_out(why: str, paths: list[str]) -> list[str]:
    """A note that names the first few of these paths, or no note if there are none."""
    more = f" and {len(paths) - _MOST_NAMED} more" if len(paths) > _MOST_NAMED else ""
    return [f"{why}: {', '.join(paths[:_MOST_NAMED])}{more}."] if paths else []
