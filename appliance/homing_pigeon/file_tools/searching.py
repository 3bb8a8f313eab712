"""`search_files`: the lines that match a pattern. It sees only redacted text, and takes linear time."""

import codecs
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, takewhile
from typing import Any, BinaryIO

from homing_pigeon.file_tools.access import MAX_ITEMS, FileAccess, ShownEntry, TextBudget, ToolAnswer
from homing_pigeon.file_tools.recent_texts import MOST_FILE_BYTES, recent_texts
from homing_pigeon.file_tools.selection import Selection, left_out
from homing_pigeon.protocol.file_jobs import SearchFiles
from homing_pigeon.workspaces.files import FileEntry, FileError
from homing_pigeon.workspaces.plain_text import BinaryContent

_SHOWN_BYTES = 400  # of a long line, around its match
_MOST_BLOCKS = 4
_GROUP_FILES = 24
_SEES_FILE_ENDS = re.compile(r"\\[Az]|\(\?\w*-")  # such a pattern cannot be tried on several files at once
_LONGEST_LINE = 4 * 1024 * 1024  # a longer one is searched in parts


def search_files(access: FileAccess, request: SearchFiles) -> ToolAnswer:
    regex = _compile(request.pattern)
    selection = Selection(access, request)
    budget = TextBudget(request.max_chars, access.max_text_bytes, MAX_ITEMS)
    matches: list[dict[str, Any]] = []
    binary: list[str] = []
    unreadable: list[str] = []
    searched, may_join = 0, not _SEES_FILE_ENDS.search(request.pattern)
    with access.files.opener() as open_listed:
        texts = _Texts(access, open_listed)
        for group in _groups(selection):
            if may_join and texts.surely_lack(group, regex):
                searched += len(group)
                continue
            for entry in takewhile(lambda _entry: not budget.full, group):
                try:
                    for number, text in _matching_lines(texts.blocks(entry), regex):
                        if not budget.add(f"{entry.path}:{number}:{text}\n"):
                            break
                        matches.append({"path": entry.path, "line": number, "text": text})
                    searched += 1
                except FileError as error:
                    (binary if isinstance(error, BinaryContent) else unreadable).append(entry.path)
            if budget.full:
                break
    notes = [*selection.notes(), *left_out("Not text", binary), *left_out("Could not be read", unreadable)]
    if budget.full:
        notes.append(f"There are more than these {len(matches)} matches. Narrow the `pattern`, `path` or `glob`.")
    elif not matches:
        notes.insert(0, f"No line matches. Files searched: {searched}.")
    return ToolAnswer(budget.text, {"matches": matches, "truncated": budget.full}, notes)


def _compile(pattern: str) -> Any:
    import re2

    options = re2.Options()
    options.log_errors, options.never_nl, options.never_capture = False, True, True
    try:
        return re2.compile(f"(?m){pattern}".encode(), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace").replace("(?m)", "", 1)
        advice = "put \\ before a ( [ { * + ? or . that is meant as itself; RE2 has no lookaround or backreference"
        raise FileError("pattern", f"{cause}; {advice}") from None


def _groups(selection: Selection) -> Iterator[list[ShownEntry]]:
    files = (entry for entry in selection if entry.real.type == "file")
    while group := list(islice(files, _GROUP_FILES)):
        yield group


class _Texts:
    """Reads files as the view shows them, in blocks of whole lines."""

    def __init__(self, access: FileAccess, open_listed: Callable[[FileEntry], tuple[BinaryIO, os.stat_result]]) -> None:
        self._access, self._open = access, open_listed
        self._stamp = access.redactor.stamp if access.redactor else ""

    def surely_lack(self, group: list[ShownEntry], regex: Any) -> bool:
        """Whether all these files were read lately and none has a match. One call for all saves half the time."""
        texts = []
        for entry in group:
            try:
                self._access.check_read(entry.real.path)
            except FileError:
                return False
            if (text := recent_texts.get(self._stamp, entry.real.status)) is None:
                return False
            texts.append(text)
        self._access.check_stop()
        return not regex.search(b"\n".join(texts))

    def blocks(self, entry: ShownEntry) -> Iterable[bytes]:
        self._access.check_stop()
        self._access.check_read(entry.real.path)
        if (text := recent_texts.get(self._stamp, entry.real.status)) is not None:
            return [text] if text else []
        now = time.time_ns()
        file, status = self._open(entry.real)
        streamed = self._stream(file, entry.path)
        if status.st_size > MOST_FILE_BYTES:
            return streamed
        # A file can grow while it is read, so only so many blocks are held.
        if len(blocks := tuple(islice(streamed, _MOST_BLOCKS))) == _MOST_BLOCKS:
            return chain(blocks, streamed)
        recent_texts.add(self._stamp, status, text := b"".join(blocks), now)
        return [text] if text else []

    def _stream(self, file: BinaryIO, path: str) -> Iterator[bytes]:
        with file:
            yield from _blocks(self._access.shown_text(file, path))


def _matching_lines(blocks: Iterable[bytes], regex: Any) -> Iterator[tuple[int, str]]:
    """Each matching line once, with its number. Many lines are searched at a time."""
    number, answered, previous, counted = 1, 0, b"", 0
    for block in blocks:
        number += previous.count(b"\n", counted)  # not at its own end, since most files have no further block
        previous, position, counted = block, 0, 0
        stop = len(block) - block.endswith(b"\n")
        while position <= stop and (match := regex.search(block, position, stop)):
            start = block.rfind(b"\n", 0, match.start()) + 1
            position = block.find(b"\n", match.start()) + 1 or len(block) + 1
            number, counted = number + block.count(b"\n", counted, start), start
            if number > answered:
                yield (answered := number), _around(block[start : position - 1], match.start() - start)


def _blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Runs of whole lines with LF ends and no byte-order mark."""
    held, mark = b"", codecs.BOM_UTF8
    for chunk in filter(None, chunks):
        held, mark = held + chunk.removeprefix(mark), b""
        cut = held.rfind(b"\n") + 1 or (len(held) if len(held) > _LONGEST_LINE else 0)
        if cut:
            block = held[:cut]
            yield block.replace(b"\r\n", b"\n") if b"\r" in block else block  # looking for one byte is far quicker
            held = held[cut:]
    if held:
        yield held


def _around(line: bytes, position: int) -> str:
    start = max(0, min(position - _SHOWN_BYTES // 4, len(line) - _SHOWN_BYTES))
    text = line[start : start + _SHOWN_BYTES].decode(errors="replace")
    return "..." * (start > 0) + text + "..." * (start + _SHOWN_BYTES < len(line))
