"""Print data for people or for programs. Whatever a sender or a job wrote stays text."""

import json
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

from homing_pigeon.text import one_line

_CELL_CHARS = 100


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2, default=str))


def print_rows(
    rows: Sequence[Mapping[str, Any]],
    columns: Sequence[str],
    *,
    as_json: bool,
    empty: str,
    limit: int | None = _CELL_CHARS,
) -> None:
    """JSON gets every member of each row; a table gets `columns`, with each cell cut to `limit` characters."""
    if as_json:
        print_json(rows)
    elif not rows:
        print(empty)
    else:
        headings = [column.removesuffix("_at").replace("_", " ").upper() for column in columns]
        table = [headings, *([_cell(column, row[column], limit) for column in columns] for row in rows)]
        widths = [max(map(len, cells)) for cells in zip(*table, strict=True)]
        for cells in table:
            print("  ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True)).rstrip())


def print_fields(fields: Mapping[str, Any], limit: int | None = 2000) -> None:
    """One line for each value that is not None, cut to `limit` characters."""
    shown = {name.replace("_", " "): _cell(name, value, limit) for name, value in fields.items() if value is not None}
    width = max(map(len, shown), default=0)
    for name, value in shown.items():
        print(f"{name:{width}}  {value}")


def _cell(name: str, value: object, limit: int | None) -> str:
    if value is None:
        return "-"
    if (name == "at" or name.endswith("_at")) and isinstance(value, int | float):
        return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(value))
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else str(value)
    return one_line(text, limit or sys.maxsize)
