"""Rules for how any job uses its workspace: that it exists, where a script starts, and the files that go in and out."""

from collections.abc import Sequence
from dataclasses import replace

from homing_pigeon.execution.environment import JobEnvironment
from homing_pigeon.execution.files import FetchedFile, collect_outputs
from homing_pigeon.execution.run import OutputFile
from homing_pigeon.jobs.spec import JobSpec
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.text import nearest
from homing_pigeon.workspaces.catalog import list_workspaces
from homing_pigeon.workspaces.errors import FileError
from homing_pigeon.workspaces.workdir import Workdir


def own_workspaces(spec: JobSpec, owner: str) -> list[str]:
    """The names of the workspaces that this key has and may still use."""
    names = (workspace.name for workspace in list_workspaces(spec.settings) if workspace.key == owner)
    return [name for name in names if spec.policy.allows_workspace(name) and name not in spec.settings.folders]


def offered_folders(spec: JobSpec) -> list[str]:
    return [name for name in spec.settings.folders if spec.policy.allows_workspace(name)]


def require_workspace(spec: JobSpec, owner: str) -> None:
    """Raise Rejection if the job names a workspace that does not exist."""
    if spec.folder is None and spec.workspace not in (own := own_workspaces(spec, owner)):
        names = sorted([*own, *offered_folders(spec)])
        guess = "".join(f" (did you mean {name}?)" for name in nearest(str(spec.workspace), names))
        known = f"This key has: {', '.join(names)}" if names else "This key has none yet"
        raise Rejection(f"there is no workspace {spec.workspace}{guess}. {known}")


def is_new_workspace(workdir: Workdir) -> bool:
    return workdir.lasting and not workdir.offered and not workdir.path.exists()


def check_before_start(spec: JobSpec, workdir: Workdir, inputs: Sequence[FetchedFile]) -> None:
    """Raise Rejection for a sent file with a new redaction mark, or a `cwd` that is no folder.

    It looks into the workspace, so it must come after any approval.
    """
    if not workdir.lasting or not (inputs or spec.cwd):
        return
    from homing_pigeon.file_tools.marks import refuse_new_marks
    from homing_pigeon.workspaces.files import WorkspaceFiles

    files = WorkspaceFiles(workdir)
    try:
        for file in inputs:
            with file.open() as content:
                refuse_new_marks(files, file.name, content)
        if spec.cwd and not any(file.name.startswith(f"{spec.cwd}/") for file in inputs):
            start = files.stat(files.resolve(spec.cwd))
            if start is None or start.type != "folder":
                raise FileError(f"cwd {spec.cwd}", f"the workspace {spec.workspace} has no such folder")
    except FileError as error:
        raise Rejection(str(error)) from None


def starting_in(environment: JobEnvironment, cwd: str) -> JobEnvironment:
    """The environment with a subfolder as its start. Sent files stay where they were named."""
    if not cwd:
        return environment
    top, start = environment.cwd, f"{environment.cwd}/{cwd}"
    staged = {f"{top}/{name}".removeprefix(f"{start}/"): content for name, content in environment.staged.items()}
    env = {**environment.env, "PWD": start} if "PWD" in environment.env else environment.env
    return replace(environment, cwd=start, staged=staged, env=env)


def job_outputs(spec: JobSpec, workdir: Workdir) -> tuple[OutputFile, ...]:
    """The files that a job asked to bring home.

    Below `full`, a key that cannot print a file with a script of its own gets only those that the owner has named.
    """
    policy = spec.policy
    is_held = policy.allowed_script_sha384 is not None or policy.allowed_interpreters is not None
    if spec.view == "redacted" and is_held and policy.allowed_outputs is None and spec.recipe is None:
        why = "under the redacted view this key gets only the files that the owner names in allowed_outputs"
        return tuple(OutputFile(name, None, why) for name in dict.fromkeys(spec.outputs))
    return tuple(collect_outputs(spec.outputs, workdir, spec.settings.max_output_file_bytes))
