"""Finding the few passages of some files that bear on an alert. Archives are read in memory and never unpacked."""

import gzip
import heapq
import io
import logging
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from itertools import islice

log = logging.getLogger(__name__)

MAX_TEXT_BYTES = 2 * 1024 * 1024
MAX_EXPANDED_BYTES = 32 * 1024 * 1024
MAX_MEMBERS = 5000
PASSAGE_CHARS = 1000
PASSAGES = 5

_WORD = re.compile(r"\w{3,60}")
_PASSAGE = re.compile(rf".{{1,{PASSAGE_CHARS}}}(?:\n|\Z)|.{{1,{PASSAGE_CHARS}}}", re.DOTALL)
_HTML = re.compile(rb"\s*<(!doctype html|html)", re.IGNORECASE)


def best_passages(documents: Iterable[tuple[str, str]], words: str) -> str:
    """The passages that share the most with `words`. Long words count for more, since they are more specific."""
    wanted = set(_WORD.findall(words[:4000].lower()))
    passages = ((name, found[0]) for name, text in documents for found in _PASSAGE.finditer(text))
    best = heapq.nlargest(
        PASSAGES, passages, key=lambda each: sum(map(len, wanted.intersection(_WORD.findall(each[1].lower()))))
    )
    return "\n".join(f"From {name[:200]}:\n{passage}" for name, passage in best)


def documents_in(name: str, content: bytes) -> Iterator[tuple[str, str]]:
    """The texts of a file: itself, or the members of a zip or gzipped tar."""
    try:
        for member, data in islice(_members(content), MAX_MEMBERS):
            if b"\0" not in data and not data.startswith(b"%PDF"):
                yield f"{name}/{member}".rstrip("/"), _text_of(data)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        log.warning("the source %s is not read to its end: %s", name, error)


def _members(content: bytes) -> Iterator[tuple[str, bytes]]:
    if content.startswith(b"PK\3\4"):
        yield from _zip_members(zipfile.ZipFile(io.BytesIO(content)))
    elif content.startswith(b"\x1f\x8b"):
        expanded = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_EXPANDED_BYTES)
        with tarfile.open(fileobj=io.BytesIO(expanded), mode="r:") as archive:
            for member in islice(archive, MAX_MEMBERS):
                if member.isfile() and not member.issparse():
                    start = member.offset_data
                    yield member.name, expanded[start : start + min(member.size, MAX_TEXT_BYTES)]
    else:
        yield "", content[:MAX_TEXT_BYTES]


def _zip_members(archive: zipfile.ZipFile) -> Iterator[tuple[str, bytes]]:
    room = MAX_EXPANDED_BYTES
    for member in archive.infolist():
        # Only deflate can be expanded a piece at a time.
        if room > 0 and member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            data = archive.open(member).read(MAX_TEXT_BYTES)
            room -= len(data)
            yield member.filename, data


def _text_of(data: bytes) -> str:
    if not _HTML.match(data):
        return data.decode(errors="replace")
    from selectolax.lexbor import LexborHTMLParser

    page = LexborHTMLParser(data)
    page.strip_tags(["script", "style"])
    return page.text(separator=" ")
