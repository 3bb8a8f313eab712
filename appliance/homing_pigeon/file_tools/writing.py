"""`write_file` and `edit_file`."""

import io
from collections.abc import Sequence

from homing_pigeon.disclosure.redaction import MARK, Redactor
from homing_pigeon.file_tools.access import NEEDS_FULL, FileAccess, ToolAnswer
from homing_pigeon.file_tools.marks import refuse_new_marks
from homing_pigeon.protocol.file_jobs import EditFile, WriteFile
from homing_pigeon.workspaces.files import FileError
from homing_pigeon.workspaces.plain_text import is_text, refuse_utf16

MAX_EDIT_BYTES = 16 * 1024 * 1024  # an edit holds the file in memory
_TOO_LARGE = f"edit_file takes and makes files of up to {MAX_EDIT_BYTES} bytes; use a script"


def write_file(access: FileAccess, request: WriteFile) -> ToolAnswer:
    path, content = access.files.resolve(request.path), request.text.encode()
    created = access.files.stat(path) is None
    _store(access, path, content)
    text = f"{'Created' if created else 'Replaced'} {request.path} ({len(content)} bytes).\n"
    return ToolAnswer(text, {"file": {"path": request.path, "size": len(content), "created": created}})


def edit_file(access: FileAccess, request: EditFile) -> ToolAnswer:
    """Under `redacted`, `old` is looked for only between the secrets, so no answer depends on what they are."""
    path = access.files.resolve(request.path)
    access.check_change(path, 0)
    parts = _split_at_secrets(_whole_file(access, path), access.redactor)
    visible = parts[::2]
    old, new = _with_line_ends(visible, request.old.encode(), request.new.encode())
    count = sum(part.count(old) for part in visible)
    _require_match(request, old, visible, count)
    if sum(map(len, parts)) + count * (len(new) - len(old)) > MAX_EDIT_BYTES:
        raise FileError(request.path, _TOO_LARGE)

    first = next(index for index, part in enumerate(visible) if old in part)
    line = 1 + sum(part.count(b"\n") for part in (*parts[: 2 * first], visible[first].partition(old)[0]))
    edited = [part if index % 2 else part.replace(old, new) for index, part in enumerate(parts)]
    content = b"".join(edited)
    if access.redactor and len(parts) > 1 and not _still_hidden(edited, content, access.redactor):
        cause = "this changes the text by which a secret is recognised, and so would show it. Nothing was changed"
        raise FileError(request.path, cause)
    _store(access, path, content)
    where = f"1 match, at line {line}" if count == 1 else f"{count} matches, from line {line} on"
    about = {"path": request.path, "replacements": count, "line": line}
    return ToolAnswer(f"Edited {request.path}: replaced {where}.\n", {"file": about})


def _store(access: FileAccess, path: str, content: bytes) -> None:
    access.check_change(path, len(content))
    refuse_new_marks(access.files, path, source := io.BytesIO(content))
    access.files.write(path, source)


def _whole_file(access: FileAccess, path: str) -> bytes:
    with access.open(path) as file:
        content = file.read(MAX_EDIT_BYTES + 1)
    if len(content) > MAX_EDIT_BYTES:
        raise FileError(path, _TOO_LARGE)
    refuse_utf16(content, path)
    if access.redactor and not is_text(content):
        raise FileError(path, f"it is not text, and {NEEDS_FULL}")
    return content


def _split_at_secrets(content: bytes, redactor: Redactor | None) -> list[bytes]:
    """The content in parts: visible text at even places, and a secret between each two."""
    edges = [edge for secret in redactor.find(content) for edge in (secret.start, secret.end)] if redactor else []
    return [content[start:end] for start, end in zip([0, *edges], [*edges, len(content)], strict=True)]


def _with_line_ends(visible: Sequence[bytes], old: bytes, new: bytes) -> tuple[bytes, bytes]:
    """Text that was typed with LF, as a file with CRLF has it."""
    crlf = sum(part.count(b"\r\n") for part in visible)
    if not crlf or b"\r" in old + new:
        return old, new
    only_crlf = crlf == sum(part.count(b"\n") for part in visible)
    if only_crlf or not any(old in part for part in visible):
        return old.replace(b"\n", b"\r\n"), new.replace(b"\n", b"\r\n")
    return old, new


def _require_match(request: EditFile, old: bytes, visible: Sequence[bytes], count: int) -> None:
    if count == 0 and MARK.search(old):
        cause = "`old` holds a [REDACTED:...] mark, which is not in the file. Edit the text on one side of it at a time"
    elif count == 0:
        cause = "`old` is not in the file. Read it again, and copy the text exactly, with its spaces"
    elif request.replace_all:
        return
    elif count > 1 or any(part.find(old) != part.rfind(old) for part in visible):  # two matches may overlap
        cause = f"`old` is in the file {max(count, 2)} times. Give more of the text around it, or set `replace_all`"
    else:
        return
    raise FileError(request.path, f"{cause}. Nothing was changed")


def _still_hidden(parts: Sequence[bytes], content: bytes, redactor: Redactor) -> bool:
    """Whether every secret of the old file lies within one that is found in the new."""
    found, position, covered = iter(redactor.find(content)), 0, range(0)
    for index, part in enumerate(parts):
        start, position = position, position + len(part)
        while index % 2 and covered.stop < position and (secret := next(found, None)):
            covered = range(secret.start, secret.end)
        if index % 2 and not (start in covered and position <= covered.stop):
            return False
    return True
