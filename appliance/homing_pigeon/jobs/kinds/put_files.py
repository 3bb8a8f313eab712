"""`put_files`: take pieces of files, folders and links, for a push. It shows nothing, so any view allows it."""

from functools import partial
from typing import cast

from homing_pigeon.disclosure.redaction import redactor_for
from homing_pigeon.file_tools.taking import put_files
from homing_pigeon.jobs.file_job import run_operation
from homing_pigeon.jobs.kinds import Completion, JobKind, StartedJob
from homing_pigeon.jobs.spec import JobSpec
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.file_jobs import PutFiles
from homing_pigeon.workspaces.partial import PartialFiles, transfers_folder


class PutFilesKind(JobKind):
    model = PutFiles

    def resolve(self, spec: JobSpec) -> JobSpec:
        names_are_held = spec.policy.allowed_files is not None or spec.policy.allowed_script_sha384 is not None
        if names_are_held and any(entry.type == "link" for entry in cast(PutFiles, spec.job).entries):
            raise Rejection("this key may not send links (allowed_files)", "policy")
        return spec

    def title(self, spec: JobSpec) -> str:
        return " ".join(["put_files", *(entry.path for entry in cast(PutFiles, spec.job).entries[:20])])

    def run(self, job: StartedJob) -> Completion:
        settings, request = job.spec.settings, cast(PutFiles, job.spec.job)
        unfinished = PartialFiles(transfers_folder(settings.base_dir) / job.record.key)
        room, redactor = settings.max_workspace_bytes, redactor_for(settings)
        return run_operation(job, partial(put_files, request=request, partial=unfinished, room=room, redactor=redactor))


KIND = PutFilesKind()
