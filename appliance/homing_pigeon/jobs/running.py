"""Prepare the folder and environment that a job will find, and run it there under the watch."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from homing_pigeon.context import AppContext
from homing_pigeon.execution.backends.interface import Backend
from homing_pigeon.execution.environment import JobEnvironment
from homing_pigeon.execution.executor import Execution, ExecutionPlan
from homing_pigeon.execution.files import FetchedFile
from homing_pigeon.execution.lifetime import CancelToken, PeriodicCheck
from homing_pigeon.execution.network.variables import with_secret_variables
from homing_pigeon.execution.process import ProcessTree
from homing_pigeon.execution.quota import Quota
from homing_pigeon.jobs.kinds import Completion, kind_named
from homing_pigeon.jobs.network import secret_members, with_proxy
from homing_pigeon.jobs.services.registry import ServiceRegistry
from homing_pigeon.jobs.spec import JobSpec
from homing_pigeon.jobs.tracking import JobTracking, update_private_copy
from homing_pigeon.jobs.workspace_use import job_outputs, require_workspace, starting_in
from homing_pigeon.oracle.watch import Watch
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.store.jobs import JobRecord, Ledger
from homing_pigeon.workspaces.catalog import choose_workdir
from homing_pigeon.workspaces.trees import remove_tree
from homing_pigeon.workspaces.workdir import Workdir


@dataclass(frozen=True)
class PreparedJob:
    record: JobRecord
    spec: JobSpec
    workdir: Workdir
    environment: JobEnvironment


class ProgramRunner:
    def __init__(self, context: AppContext, backend: Backend, watch: Watch) -> None:
        self.backend, self.services, self._watch = backend, ServiceRegistry(), watch
        self._context, self._ledger = context, Ledger(context.db)

    def prepare(self, record: JobRecord, spec: JobSpec) -> PreparedJob:
        """Work out what the job would see. It changes no file of a workspace. Raises Rejection."""
        backend, folder, settings = self.backend, self._ledger.folder(record), spec.settings
        if spec.workspace and not (spec.job.make_workspace and kind_named(spec.kind).makes_workspace):
            require_workspace(spec, record.key)
        workdir = choose_workdir(
            folder, record.key, spec.workspace, settings, backend.private_paths(), keep_home=spec.keeps_home
        )
        if spec.steps:
            workdir = replace(workdir, several_processes=True)
        update_private_copy(workdir, settings)
        if not spec.programs:  # it starts no process, and so has no environment to work out
            return PreparedJob(record, spec, workdir, JobEnvironment({}, "/", (), settings.sandboxed, "none"))
        first, env = spec.programs[0], with_secret_variables(spec.env, spec.secrets)
        staged = {file.name: file.content for file in spec.files}
        if not workdir.lasting:
            if any(name.partition("/")[0] == first.file_name for name in staged):
                raise Rejection(f"the name {first.file_name} is taken by the job's script; rename that file")
            staged[first.file_name] = first.script
        elif first.file_name == "script.py":  # so that it can import what is in the workspace
            top = backend.environment(workdir, settings).cwd
            env.setdefault("PYTHONPATH", f"{top}/{spec.cwd}{os.pathsep}{top}" if spec.cwd else top)
        environment = backend.environment(workdir, settings, env, spec.hosts, with_proxy=spec.needs_proxy)
        environment = starting_in(replace(environment, staged=staged), spec.cwd)
        environment = backend.with_interpreter(
            environment, spec.interpreter[0], settings, owners_choice=spec.interpreter_is_owners_choice
        )
        return PreparedJob(record, spec, workdir, environment)

    def run(
        self,
        job: PreparedJob,
        inputs: Sequence[FetchedFile],
        timeout_sec: float,
        cancel_token: CancelToken,
        tracking: JobTracking,
    ) -> Completion:
        spec, workdir, environment, settings = job.spec, job.workdir, job.environment, job.spec.settings
        quota = Quota(workdir, settings, cancel_token, tracking.lasting_bytes)
        retained_bytes = settings.max_retained_bytes
        if not quota.files_may_grow:
            environment = replace(environment, files_may_grow=False)
        environment, proxy = with_proxy(self._context, job.record, spec, environment)
        plan = ExecutionPlan(spec.programs, spec.steps, workdir, environment, self.backend, timeout_sec, retained_bytes)
        with self._watch.over(job.record, plan, inputs, spec.env, cancel_token, tracking.written_files) as monitor:

            def look(tree: ProcessTree) -> None:
                tracking.note_alive()
                monitor.look(tree)
                quota.look()

            check = PeriodicCheck(settings.remediation_sample_sec, look)
            with self.services.wired(job.record, environment) as wired:
                run = Execution(replace(plan, environment=wired), cancel_token, check, proxy).run()
            run = replace(run, files=job_outputs(spec, workdir))
            report = monitor.conclude(run)
        return Completion(quota.settle(run), report, secret_members(self._context, job.record, spec))


def remove_working_files(folder: Path) -> None:
    """Remove all of a job's own folder but its output."""
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for name in [entry.name for entry in entries if entry.is_dir()]:
            remove_tree(folder / name)
