"""`runbook`: run steps in order, each followed by its check, until one fails."""

from dataclasses import replace

from homing_pigeon.jobs.kinds import JobKind
from homing_pigeon.jobs.kinds.exec import with_senders_interpreter
from homing_pigeon.jobs.spec import JobSpec


class RunbookKind(JobKind):
    def resolve(self, spec: JobSpec) -> JobSpec:
        spec, programs = with_senders_interpreter(spec), []
        for step in spec.job.steps:
            programs.append(spec.program(step.run.encode()))
            if step.check is not None:
                programs.append(spec.program(step.check.encode(), is_check=True))
        return replace(spec, steps=spec.job.steps, programs=tuple(programs))

    def title(self, spec: JobSpec) -> str:
        return " / ".join(step.name for step in spec.steps)


KIND = RunbookKind()
