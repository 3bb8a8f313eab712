"""Tell text from binary content, in which a redactor would miss secrets."""

import codecs
import re
from collections.abc import Iterator

from homing_pigeon.workspaces.errors import FileError

_CONTROL = re.compile(rb"[\x01-\x07\x0e-\x1a\x1c-\x1f]")


class BinaryContent(FileError):
    """A file that is not text, where only text will do."""

    def __init__(self, path: str) -> None:
        super().__init__(path, "it is not text")


def text_chunks(chunks: Iterator[bytes], path: str) -> Iterator[bytes]:
    """Pass chunks on while they are text: no NUL, and either UTF-8 or free of control characters, as Latin-1 is."""
    decoder, is_utf8 = codecs.getincrementaldecoder("utf-8")(), True
    for chunk in chunks:
        try:
            if is_utf8:
                decoder.decode(chunk)
        except UnicodeDecodeError:
            is_utf8 = False
        if b"\0" in chunk or (not is_utf8 and _CONTROL.search(chunk)):
            raise BinaryContent(path)
        yield chunk


def refuse_utf16(start: bytes, path: str) -> None:
    """Raises FileError, with the way out, for a file that starts as Windows programs start UTF-16."""
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise FileError(path, "it is UTF-16, and only UTF-8 is taken; convert it with `iconv -f UTF-16 -t UTF-8`")


def is_text(content: bytes) -> bool:
    if content.isascii():  # as most files are, and far quicker to tell
        return b"\0" not in content
    try:
        next(text_chunks(iter([content]), ""))
    except BinaryContent:
        return False
    return True
