"""`list_files`: names and sizes."""

from typing import Any

from homing_pigeon.file_tools.access import MAX_ITEMS, FileAccess, TextBudget, ToolAnswer
from homing_pigeon.file_tools.selection import Selection
from homing_pigeon.protocol.file_jobs import ListFiles


def list_files(access: FileAccess, request: ListFiles) -> ToolAnswer:
    selection = Selection(access, request)
    budget = TextBudget(request.max_chars, access.max_text_bytes, MAX_ITEMS)
    entries: list[dict[str, Any]] = []
    for entry in selection:
        about: dict[str, Any] = {"path": entry.path, "type": entry.real.type}
        if entry.real.type == "file":
            about["size"] = entry.real.size
        elif entry.real.target is not None:
            about["target"] = access.shown_name(entry.real.target)
        if not budget.add(_line(about)):
            break
        entries.append(about)
    entries.sort(key=lambda about: about["path"].split("/"))
    notes = selection.notes()
    if budget.full:
        notes.append(f"There are more than these {len(entries)}, which are nearest the top. Give a `path` or `glob`.")
    elif not entries:
        notes.append("No name matches the glob." if request.glob else "The folder is empty.")
    return ToolAnswer("".join(map(_line, entries)), {"entries": entries, "truncated": budget.full}, notes)


def _line(about: dict[str, Any]) -> str:
    ending = {"file": "\t{size}", "folder": "/", "link": " -> {target}", "other": "\t(not a regular file)"}
    return f"{about['path']}{ending[about['type']].format_map(about)}\n"
