"""`search_files`: the lines that match a pattern. It sees only redacted text, and takes linear time."""

import codecs
from collections.abc import Iterable, Iterator
from typing import Any

from homing_pigeon.file_tools.access import MAX_ITEMS, FileAccess, ShownEntry, TextBudget, ToolAnswer
from homing_pigeon.file_tools.selection import Selection, left_out
from homing_pigeon.protocol.file_jobs import SearchFiles
from homing_pigeon.workspaces.files import FileError
from homing_pigeon.workspaces.plain_text import BinaryContent

_SHOWN_BYTES = 400  # of a long line, around its match
_LONGEST_LINE = 4 * 1024 * 1024  # a longer one is searched in parts


def search_files(access: FileAccess, request: SearchFiles) -> ToolAnswer:
    regex = _compile(request.pattern)
    selection = Selection(access, request)
    budget = TextBudget(request.max_chars, access.max_text_bytes, MAX_ITEMS)
    matches: list[dict[str, Any]] = []
    binary: list[str] = []
    unreadable: list[str] = []
    searched = 0
    for entry in (entry for entry in selection if entry.real.type == "file"):
        try:
            for number, text in _search_file(access, entry, regex):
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


def _search_file(access: FileAccess, entry: ShownEntry, regex: Any) -> Iterator[tuple[int, str]]:
    """Each matching line once, with its number. Many lines are searched at a time."""
    with access.open(entry.real.path) as file:
        number, answered = 1, 0
        for block in _blocks(access.shown_text(file, entry.path)):
            position = counted = 0
            stop = len(block) - block.endswith(b"\n")
            while position <= stop and (match := regex.search(block, position, stop)):
                start = block.rfind(b"\n", 0, match.start()) + 1
                position = block.find(b"\n", match.start()) + 1 or len(block) + 1
                number, counted = number + block.count(b"\n", counted, start), start
                if number > answered:
                    yield (answered := number), _around(block[start : position - 1], match.start() - start)
            number += block.count(b"\n", counted)


def _blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Runs of whole lines with LF ends and no byte-order mark."""
    held, mark = b"", codecs.BOM_UTF8
    for chunk in filter(None, chunks):
        held, mark = held + chunk.removeprefix(mark), b""
        cut = held.rfind(b"\n") + 1 or (len(held) if len(held) > _LONGEST_LINE else 0)
        if cut:
            yield held[:cut].replace(b"\r\n", b"\n")
            held = held[cut:]
    if held:
        yield held


def _around(line: bytes, position: int) -> str:
    start = max(0, min(position - _SHOWN_BYTES // 4, len(line) - _SHOWN_BYTES))
    text = line[start : start + _SHOWN_BYTES].decode(errors="replace")
    return "..." * (start > 0) + text + "..." * (start + _SHOWN_BYTES < len(line))
