"""`put_files`: take files in pieces, folders and links into a workspace."""

import hashlib
import io
from contextlib import suppress
from typing import BinaryIO

from homing_pigeon.disclosure.redaction import Redactor
from homing_pigeon.file_tools.access import FileAccess, ToolAnswer
from homing_pigeon.file_tools.marks import refuse_new_marks
from homing_pigeon.protocol.file_jobs import PutFiles, SentEntry
from homing_pigeon.workspaces.files import FileError
from homing_pigeon.workspaces.partial import PartialFiles, check_digest


def put_files(
    access: FileAccess, request: PutFiles, partial: PartialFiles, room: int, redactor: Redactor
) -> ToolAnswer:
    """One entry that is refused does not stop the others.

    `partial` may hold `room` bytes. `redactor` finds the secrets that a mark must not replace, under any view.
    """
    received: dict[str, int] = {}
    refused: dict[str, str] = {}
    for entry in request.entries:
        access.check_stop()
        try:
            access.check_change(entry.path, None if entry.type == "folder" else entry.size)
            if entry.type == "folder":
                access.files.make_folder(entry.path, entry.mode | 0o700)  # or its files could not follow
            elif entry.target is not None:
                access.files.link(entry.path, entry.target)
            elif (have := _put_piece(access, entry, partial, room, redactor)) < entry.size:
                received[entry.path] = have
        except FileError as error:
            refused[entry.path] = error.cause
    done = len(request.entries) - len(received) - len(refused)
    text = f"Put {done} entries in place; {len(received)} are not whole yet, and {len(refused)} were refused.\n"
    return ToolAnswer(text, {"received": received, "refused": refused})


def _put_piece(access: FileAccess, entry: SentEntry, partial: PartialFiles, room: int, redactor: Redactor) -> int:
    """How many of the file's bytes the box now has."""
    sha384 = entry.sha384 or ""
    if len(entry.content) == entry.size:
        check_digest(entry.path, hashlib.sha384(entry.content).hexdigest(), sha384)
        _place(access, entry, io.BytesIO(entry.content), redactor)
        return entry.size
    if partial.size() + len(entry.content) > room:
        raise FileError(entry.path, "this key's unfinished files would pass max_workspace_bytes; they expire in a day")
    have = partial.add(sha384, entry.offset, entry.content)
    if have > entry.size:
        raise FileError(entry.path, "more bytes have come for that digest than its size")
    if have == entry.size:
        with partial.take(sha384, entry.path) as content:
            _place(access, entry, content, redactor)
    return have


def _place(access: FileAccess, entry: SentEntry, content: BinaryIO, redactor: Redactor) -> None:
    try:
        refuse_new_marks(access.files, entry.path, content)
    except FileError:
        # A tree may hold marks of its own, in logs or tests. They do harm only where they replace a secret.
        if _holds_a_secret(access, entry.path, redactor):
            raise
    access.files.write(entry.path, content, entry.mode, entry.mtime_ns)


def _holds_a_secret(access: FileAccess, path: str, redactor: Redactor) -> bool:
    families: set[str] = set()
    with suppress(FileError), access.files.open(path) as file:
        return any(families for _ in redactor.stream(access.chunks(file), families))
    return False
