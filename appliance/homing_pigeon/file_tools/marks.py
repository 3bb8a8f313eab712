"""Keep redacted text from being written back, where its marks would replace the owner's secrets."""

from collections import Counter
from contextlib import suppress
from typing import BinaryIO

from homing_pigeon.disclosure.redaction import MARK
from homing_pigeon.workspaces.files import FileError, WorkspaceFiles

_CHUNK_BYTES = 256 * 1024
_LONGEST_MARK = 256


def refuse_new_marks(files: WorkspaceFiles, path: str, content: BinaryIO) -> None:
    """Raise FileError if `content` has a mark more often than the file at `path` has it now. Rewinds `content`."""
    marks = count_marks(content)
    content.seek(0)
    if marks:
        with suppress(FileError), files.open(path) as present:
            marks -= count_marks(present)
    if marks:
        raise FileError(
            path,
            "this would put a [REDACTED:...] mark into the file, where a secret belongs. Nothing was written."
            " Use edit_file to change the text around the mark, and the secret stays as it is",
        )


def count_marks(file: BinaryIO) -> Counter[bytes]:
    marks, tail = Counter[bytes](), b""
    while chunk := file.read(_CHUNK_BYTES):
        data = tail + chunk
        marks.update(found[0] for found in MARK.finditer(data) if found.end() > len(tail))
        tail = data[-_LONGEST_MARK:]
    return marks
