"""Everything that a job needs before it can be reviewed: its scripts, its files, and the scene that it will run in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from homing_pigeon.config.settings import Settings
from homing_pigeon.execution.builder import SandboxBuilder
from homing_pigeon.execution.environment import JobEnvironment, Program
from homing_pigeon.execution.files import FetchedFile, fetch_inputs, fetch_script
from homing_pigeon.execution.lifetime import CancelToken
from homing_pigeon.jobs.spec import JobSpec
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.workspaces.catalog import choose_workdir
from homing_pigeon.workspaces.workdir import Workdir

DOWNLOADS = "downloads"


@dataclass(frozen=True)
class Prepared:
    order: JobSpec
    programs: Sequence[Program]
    inputs: Sequence[FetchedFile]
    workdir: Workdir
    environment: JobEnvironment


def prepare(
    order: JobSpec, key: str, folder: Path, builder: SandboxBuilder, settings: Settings, cancel_token: CancelToken
) -> Prepared:
    """Changes nothing but the job's own `folder`. Raises Rejection."""

    def stopped() -> bool:
        return cancel_token.halt is not None

    job = order.job
    workdir = replace(
        choose_workdir(folder, key, order.workspace, settings, builder.private_within),
        several_processes=bool(order.steps),
    )
    programs = [order.program(fetch_script(job, settings, stopped))] if job.kind == "exec" else order.written_programs()
    order.check_programs(programs)
    script_name = programs[0].file_name
    if not workdir.lasting and any(file.name.partition("/")[0] == script_name for file in job.files):
        raise Rejection(f"the name {script_name} is taken by the job's script; rename that file")
    inputs = list(fetch_inputs(job.files, folder / DOWNLOADS, settings, stopped))

    env = dict(order.env)
    if workdir.lasting and script_name == "script.py":  # so that it can import what is in the workspace
        env.setdefault("PYTHONPATH", builder.environment(workdir, {}).cwd)
    environment = builder.environment(workdir, env, [*builder.limits.allowed_hosts, *order.policy.allowed_hosts])
    staged = {file.name: file.source if isinstance(file.source, bytes) else None for file in inputs}
    staged |= {} if workdir.lasting else {script_name: programs[0].script}
    environment = replace(environment, staged=staged)
    environment = builder.with_interpreter(
        environment, order.interpreter[0], owners_choice=order.interpreter_is_owners_choice
    )
    return Prepared(order, programs, inputs, workdir, environment)
