"""`list_tree` and `get_files`: describe a workspace for a transfer, and give out its files in pieces."""

import base64
import hashlib
import json
from collections.abc import Iterator
from itertools import islice
from typing import Any, BinaryIO

from homing_pigeon.file_tools.access import NEEDS_FULL, FileAccess, ShownEntry, ToolAnswer
from homing_pigeon.protocol.file_jobs import GetFiles, ListTree, Piece
from homing_pigeon.system import fs
from homing_pigeon.workspaces.files import FileError, version_of
from homing_pigeon.workspaces.plain_text import BinaryContent, text_chunks

_PAGE_BYTES = 512 * 1024  # of JSON, which every transport carries
_HOLDS_A_SECRET = "it holds a secret, and comes only under the `full` view (max_result_view)"
_MOST_REMEMBERED = 64
_clean: dict[object, None] = {}  # large files that passed, so that each of their pieces needs no new scan


def list_tree(access: FileAccess, request: ListTree) -> ToolAnswer:
    """The cursor is a count. A name would be compared with the real names, and so would tell a secret one."""
    entries: list[dict[str, Any]] = []
    members: dict[str, Any] = {"entries": entries, "piece_bytes": access.max_content_bytes}
    room = min(_PAGE_BYTES, access.max_answer_bytes)
    for entry, withheld in islice(_walk(access), request.after, None):
        about = _describe(access, entry) | ({"withheld": withheld} if withheld else {})
        if (room := room - len(json.dumps(about)) - 2) < 0 and entries:
            members["next"] = request.after + len(entries)
            break
        entries.append(about)
    return ToolAnswer(f"Listed {len(entries)} entries.\n", members)


def get_files(access: FileAccess, request: GetFiles) -> ToolAnswer:
    if not access.max_content_bytes:
        raise FileError("get_files", "the owner lets no file come home (max_output_file_bytes)")
    pieces: list[dict[str, Any]] = []
    content_room, room, given = access.max_content_bytes, access.max_answer_bytes, 0
    for piece in request.pieces:
        room -= len(json.dumps(piece.path)) + 300  # its other members, or the reason for leaving it out
        if (most := min(content_room - given, room * 3 // 4)) <= 0:
            break
        try:
            content = _read_piece(access, piece, min(piece.length, most))
        except FileError as error:
            pieces.append({"path": piece.path, "omitted": error.cause})
            continue
        encoded = base64.b64encode(content).decode()
        pieces.append({"path": piece.path, "offset": piece.offset, "content_b64": encoded})
        room, given = room - len(encoded), given + len(content)
    return ToolAnswer(f"Gave {given} bytes of {len(pieces)} files.\n", {"pieces": pieces})


def _walk(access: FileAccess) -> Iterator[tuple[ShownEntry, str | None]]:
    """Each entry, depth first, with the reason if its name or its children cannot be given."""
    pending = access.children("")[::-1]
    while pending:
        entry, withheld = pending.pop(), None
        target = entry.real.target or ""
        if entry.path != entry.real.path or access.shown_name(target) != target:
            withheld = "its name or target holds a secret or a control character, or is not UTF-8"
        elif entry.real.type == "folder":
            try:
                pending += access.children(entry.path)[::-1]
            except FileError as error:
                withheld = error.cause
        yield entry, withheld


def _describe(access: FileAccess, entry: ShownEntry) -> dict[str, Any]:
    real = entry.real
    about = {"path": entry.path, "type": real.type, "mode": real.mode, "mtime_ns": max(0, real.mtime_ns)}
    if real.target is not None:
        about["target"] = access.shown_name(real.target)
    elif real.type == "file":
        about["size"] = real.size
        try:
            # A digest is as good as the content to one who can guess a weak password, so it needs the same view.
            with access.open(real.path) as file:
                _require_showable(access, file, entry.path)
                digest = hashlib.sha384()
                for chunk in access.chunks(file):
                    digest.update(chunk)
                about["sha384"] = digest.hexdigest()
        except FileError as error:
            about["withheld"] = error.cause
    return about


def _read_piece(access: FileAccess, piece: Piece, length: int) -> bytes:
    with access.open(piece.path) as file:
        before = _identity(file)
        _require_showable(access, file, piece.path)
        content = fs.pread(file.fileno(), length, piece.offset) if piece.offset < before[2] else b""
        if _identity(file) != before:
            raise FileError(piece.path, "it changed while it was read; try again")
        return content


def _require_showable(access: FileAccess, file: BinaryIO, path: str) -> None:
    """Under `redacted` a file is given only if it is text with nothing to redact, since a copy must be exact."""
    key = (access.redactor, identity := _identity(file))
    if access.redactor is None or key in _clean:
        return
    families: set[str] = set()
    try:
        for _ in access.redactor.stream(text_chunks(access.chunks(file), path), families):
            if families:
                raise FileError(path, _HOLDS_A_SECRET)
    except BinaryContent:
        raise FileError(path, NEEDS_FULL) from None
    file.seek(0)
    if identity[2] > access.max_content_bytes:
        if len(_clean) >= _MOST_REMEMBERED:
            _clean.clear()
        _clean[key] = None


def _identity(file: BinaryIO) -> tuple[int, ...]:
    return version_of(fs.fstat(file.fileno()))
