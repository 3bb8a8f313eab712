"""`exec`: run one script, which the job holds or names by URL."""

from dataclasses import replace

from homing_pigeon.jobs.fetching import check_script_digest
from homing_pigeon.jobs.kinds import JobKind
from homing_pigeon.jobs.spec import JobSpec


class ExecKind(JobKind):
    def resolve(self, spec: JobSpec) -> JobSpec:
        job = spec.job
        spec = with_senders_interpreter(spec)
        if job.script_url:
            return replace(spec, script_url=job.script_url, script_sha384=job.script_sha384)
        check_script_digest(script := (job.script or "").encode(), job.script_sha384)
        return spec.with_script(script, interpreter_is_named=bool(job.interpreter))

    def title(self, spec: JobSpec) -> str:
        return spec.script_url or spec.job.script or ""


def with_senders_interpreter(spec: JobSpec) -> JobSpec:
    """Take the interpreter, arguments and variables that the sender chose."""
    job = spec.job
    interpreter = tuple(job.interpreter or spec.settings.interpreter)
    return replace(spec, interpreter=interpreter, args=tuple(job.args), env=job.env)


KIND = ExecKind()
