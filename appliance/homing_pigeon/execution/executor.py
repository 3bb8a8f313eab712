"""Run a job's programs, one after another, into one pair of streams."""

import io
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from homing_pigeon.execution.backends.interface import Backend
from homing_pigeon.execution.environment import JobEnvironment, Program
from homing_pigeon.execution.lifetime import CancelToken, PeriodicCheck, drain, wait_for_exit
from homing_pigeon.execution.output import Output, Span, StreamWriter
from homing_pigeon.execution.process import Exit, LaunchError, ProcessTree
from homing_pigeon.execution.run import ENDED_BY_RUNNER, Ending, Run, StepRun
from homing_pigeon.protocol.messages import Step
from homing_pigeon.workspaces.nofollow import write_nofollow
from homing_pigeon.workspaces.workdir import Workdir

if TYPE_CHECKING:
    from homing_pigeon.execution.network.proxy import JobProxy

NOT_FOUND = 127


@dataclass(frozen=True)
class ExecutionPlan:
    """What to run, and where. `programs` is the one script, or each step's `run` followed by its `check`, if any."""

    programs: Sequence[Program]
    steps: Sequence[Step]
    workdir: Workdir
    environment: JobEnvironment
    backend: Backend
    timeout_sec: float
    retained_bytes: int


class Execution:
    """One run of a plan."""

    def __init__(
        self,
        plan: ExecutionPlan,
        cancel_token: CancelToken,
        periodic_check: PeriodicCheck,
        proxy: "JobProxy | None" = None,
    ) -> None:
        self._plan, self._cancel_token, self._periodic_check, self._proxy = plan, cancel_token, periodic_check, proxy
        self._stdout = StreamWriter(plan.workdir.job_folder, "stdout", plan.retained_bytes // 2)
        self._stderr = StreamWriter(plan.workdir.job_folder, "stderr", plan.retained_bytes // 2)

    def run(self) -> Run:
        plan, began = self._plan, time.monotonic()
        try:
            if plan.steps:
                ending, steps = self._run_steps(began + plan.timeout_sec)
            else:
                ending, steps = self._run_program(plan.programs[0], began + plan.timeout_sec), []
        finally:
            self._stdout.close()
            self._stderr.close()
        ending = replace(ending, duration_sec=round(time.monotonic() - began, 3))
        refused = tuple(self._proxy.refused) if self._proxy else ()
        return Run(
            ending,
            Output(plan.workdir.job_folder),
            tuple(steps),
            refused_hosts=refused,
            network=plan.environment.network,
        )

    def _run_steps(self, job_deadline: float) -> tuple[Ending, list[StepRun]]:
        programs, ending, reports = iter(self._plan.programs), Ending(0, 0), []
        for step in self._plan.steps:
            if ending.exit_code != 0:
                reports.append(StepRun(step.name, "skipped"))
                continue
            began, stdout, stderr = time.monotonic(), self._stdout.size, self._stderr.size
            deadline = min(job_deadline, began + (step.timeout_sec or self._plan.timeout_sec))
            ending = self._run_program(next(programs), deadline)
            report = StepRun(step.name, "failed" if ending.exit_code else "ok")
            if step.check is not None and ending.exit_code == 0:
                ending = self._run_program(next(programs), deadline)
                report = StepRun(step.name, "check_failed" if ending.exit_code else "ok")
            spans = Span(stdout, self._stdout.size), Span(stderr, self._stderr.size)
            reports.append(
                StepRun(step.name, report.status, ending.exit_code, round(time.monotonic() - began, 3), *spans)
            )
        return ending, reports

    def _run_program(self, program: Program, deadline: float) -> Ending:
        cancel_token = self._cancel_token
        try:
            finished = None if cancel_token.halt else self._run_to_end(program, deadline)
        except (LaunchError, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            cancel_token.cancel("aborted", f"it could not be started: {cause}; the owner can run `pigeon doctor`")
            finished = None
        if finished is None or cancel_token.halt == "aborted":
            return Ending(ENDED_BY_RUNNER, 0, None, cancel_token.halt, cancel_token.detail)
        return Ending(finished.code, 0, finished.signal, detail=finished.limit_met)

    def _run_to_end(self, program: Program, deadline: float) -> Exit | None:
        """Run one program and wait for it. Returns None if the runner ended it."""
        plan = self._plan
        with (
            plan.backend.launch(program, plan.environment, plan.workdir) as ready,
            self._proxy.serving(ready.proxy_channel) if self._proxy and ready.proxy_channel else nullcontext(),
        ):
            tree, pipes = ready.tree, {ready.stdout: self._stdout, ready.stderr: self._stderr}
            try:
                script = io.BytesIO(plan.backend.script_content(program))
                write_nofollow(plan.workdir.script_folder, program.file_name, script)
                tree.begin()
                halted = wait_for_exit(tree, pipes, deadline, self._cancel_token, self._periodic_check)
            except BaseException:
                tree.kill()
                raise
            finally:
                finished = self._reap(tree, pipes, program)
        return None if halted else finished

    def _reap(self, tree: ProcessTree, pipes: Mapping[int, StreamWriter], program: Program) -> Exit:
        try:
            return tree.wait()
        except LaunchError:
            if self._plan.environment.which(program.interpreter[0]) is None:
                return Exit(NOT_FOUND)
            raise
        finally:
            drain(pipes, self._cancel_token)
