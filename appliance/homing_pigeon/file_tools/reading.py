"""`read_file`: some lines of a text file, or a whole picture."""

import base64
import os
import re
from collections.abc import Iterable
from typing import BinaryIO

from homing_pigeon.file_tools.access import NEEDS_FULL, FileAccess, TextBudget, ToolAnswer
from homing_pigeon.protocol.file_jobs import ReadFile
from homing_pigeon.workspaces.files import FileError
from homing_pigeon.workspaces.plain_text import BinaryContent, refuse_utf16

_PICTURE = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)", re.DOTALL
)


def read_file(access: FileAccess, request: ReadFile) -> ToolAnswer:
    with access.open(access.files.resolve(request.path)) as file:
        picture = _PICTURE.match(start := file.read(12))
        file.seek(0)
        if picture:
            return _read_picture(access, request.path, file, f"image/{picture.lastgroup}")
        try:
            return _read_lines(access, request, file)
        except BinaryContent:
            refuse_utf16(start, request.path)
            advice = NEEDS_FULL if access.redactor else "bring it home as a job's output, or look at it with a script"
            raise FileError(request.path, f"it is not UTF-8 text or a picture; {advice}") from None


def _read_picture(access: FileAccess, path: str, file: BinaryIO, media_type: str) -> ToolAnswer:
    if access.redactor:
        raise FileError(path, f"it is a picture, and {NEEDS_FULL}")
    content = file.read(access.max_content_bytes + 1)
    if len(content) > access.max_content_bytes:
        raise FileError(
            path,
            f"the picture is over {access.max_content_bytes} bytes; scale it down with a script, or ask the owner"
            " to raise max_output_file_bytes and max_result_bytes",
        )
    about = {"path": path, "size": len(content), "media_type": media_type}
    text = f"{path}: {media_type}, {len(content)} bytes\n"
    return ToolAnswer(text, {"file": about | {"content_b64": base64.b64encode(content).decode()}})


def _read_lines(access: FileAccess, request: ReadFile, file: BinaryIO) -> ToolAnswer:
    first = max(request.offset, 1)
    # One byte more than can be shown, so that a line which this cut shortens never fits.
    rest, total = _from_line(access.shown_text(file, request.path), first, access.max_text_bytes + 1)
    if first > max(total, 1):
        raise FileError(request.path, f"it has {total} lines, so there is no line {first}")
    wanted = re.findall(r"[^\n]*\n|[^\n]+", rest.decode(errors="replace"))[: request.limit]
    budget, notes = TextBudget(request.max_chars, access.max_text_bytes), []
    if not budget.add_all(wanted) and not budget.lines:
        budget.lines.append(budget.start_of(wanted[0]))
        notes.append(f"Line {first} is too long to show whole. search_files shows a part, and a script any part.")
    if access.redactor and first > 1 and not budget.text.strip():
        notes.append("These lines are blank, or part of a redacted secret that starts above them.")
    following = first + len(budget.lines)
    about = {"path": request.path, "size": os.fstat(file.fileno()).st_size, "total_lines": total}
    about |= {"offset": first, "lines": len(budget.lines)}
    if following <= total:
        about["next_offset"] = following
        notes.append(f"These are lines {first} to {following - 1} of {total}. Read on with offset {following}.")
    return ToolAnswer(budget.text, {"file": about}, notes)


def _from_line(chunks: Iterable[bytes], first: int, room: int) -> tuple[bytes, int]:
    """Up to `room` bytes from the start of line `first`, and the number of lines in all."""
    kept, breaks, last = bytearray(), 0, b"\n"
    for chunk in filter(None, chunks):
        to_skip, count = max(0, first - 1 - breaks), chunk.count(b"\n")
        if to_skip <= count and len(kept) < room:
            kept += chunk.split(b"\n", to_skip)[-1][: room - len(kept)]
        breaks, last = breaks + count, chunk[-1:]
    return bytes(kept), breaks + (last != b"\n")
