"""Say in words which limits hold for a whole job, for `pigeon posture`."""

from homing_pigeon.config.posture import Statement
from homing_pigeon.config.sections import Confinement
from homing_pigeon.control.registry import Control
from homing_pigeon.execution.backends.cgroups import JobLimits
from homing_pigeon.execution.backends.sandboxed import SandboxedBackend

_PREFIX = "security.confinement."
_MIB = 1024**2


def limit_statements(confinement: Confinement, limits: JobLimits | None) -> list[Statement]:
    """`limits` are those of the running runner. Without one, it is not known whether it will have a cgroup."""
    each_process = Statement(
        f"Each of a job's processes may use {confinement.max_memory_bytes // _MIB} MiB of memory.",
        (_PREFIX + "max_memory_bytes",),
    )
    whole_job = tuple(_PREFIX + name for name in ("max_job_memory_bytes", "max_job_cpus", "max_processes"))
    return [each_process, Statement(_whole_job(limits), whole_job)]


def _whole_job(limits: JobLimits | None) -> str:
    if limits is None:
        return "Whether a cgroup limits each job as a whole is known only while the runner is running."
    if limits == JobLimits():
        return (
            "No cgroup v2 is delegated to the runner, so the memory and CPU of a job as a whole are NOT limited."
            " `pigeon service install` arranges one."
        )
    memory = f"{limits.memory_bytes // _MIB} MiB of memory" if limits.memory_bytes else "any amount of memory"
    processes = f"{limits.processes or 'any number of'} processes and threads"
    cpu = "an equal share of the CPU" if limits.shares_cpu else "any amount of CPU"
    cpu += f", up to {limits.cpus:g} cores" if limits.cpus else ""
    return f"A cgroup holds each job as a whole to {memory}, {processes}, and {cpu}."


def job_limits(control: Control) -> JobLimits | None:
    """The limits that the running runner sets on each whole job."""
    if control.jobs is None:
        return None
    backend = control.jobs.backend
    return backend.cgroups.limits if isinstance(backend, SandboxedBackend) and backend.cgroups else JobLimits()
