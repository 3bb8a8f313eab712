"""Render what a job changed in its workspace, as far as a view allows."""

from typing import TYPE_CHECKING, Any

from homing_pigeon.disclosure.redaction import Redactor
from homing_pigeon.disclosure.views import ViewFilter
from homing_pigeon.workspaces.changes.summary import ChangeSummary

if TYPE_CHECKING:
    from homing_pigeon.workspaces.changes.diff import Redact

_NAME_CHARS = 4000  # for each list, so that long names cannot crowd out a job's output


def changes_member(summary: ChangeSummary, view_filter: ViewFilter, *, with_paths: bool = True) -> dict[str, Any]:
    """Return the result's `changes`: counts unless the view is `attested`, and paths if it shows text."""
    if summary.is_empty or view_filter.view == "attested":
        return {}
    counts = dict(summary.counts)
    changes: dict[str, Any] = {"counts": counts}
    if with_paths and view_filter.shows_text:
        changes |= {status: _first_names(paths, view_filter) for status, paths in summary.paths.items()}
        names = _first_names(list(summary.untracked), view_filter, sort=False)
        if untracked := sorted(zip(names, summary.untracked.values(), strict=False)):
            changes["untracked"] = [{"path": path, "why": why} for path, why in untracked]
    elif summary.untracked:
        counts["untracked"] = len(summary.untracked)
    if summary.note:
        changes["note"] = summary.note
    if summary.under_review:
        changes["under_review"] = True
    return {"changes": changes}


def file_redaction(redactor: Redactor) -> "Redact":
    """Return a function that redacts a whole file for a diff, with its lines in place."""
    return lambda content: b"".join(redactor.stream([content], set(), keep_lines=True))


def _first_names(paths: list[str], view_filter: ViewFilter, *, sort: bool = True) -> list[str]:
    """Sort the names as they are shown. The order of the real ones would tell a secret in one, letter by letter."""
    from homing_pigeon.workspaces.changes.versions import shown_name

    names, room = [], _NAME_CHARS
    for path in paths:
        name = view_filter.text(shown_name(path))
        if (room := room - len(name)) < 0:
            break
        names.append(name)
    return sorted(names) if sort else names
