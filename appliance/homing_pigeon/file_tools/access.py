"""What one file job may see, change and send back."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple

from homing_pigeon.disclosure.redaction import Redactor
from homing_pigeon.text import one_line
from homing_pigeon.workspaces.files import FileEntry, FileError, WorkspaceFiles
from homing_pigeon.workspaces.plain_text import text_chunks

CHUNK_BYTES = 256 * 1024
MAX_ITEMS = 5000  # names or matches in one answer; a message may hold only 10,000 objects
NEEDS_FULL = "binary content needs the `full` view, which the owner can give this key with max_result_view"


_redacted_name = lru_cache(maxsize=8192)(Redactor.text)  # each listing and search meets the same names again


@dataclass(frozen=True)
class ToolAnswer:
    text: str = ""  # the result's `stdout`
    members: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # what was left out, and how to get it


class ShownEntry(NamedTuple):
    path: str  # as the sender may see it. Globs, order and output all use this, never the real name.
    real: FileEntry


@dataclass(frozen=True)
class FileAccess:
    files: WorkspaceFiles
    redactor: Redactor | None  # None under the `full` view
    max_text_bytes: int  # of an answer's text
    max_content_bytes: int  # of the file content in one answer
    max_answer_bytes: int  # of all its members, as JSON
    check_stop: Callable[[], None]  # raises once the job is cancelled or out of time
    may_read: Callable[[str], bool] | None  # whether that file's content may leave the box. None: that of any may
    # Raises FileError unless that file may get that size, or with None be a folder.
    check_change: Callable[[str, int | None], None]

    def check_read(self, path: str) -> None:
        if self.may_read and not self.may_read(path):
            raise FileError(path, "this key may not bring it home (allowed_outputs)")

    def open(self, path: str) -> BinaryIO:
        self.check_read(path)
        return self.files.open(path)

    def shown_name(self, name: str) -> str:
        name = one_line(name, len(name)) if not name.isprintable() else name
        return _redacted_name(self.redactor, name) if self.redactor else name

    def shown(self, entry: FileEntry) -> ShownEntry:
        return ShownEntry(self.shown_name(entry.path), entry)

    def children(self, path: str) -> list[ShownEntry]:
        return list(map(self.shown, self.in_shown_order(path)))

    def in_shown_order(self, path: str) -> list[FileEntry]:
        """A folder's entries by shown name. The order of the real names would tell a secret one letter by letter."""
        self.check_stop()
        entries = self.files.children(path)
        paths = [entry.path for entry in entries]
        if (not self.redactor and "".join(paths).isprintable()) or list(map(self.shown_name, paths)) == paths:
            return entries
        return sorted(entries, key=lambda entry: (self.shown_name(entry.path), hash(entry.path)))

    def shown_text(self, file: BinaryIO, path: str) -> Iterator[bytes]:
        """A whole text file as the view shows it, with its lines in place. Raises BinaryContent on the way."""
        return self.redacted(text_chunks(self.chunks(file), path))

    def redacted(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Text as the view shows it, with its lines in place. The caller must have checked that it is text."""
        return self.redactor.stream(chunks, set(), keep_lines=True) if self.redactor else chunks

    def chunks(self, file: BinaryIO) -> Iterator[bytes]:
        while chunk := file.read(CHUNK_BYTES):
            self.check_stop()
            yield chunk


class TextBudget:
    """Collects whole lines for an answer, up to the sender's limit in characters and the box's in bytes."""

    def __init__(self, max_chars: int | None, max_bytes: int, max_lines: int | None = None) -> None:
        self._max_lines = max_lines
        self.lines: list[str] = []
        self.full = False
        self._chars, self._bytes = max_chars or max_bytes, max_bytes

    def add(self, line: str) -> bool:
        """False, from then on, once a line does not fit."""
        size = len(line.encode())
        self.full = self.full or len(line) > self._chars or size > self._bytes or len(self.lines) == self._max_lines
        if not self.full:
            self._chars, self._bytes = self._chars - len(line), self._bytes - size
            self.lines.append(line)
        return not self.full

    def add_all(self, lines: list[str]) -> bool:
        """Add lines until one does not fit, and say whether all did."""
        size = len((text := "".join(lines)).encode())
        if self.full or self._max_lines is not None or len(text) > self._chars or size > self._bytes:
            return all(map(self.add, lines))
        self._chars, self._bytes = self._chars - len(text), self._bytes - size
        self.lines += lines
        return True

    def start_of(self, line: str) -> str:
        """As much of a line as would fit."""
        return line[: self._chars].encode()[: self._bytes].decode(errors="ignore")

    @property
    def text(self) -> str:
        return "".join(self.lines)
