"""`undo`: take back what one of the key's jobs changed."""

from typing import cast

from homing_pigeon.file_tools.access import FileAccess, ToolAnswer
from homing_pigeon.jobs.change_job import MOST_NOTES, ChangeJobKind
from homing_pigeon.jobs.kinds import StartedJob
from homing_pigeon.protocol.file_jobs import Undo
from homing_pigeon.workspaces.changes.tracker import Tracker
from homing_pigeon.workspaces.changes.versions import ChangesError


def undo(job: StartedJob, tracker: Tracker, access: FileAccess) -> ToolAnswer:
    target = cast(Undo, job.spec.job).target_job_id
    if job.tracking.tracker is None:
        raise ChangesError(f"Nothing was undone, because {job.tracking.summary.note}.")
    count, left = tracker.undo(target, job.record.key, lambda path: access.check_change(path, None))
    notes = [f"Left as it is: {access.shown_name(path)} ({why})." for path, why in list(left.items())[:MOST_NOTES]]
    if not count:
        return ToolAnswer(f"Job {target} changed nothing that can be undone.\n", notes=notes)
    return ToolAnswer(f"Undid job {target}. To have its changes again, undo job {job.record.job_id}.\n", notes=notes)


KIND = ChangeJobKind(Undo, undo, changes_workspace=True)
