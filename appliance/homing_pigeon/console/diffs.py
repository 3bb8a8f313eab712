"""Divide a report of changes into pages of numbered lines, so that a huge diff makes no huge page."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from homing_pigeon.console.routing import Visit
from homing_pigeon.errors import UsageError
from homing_pigeon.workspaces.changes.report import ChangeReport, FileReport

FILES_PER_PAGE = 20
ROWS_AMONG_OTHERS = 200
ROWS_ALONE = 2000
_ROW_CHARS = 500  # a longer line goes on in the next row
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
_REPEATS_THE_NAME = ("diff --git ", "--- ", "+++ ", "new file mode 100644", "deleted file mode ")


class DiffRow(NamedTuple):
    kind: str  # add, remove, same or note
    number: int | None  # in the old file for a removed line, and otherwise in the new one
    text: str


@dataclass(frozen=True)
class ShownFile:
    index: int  # in the report
    report: FileReport
    rows: list[DiffRow]
    next_row: int | None  # where it goes on, if it does


@dataclass(frozen=True)
class DiffPage:
    report: ChangeReport
    files: list[ShownFile]
    first: int
    alone: bool  # whether one file was asked for
    following: int | None  # the first file of the next page


def diff_page(report: ChangeReport, visit: Visit) -> DiffPage:
    """The files from `from` on, or the rows of the one `file` from `row` on."""
    if (index := visit.number("file")) is not None:
        if index >= len(report.files):
            raise UsageError("That file is no longer among the changes.")
        return DiffPage(report, [_shown(report, index, visit.number("row") or 0, ROWS_ALONE)], index, True, None)
    first = visit.number("from") or 0
    end = min(first + FILES_PER_PAGE, len(report.files))
    files = [_shown(report, index, 0, ROWS_AMONG_OTHERS) for index in range(first, end)]
    return DiffPage(report, files, first, False, end if end < len(report.files) else None)


def _shown(report: ChangeReport, index: int, start: int, most: int) -> ShownFile:
    rows = list(islice(diff_rows(report.files[index].diff), start, start + most + 1))
    return ShownFile(index, report.files[index], rows[:most], start + most if len(rows) > most else None)


def diff_rows(diff: str) -> Iterator[DiffRow]:
    """The rows of one file's unified diff."""
    old = new = 0
    in_hunk = False
    for line in diff.removesuffix("\n").split("\n") if diff else ():
        if hunk := _HUNK.match(line):
            old, new, in_hunk = int(hunk[1]), int(hunk[2]), True
            yield DiffRow("note", None, line)
        elif in_hunk and (kind := {"+": "add", "-": "remove", " ": "same"}.get(line[:1])):
            yield DiffRow(kind, old if kind == "remove" else new, line[:_ROW_CHARS])
            for at in range(_ROW_CHARS, len(line), _ROW_CHARS):
                yield DiffRow(kind, None, line[at : at + _ROW_CHARS])
            old, new = old + (kind != "add"), new + (kind != "remove")
        elif not line.startswith(_REPEATS_THE_NAME):
            yield DiffRow("note", None, line)
