"""Limit the memory, CPU and processes of each whole job, where the runner has been delegated a cgroup v2 subtree.

The runner moves itself into a child of its cgroup, and makes a sibling of that for each sandbox.
"""

import logging
import os
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from homing_pigeon.config.sections import Confinement
from homing_pigeon.errors import ConfigError

log = logging.getLogger(__name__)

_MOUNT = Path("/sys/fs/cgroup")
_RUNNER = "runner"
_CONTROLLERS = ("memory", "cpu", "pids")
_CPU_PERIOD_US = 100_000
_MOST_RESERVED_BYTES = 256 * 1024**2
# The kernel never held root's jobs to the default of max_processes, so that default would end jobs that work today.
_ROOTS_DEFAULT_PROCESSES = 8192


@dataclass(frozen=True)
class JobLimits:
    """The limits on each whole job. One is None if its controller is not delegated, or if there is no such limit."""

    memory_bytes: int | None = None
    cpus: float | None = None
    processes: int | None = None
    shares_cpu: bool = False  # whether busy jobs get equal shares, however many processes each has
    memory_is_set: bool = False  # by the owner; otherwise the limit only keeps a job from taking the whole machine


class JobCgroup:
    """The cgroup of one sandbox."""

    def __init__(self, folder: Path, limits: JobLimits) -> None:
        self._folder, self._limits = folder, limits

    def enclose(self, pid: int) -> None:
        """Make the cgroup, and move a process that has no children yet into it. Raises OSError."""
        folder, limits = self._folder, self._limits
        folder.mkdir(exist_ok=True)
        if limits.memory_bytes:
            (folder / "memory.max").write_text(str(limits.memory_bytes))
        if limits.memory_is_set:
            (folder / "memory.oom.group").write_text("1")
            if (swap := folder / "memory.swap.max").exists():  # the kernel may be built without swap
                swap.write_text("0")
        if limits.cpus:
            (folder / "cpu.max").write_text(f"{round(limits.cpus * _CPU_PERIOD_US)} {_CPU_PERIOD_US}")
        if limits.processes:
            (folder / "pids.max").write_text(str(limits.processes))
        (folder / "cgroup.procs").write_text(str(pid))

    def remove(self) -> str | None:
        """Call it when no process is left. Returns which limit the job met, in words for the sender."""
        limits, met = self._limits, None
        if self._events("memory.events", "oom_kill"):
            if limits.memory_is_set and self._events("memory.events", "oom"):
                met = f"it was killed for using more memory than max_job_memory_bytes ({limits.memory_bytes})"
            else:
                met = "a process of it was killed because the box ran out of memory"
        elif self._events("pids.events", "max"):
            met = f"it could not start a process or thread past max_processes ({limits.processes})"
        with suppress(OSError):  # the next runner removes what is left
            self._folder.rmdir()
        return met

    def _events(self, file: str, name: str) -> int:
        with suppress(OSError):
            return int(dict(map(str.split, (self._folder / file).read_text().splitlines())).get(name, 0))
        return 0


@dataclass(frozen=True)
class CgroupTree:
    """The delegated subtree, ready for jobs' cgroups."""

    folder: Path
    limits: JobLimits

    def for_sandbox(self, pid: int) -> JobCgroup:
        return JobCgroup(self.folder / f"job-{pid}", self.limits)


def take_delegated_cgroup(confinement: Confinement) -> CgroupTree | None:
    """Prepare the runner's cgroup for jobs, if it is delegated. Raises ConfigError if a set limit cannot hold."""
    folder, controllers = _delegated_folder(), []
    if folder:
        try:
            controllers = _enable_controllers(folder)
        except OSError as error:
            log.warning("the cgroup %s cannot be used for jobs: %s", folder, error.strerror)
    limits = limits_for(confinement, controllers)
    for name, in_force in (("max_job_memory_bytes", limits.memory_bytes), ("max_job_cpus", limits.cpus)):
        if getattr(confinement, name) and not in_force:
            raise ConfigError(
                f"security.confinement.{name} needs a delegated cgroup v2, and this runner has none for it. Start the"
                " runner with `pigeon service install`, or unset that. See docs/policies.md."
            )
    return CgroupTree(folder, limits) if folder and controllers else None


def limits_for(confinement: Confinement, controllers: list[str]) -> JobLimits:
    """The limits that these controllers can enforce. The defaults end no job that would work without them."""
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    memory = confinement.max_job_memory_bytes or machine - min(machine // 10, _MOST_RESERVED_BYTES)
    is_roots_default = os.geteuid() == 0 and "max_processes" not in confinement.model_fields_set
    processes = _ROOTS_DEFAULT_PROCESSES if is_roots_default else confinement.max_processes
    return JobLimits(
        memory_bytes=memory if "memory" in controllers else None,
        cpus=confinement.max_job_cpus if "cpu" in controllers else None,
        processes=min(processes, 2**22) if "pids" in controllers else None,  # the kernel takes no higher number
        shares_cpu="cpu" in controllers,
        memory_is_set="memory" in controllers and confinement.max_job_memory_bytes is not None,
    )


def _delegated_folder() -> Path | None:
    """The runner's cgroup, if whoever made it has handed it over. Being able to write there is not enough."""
    with suppress(OSError):
        path = Path("/proc/self/cgroup").read_text().strip()
        if not path.startswith("0::/"):  # cgroup v1, alone or beside v2
            return None
        folder = _MOUNT / path.removeprefix("0::/")
        folder = folder.parent if folder.name == _RUNNER else folder  # an earlier runner in this container moved us
        if not os.access(folder / "cgroup.subtree_control", os.W_OK):
            return None
        if "/user@" in path:  # a user's systemd owns all its cgroups as that user, and marks none
            return folder if _user_unit_delegates(folder.name) else None
        was_given = folder.stat().st_uid == os.geteuid() != 0
        return folder if was_given or {"user.delegate", "trusted.delegate"} & set(os.listxattr(folder)) else None
    return None


def _user_unit_delegates(unit: str) -> bool:
    question = ["/bin/systemctl", "--user", "show", "--property=Delegate", "--", unit]
    return subprocess.run(question, stdin=subprocess.DEVNULL, capture_output=True).stdout == b"Delegate=yes\n"


def _enable_controllers(folder: Path) -> list[str]:
    """Move this cgroup's processes to a child, since only an empty cgroup can pass controllers on. Returns those."""
    (folder / _RUNNER).mkdir(exist_ok=True)
    for pid in (folder / "cgroup.procs").read_text().split():
        with suppress(ProcessLookupError):
            (folder / _RUNNER / "cgroup.procs").write_text(pid)
    for leftover in folder.glob("job-*"):
        with suppress(OSError):
            leftover.rmdir()
    controllers = [name for name in _CONTROLLERS if name in (folder / "cgroup.controllers").read_text().split()]
    (folder / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in controllers))
    return controllers
