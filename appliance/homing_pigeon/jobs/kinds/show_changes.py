"""`show_changes`: give a unified diff of one job, or of all that waits for review."""

from collections.abc import Sequence
from functools import partial
from typing import cast

from homing_pigeon.disclosure.changes import file_redaction
from homing_pigeon.file_tools.access import FileAccess, TextBudget, ToolAnswer
from homing_pigeon.jobs.change_job import MOST_NOTES, ChangeJobKind
from homing_pigeon.jobs.kinds import StartedJob
from homing_pigeon.protocol.file_jobs import ShowChanges
from homing_pigeon.store.disclosures import DisclosureRecords
from homing_pigeon.store.jobs import Ledger
from homing_pigeon.workspaces.changes.report import ChangeReport, Contents, build_report
from homing_pigeon.workspaces.changes.tracker import Tracker
from homing_pigeon.workspaces.changes.versions import Change, ChangesError
from homing_pigeon.workspaces.files import FileError


def show_changes(job: StartedJob, tracker: Tracker, access: FileAccess) -> ToolAnswer:
    request = cast(ShowChanges, job.spec.job)
    if target := request.target_job_id:
        changes, summary = tracker.job_changes(target, job.record.key)
        if _is_withheld(job, target):
            raise ChangesError(f"The output of job {target} is withheld, and so are its changes. Ask the owner.")
        notes = [f"Note: {summary.note}."] if summary.note else []
        notes += [f"Not tracked: {access.shown_name(path)} ({why})." for path, why in summary.untracked.items()]
        report = _report(request, access, changes, tracker.kept_contents)
        nothing = f"Job {target} changed no tracked file"
    elif job.workdir.reviewed:
        proposal = tracker.proposal()
        report = _report(request, access, proposal.changes, tracker.proposed_content)
        notes = [f"{access.shown_name(path)} cannot be applied: {why}." for path, why in proposal.conflicts.items()]
        nothing = "No changes wait for review"
    else:
        latest = ", ".join(tracker.latest_jobs(job.record.key)) or "none"
        raise ChangesError(f"It is not under review, so name a job. This key's latest jobs with changes: {latest}.")
    notes, budget = notes[:MOST_NOTES], TextBudget(request.max_chars, access.max_text_bytes)
    text = f"{nothing}{' at that path' if request.path else ''}.\n" if report.is_empty else report.diff()
    for line in text.split("\n")[:-1]:
        budget.add(f"{line}\n")
    if truncated := budget.full or report.truncated:
        notes.append(f"The diff is cut short. It has {report.counts()} Give `path` for a part, or raise max_chars.")
    return ToolAnswer(budget.text, {"truncated": truncated}, notes)


def _report(request: ShowChanges, access: FileAccess, changes: Sequence[Change], contents: Contents) -> ChangeReport:
    """Choose and order by the names as they are shown, since the real ones may hold a secret."""
    named = sorted(((access.shown_name(change.path), change) for change in changes), key=lambda pair: pair[0])
    chosen = [change for name, change in named if not request.path or f"{name}/".startswith(f"{request.path}/")]
    redact = file_redaction(access.redactor) if access.redactor else None
    return build_report(chosen, partial(_allowed_contents, access, contents), access.max_text_bytes, redact)


def _allowed_contents(access: FileAccess, contents: Contents, change: Change) -> tuple[bytes | None, bytes | None]:
    access.check_stop()
    try:
        access.check_read(change.path)
    except FileError:
        return None, None
    return contents(change)


def _is_withheld(job: StartedJob, target: str) -> bool:
    """Tell whether the watch keeps the target's output from its sender."""
    record = Ledger(job.context.db).find(target)
    disclosed = record and DisclosureRecords(job.context.db).find(record.seq)
    return bool(disclosed and disclosed.withheld)


KIND = ChangeJobKind(ShowChanges, show_changes, changes_workspace=False)
