"""Running a job's programs, one after another, into one pair of streams."""

import io
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from homing_pigeon.execution.backends.bubblewrap import Sandboxed
from homing_pigeon.execution.backends.pool import Spare
from homing_pigeon.execution.backends.unsandboxed import Guarded
from homing_pigeon.execution.builder import SCRIPT_DIR, Site, Stage
from homing_pigeon.execution.environment import Program, Scene
from homing_pigeon.execution.launch import Launch, launch
from homing_pigeon.execution.lifetime import Brake, Lookout, drain, see_out
from homing_pigeon.execution.output import Output, Span, StreamWriter
from homing_pigeon.execution.process import Exit, LaunchError, ProcessTree
from homing_pigeon.execution.run import ENDED_BY_RUNNER, Ending, Run, StepRun
from homing_pigeon.protocol.messages import Step
from homing_pigeon.workspaces.nofollow import write_beneath

if TYPE_CHECKING:
    from homing_pigeon.execution.network.proxy import Egress

NOT_FOUND = 127


@dataclass(frozen=True)
class Plan:
    """`programs` is the one script, or each step's `run` followed by its `check` if it has one."""

    programs: Sequence[Program]
    steps: Sequence[Step]
    site: Site
    scene: Scene
    stage: Stage
    timeout_sec: float
    retained_bytes: int
    spare: Spare | None = None


class Execution:
    def __init__(self, plan: Plan, brake: Brake, lookout: Lookout, egress: "Egress | None" = None) -> None:
        self._plan, self._brake, self._lookout, self._egress = plan, brake, lookout, egress
        self._stdout = StreamWriter(plan.site.job_folder, "stdout", plan.retained_bytes // 2)
        self._stderr = StreamWriter(plan.site.job_folder, "stderr", plan.retained_bytes // 2)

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
        refused = tuple(self._egress.refused) if self._egress else ()
        return Run(ending, Output(plan.site.job_folder), tuple(steps), refused_hosts=refused)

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
        brake = self._brake
        try:
            finished = None if brake.halt else self._run_to_end(program, deadline)
        except (LaunchError, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            brake.pull("aborted", f"it could not be started: {cause}; the owner can run `pigeon doctor`")
            finished = None
        if finished is None or brake.halt == "aborted":
            return Ending(ENDED_BY_RUNNER, 0, None, brake.halt, brake.detail)
        return Ending(finished.code, 0, finished.signal)

    def _run_to_end(self, program: Program, deadline: float) -> Exit | None:
        """None if the runner ended it."""
        with self._made_ready(program) as ready:
            tree, pipes = ready.tree, {ready.stdout: self._stdout, ready.stderr: self._stderr}
            try:
                write_beneath(self._plan.site.script_folder, program.file_name, io.BytesIO(program.script))
                tree.begin()
                halted = see_out(tree, pipes, deadline, self._brake, self._lookout)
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
            if self._plan.scene.which(program.interpreter[0]) is None:
                return Exit(NOT_FOUND)
            raise
        finally:
            drain(pipes, self._brake)

    @contextmanager
    def _made_ready(self, program: Program) -> Iterator[Launch[ProcessTree]]:
        plan, site, scene = self._plan, self._plan.site, self._plan.scene
        folder = site.script_folder if not scene.sandboxed else SCRIPT_DIR if site.lasting else scene.cwd
        argv = [*program.interpreter, f"{folder}/{program.file_name}", *program.args]
        with self._egress.serving(argv) if self._egress else nullcontext((argv, ())) as (argv, passed):

            def start(stdout: int, stderr: int) -> ProcessTree:
                site.script_folder.mkdir(exist_ok=True)
                if scene.sandboxed:
                    return Sandboxed(argv, scene, plan.stage.limits, (stdout, stderr, *passed), plan.stage.folder)
                return Guarded(argv, scene.env, site.workdir, stdout, stderr)

            spare: Launch[ProcessTree] | None = plan.spare.take(argv, scene, site.workdir) if plan.spare else None
            with closing(spare or launch(start)) as ready:
                yield ready
