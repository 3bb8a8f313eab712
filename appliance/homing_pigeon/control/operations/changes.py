"""Show and undo what a job changed, and show, apply or discard what waits for review."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from homing_pigeon.control.ids import find_job
from homing_pigeon.control.registry import Control, operation
from homing_pigeon.errors import PigeonError, UsageError
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.text import one_line
from homing_pigeon.workspaces.changes.report import ChangeReport, build_report
from homing_pigeon.workspaces.changes.versions import shown_name

if TYPE_CHECKING:
    from homing_pigeon.workspaces.changes.tracker import Tracker

_MAX_DIFF_CHARS = 8_000_000
_UNDO = "+undo"  # no sender's id can hold a plus sign


@dataclass(frozen=True)
class FolderReview:
    """What waits in a folder under review. `apply` takes `digest`, and then applies this and nothing else."""

    folder: str
    path: str
    digest: str
    report: ChangeReport


@dataclass(frozen=True)
class JobChanges:
    job_id: str
    workspace: str
    report: ChangeReport
    untracked: dict[str, str]  # path: why its change cannot be shown
    note: str | None


@dataclass(frozen=True)
class UndoneJob:
    job_id: str
    workspace: str
    undo_id: str  # undo this to have the job's changes again
    counts: dict[str, int]
    left: dict[str, str]  # path: why it stays as it is


@operation
def folders_under_review(control: Control) -> list[str]:
    return [name for name, offer in control.settings.folders.items() if offer.review and offer.writable]


@operation
def diff(control: Control, folder: str, redacted: bool = False) -> FolderReview:
    """Describe all that waits, file by file. Ask for it `redacted` if it is to leave the box."""
    from homing_pigeon.disclosure.changes import file_redaction
    from homing_pigeon.disclosure.redaction import redactor_for

    redact = file_redaction(redactor_for(control.settings)) if redacted else None
    with _review_tracker(control, folder) as tracker:
        proposal = tracker.proposal()
        report = build_report(proposal.changes, tracker.proposed_content, _MAX_DIFF_CHARS, redact, proposal.conflicts)
        return FolderReview(folder, str(tracker.tree.real), proposal.digest, report)


@operation
def apply(control: Control, folder: str, digest: str) -> int:
    """Write the changes that `diff` showed to the real folder, and return how many paths that was."""
    with _review_tracker(control, folder) as tracker:
        count = len(tracker.apply(digest))
    if count:
        control.audit("changes_applied", folder, f"{count} paths, digest {digest}")
    return count


@operation
def discard(control: Control, folder: str, paths: list[str] | None = None, digest: str | None = None) -> None:
    """Drop the waiting changes at and below `paths`, or all. With a `digest`, only if they are what `diff` showed."""
    with _review_tracker(control, folder) as tracker:
        names = [path.removeprefix("./").rstrip("/") for path in paths or ()]
        if any("\\" in name for name in names):  # `diff` shows a name with escapes for its control characters
            waiting = [change.path for change in tracker.proposal().changes]
            real = {shown_name(path): path for path in waiting}
            names = [name if name in waiting else real.get(name, name) for name in names]
        tracker.discard(names, digest)
    control.audit("changes_discarded", folder, f"{len(paths)} paths" if paths else "all")


@operation
def job_changes(control: Control, job_id: str) -> JobChanges:
    """Describe what one job changed, file by file and unredacted."""
    with _job_tracker(control, job_id) as (tracker, whole_id, workspace):
        changes, summary = tracker.job_changes(whole_id, None)
        report = build_report(changes, tracker.kept_contents, _MAX_DIFF_CHARS)
    return JobChanges(whole_id, workspace, report, _shown(summary.untracked), summary.note)


@operation
def undo(control: Control, job_id: str) -> UndoneJob:
    """Take back any key's job. Under review this changes the private copy, like a job."""
    with _job_tracker(control, job_id) as (tracker, whole_id, workspace):
        summary, left = tracker.undo_between_jobs(whole_id, whole_id + _UNDO)
    control.audit("job_undone", whole_id)
    return UndoneJob(whole_id, workspace, whole_id + _UNDO, summary.counts, _shown(left))


@contextmanager
def _review_tracker(control: Control, folder: str) -> Iterator["Tracker"]:
    if folder not in (names := folders_under_review(control)):
        known = f"These are: {', '.join(names)}." if names else "Set `review` and `writable` on one in `folders`."
        raise UsageError(f"No folder named {one_line(folder, 200)} is under review. {known}")
    with _tracker(control, folder) as tracker:
        yield tracker


@contextmanager
def _job_tracker(control: Control, typed: str) -> Iterator[tuple["Tracker", str, str]]:
    start, plus, undos = typed.strip().partition("+")
    record = find_job(control.db, start)
    if not record.workspace:
        raise UsageError(f"Job {record.job_id} had no workspace, so it changed no file that lasts.")
    with _tracker(control, record.workspace, record.key) as tracker:
        yield tracker, record.job_id + one_line(plus + undos), record.workspace


@contextmanager
def _tracker(control: Control, workspace: str, key: str = "") -> Iterator["Tracker"]:
    from homing_pigeon.jobs.tracking import workdir_for_owner
    from homing_pigeon.workspaces.changes.registry import trackers

    try:
        workdir = workdir_for_owner(control.context, workspace, key)
    except Rejection as rejection:
        raise PigeonError(f"{workspace} cannot be used: {rejection}.") from None
    if not (workdir.records and (workdir.reviewed or workdir.records.exists())):
        raise UsageError(f"No changes are kept for {workspace}: it is read-only, or it was removed.")
    with trackers.use(workdir, control.settings) as tracker:
        yield tracker


def _shown(reasons: dict[str, str]) -> dict[str, str]:
    return {shown_name(path): why for path, why in reasons.items()}
