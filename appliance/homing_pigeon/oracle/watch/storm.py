"""The process-storm tripwire: tell a runaway from work that is merely parallel."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from homing_pigeon.config.settings import Settings

if TYPE_CHECKING:
    from psutil import Process

MOST_PROCESSES = 384  # under the sandbox's default `max_processes`, which a runaway would otherwise just sit at
MOST_WORKERS = 128
_MOST_HELPERS = 4
# Programs that keep a fixed number of workers busy.
_SCHEDULERS = frozenset(
    "make gmake ninja samu xargs parallel cargo go bazel scons meson ctest prove pytest".split()  # noqa: SIM905
)


class LiveProcess(NamedTuple):
    pid: int
    parent: int
    program: str


def storm_in(members: Sequence["Process"], settings: Settings) -> str | None:
    """Describe the storm, if a job's processes are one. A ceiling that the owner wrote counts every process."""
    ceiling = settings.remediation_storm_ceiling
    if len(members) <= ceiling:
        return None
    alive = list(_alive(members))
    if "remediation_storm_ceiling" not in settings.model_fields_set and count_tasks(alive) <= ceiling:
        ceiling = MOST_PROCESSES
    return f"{len(alive)} processes, past the ceiling of {ceiling}" if len(alive) > ceiling else None


def count_tasks(processes: Sequence[LiveProcess]) -> int:
    """Count the processes that multiply: those among many siblings, and those that are a copy of their parent.

    Left out are a scheduler's workers, and the few helpers that one task starts, such as the stages of a pipeline.
    """
    children: dict[int, list[LiveProcess]] = defaultdict(list)
    for process in processes:
        children[process.parent].append(process)
    pids = {process.pid for process in processes}
    pending = [(process, False) for process in processes if process.parent not in pids]
    count = len(pending)
    while pending:
        parent, is_scheduled = pending.pop()
        family, schedules = children[parent.pid], parent.program in _SCHEDULERS
        if len(family) > (MOST_WORKERS if schedules else _MOST_HELPERS):
            count += len(family)
        elif not (schedules or is_scheduled):
            count += sum(child.program == parent.program for child in family)
        pending += [(child, schedules or is_scheduled) for child in family]
    return count


def _alive(members: Sequence["Process"]) -> Iterator[LiveProcess]:
    import psutil

    for process in members:
        with suppress(psutil.Error), process.oneshot():
            if process.status() != psutil.STATUS_ZOMBIE:
                yield LiveProcess(process.pid, process.ppid(), process.name())
