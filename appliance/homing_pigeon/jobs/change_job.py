"""What `show_changes` and `undo` have in common: they are file jobs that work on the workspace's tracker."""

from collections.abc import Callable

from homing_pigeon.file_tools.access import FileAccess, ToolAnswer
from homing_pigeon.jobs.file_job import TextViewKind, run_operation
from homing_pigeon.jobs.kinds import Completion, StartedJob
from homing_pigeon.jobs.spec import JobSpec
from homing_pigeon.protocol.file_jobs import FileJob
from homing_pigeon.workspaces.changes.registry import trackers
from homing_pigeon.workspaces.changes.tracker import Tracker
from homing_pigeon.workspaces.changes.versions import ChangesError
from homing_pigeon.workspaces.files import FileError

MOST_NOTES = 20


class ChangeJobKind(TextViewKind):
    makes_workspace = False

    def __init__(
        self,
        model: type[FileJob],
        operation: Callable[[StartedJob, Tracker, FileAccess], ToolAnswer],
        *,
        changes_workspace: bool,
    ) -> None:
        self.model, self._operation, self.changes_workspace = model, operation, changes_workspace

    def title(self, spec: JobSpec) -> str:
        return f"{spec.kind} {spec.members.get('target_job_id', '')}"

    def run(self, job: StartedJob) -> Completion:
        def operate(access: FileAccess) -> ToolAnswer:
            try:
                if job.workdir.records is None:
                    raise ChangesError("It is offered read-only, so no job has changed it.")
                with trackers.use(job.workdir, job.spec.settings) as tracker:
                    return self._operation(job, tracker, access)
            except ChangesError as error:
                raise FileError(job.spec.workspace or "", str(error)) from None

        return run_operation(job, operate)
