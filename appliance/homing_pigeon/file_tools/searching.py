"""`search_files`: the lines that match a pattern. It sees only redacted text, and takes linear time."""

import codecs
import re
import time
from collections.abc import Iterable, Iterator
from itertools import chain, islice, repeat, takewhile
from typing import Any

from homing_pigeon.file_tools.access import MAX_ITEMS, FileAccess, ShownEntry, TextBudget, ToolAnswer
from homing_pigeon.file_tools.prefilter import Group, prefiltered
from homing_pigeon.file_tools.recent_texts import MOST_FILE_BYTES, recent_texts
from homing_pigeon.file_tools.selection import Selection, left_out
from homing_pigeon.protocol.file_jobs import SearchFiles
from homing_pigeon.workspaces.files import FileEntry, FileError, ReadListed
from homing_pigeon.workspaces.plain_text import BinaryContent, is_text

_SHOWN_BYTES = 400  # of a long line, around its match
_GROUP_FILES = 32
_SEES_FILE_ENDS = re.compile(r"\\[Az]|\(\?\w*-")  # such a pattern cannot be tried on several files at once
_LONGEST_LINE = 4 * 1024 * 1024  # a longer one is searched in parts


def search_files(access: FileAccess, request: SearchFiles) -> ToolAnswer:
    regex = _compile(request.pattern)
    selection = Selection(access, request)
    budget = TextBudget(request.max_chars, access.max_text_bytes, MAX_ITEMS)
    matches: list[dict[str, Any]] = []
    binary: list[str] = []
    unreadable: list[str] = []
    searched = 0
    with access.files.reader() as read_listed:
        texts = _Texts(access, read_listed)
        groups = (Group(files, texts.wholes(files)) for files in _groups(selection))
        sees_ends = _SEES_FILE_ENDS.search(request.pattern)
        for group, may_match in zip(groups, repeat(True)) if sees_ends else prefiltered(groups, regex):
            access.check_stop()
            if not may_match and None not in group.texts:
                searched += len(group.files)
                continue
            files = zip(map(access.shown, group.files), group.texts, strict=True)
            for entry, small in takewhile(lambda _file: not budget.full, files):
                access.check_stop()
                if small is None:
                    blocks: Iterable[bytes] = texts.blocks(entry)
                else:
                    blocks = [small] if small and may_match else []
                try:
                    for number, text in _matching_lines(blocks, regex):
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


def _groups(selection: Selection) -> Iterator[list[FileEntry]]:
    files = chain.from_iterable([each for each in entries if each.type == "file"] for entries in selection.by_folder())
    while group := list(islice(files, _GROUP_FILES)):
        yield group


class _Texts:
    """Reads files as the view shows them, with LF ends and no byte-order mark."""

    def __init__(self, access: FileAccess, read_listed: ReadListed) -> None:
        self._access, self._read = access, read_listed
        self._stamp = access.redactor.stamp if access.redactor else ""
        self._began_ns = time.time_ns()

    def wholes(self, files: list[FileEntry]) -> list[bytes | None]:
        """The text of each small file. None for any other, for which `blocks` gives the text or the cause."""
        self._access.check_stop()
        kept, may_read = recent_texts.get(self._stamp, [file.status for file in files]), self._access.may_read
        if may_read is None and None not in kept:
            return kept
        texts: list[bytes | None] = []
        for file, text in zip(files, kept, strict=True):
            if may_read and not may_read(file.path):
                texts.append(None)
            else:
                texts.append(self._read_whole(file) if text is None else text)
        return texts

    def _read_whole(self, file: FileEntry) -> bytes | None:
        access = self._access
        if file.status.st_size > MOST_FILE_BYTES or (text := self._read(file)) is None or not is_text(text):
            return None
        if access.redactor:
            access.check_stop()
            text = b"".join(access.redacted(iter([text])))
        text = _with_lf(text.removeprefix(codecs.BOM_UTF8))
        recent_texts.add(self._stamp, file.status, text, self._began_ns)
        return text

    def blocks(self, entry: ShownEntry) -> Iterator[bytes]:
        """A text of any size, in runs of whole lines."""
        with self._access.open(entry.real.path) as file:
            yield from _blocks(self._access.shown_text(file, entry.path))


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
            yield _with_lf(held[:cut])
            held = held[cut:]
    if held:
        yield held


def _with_lf(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n") if b"\r" in text else text  # looking for one byte is far quicker


def _around(line: bytes, position: int) -> str:
    start = max(0, min(position - _SHOWN_BYTES // 4, len(line) - _SHOWN_BYTES))
    text = line[start : start + _SHOWN_BYTES].decode(errors="replace")
    return "..." * (start > 0) + text + "..." * (start + _SHOWN_BYTES < len(line))
