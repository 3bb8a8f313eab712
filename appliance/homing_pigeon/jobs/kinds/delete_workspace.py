"""`delete_workspace`: remove one of the key's own workspaces. It shows nothing, so any view allows it."""

from homing_pigeon.file_tools.access import FileAccess, ToolAnswer
from homing_pigeon.jobs.file_job import run_operation
from homing_pigeon.jobs.kinds import Completion, JobKind, StartedJob
from homing_pigeon.jobs.services.answers import failure
from homing_pigeon.jobs.spec import JobSpec
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.file_jobs import FileJob
from homing_pigeon.workspaces.catalog import list_workspaces
from homing_pigeon.workspaces.trees import remove_tree


class DeleteWorkspaceKind(JobKind):
    model = FileJob
    makes_workspace = changes_workspace = False

    def resolve(self, spec: JobSpec) -> JobSpec:
        if spec.workspace in spec.settings.folders:
            raise Rejection(f"{spec.workspace} is a folder that the owner offers, and cannot be deleted", "policy")
        return spec

    def title(self, spec: JobSpec) -> str:
        return f"delete_workspace {spec.workspace}"

    def run(self, job: StartedJob) -> Completion:
        if running := ", ".join(service.record.name for service in job.services.beside(job.record)):
            return failure(job, f"Nothing was deleted. First stop the services that run there: {running}.")

        def delete(_access: FileAccess) -> ToolAnswer:
            for workspace in list_workspaces(job.spec.settings):
                if (workspace.key, workspace.name) == (job.record.key, job.spec.workspace):
                    remove_tree(workspace.set_aside())
            return ToolAnswer(f"Deleted the workspace {job.spec.workspace}.\n")

        return run_operation(job, delete)


KIND = DeleteWorkspaceKind()
