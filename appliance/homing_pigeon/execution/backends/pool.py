"""A pool of sandboxes made ahead of time for the commonest job, since making one is most of what a short job costs.

Each is an ordinary sandbox that is used once, and waits just before it would run `sh /work/script`. Its folder is
empty until a job takes it, so it has nothing to run by itself. A job that differs in any way gets a new sandbox.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from homing_pigeon.config.settings import Settings
from homing_pigeon.execution.backends.bubblewrap import SandboxedProcess
from homing_pigeon.execution.backends.cgroups import CgroupTree
from homing_pigeon.execution.builder import WORKDIR, SandboxBuilder
from homing_pigeon.execution.environment import JobEnvironment
from homing_pigeon.execution.process import PipedProcess, with_pipes
from homing_pigeon.workspaces.workdir import Workdir

_ARGV = ("sh", f"{WORKDIR}/script")
_LULL_SEC = 0.1
_MOST = 4
_SURPLUS_KEPT_SEC = 1


class SandboxPool:
    def __init__(self, builder: SandboxBuilder, settings: Settings, cgroups: CgroupTree | None) -> None:
        self._builder, self._cgroups = builder, cgroups
        workdirs = [Workdir(builder.folder, builder.folder / f"pool-{number}") for number in range(_MOST)]
        self._environments = {workdir.path: builder.environment(workdir, settings) for workdir in workdirs}
        self._pooled_setup = _apart_from_workdir(self._environments[workdirs[0].path])
        self._lock = threading.Lock()
        self._made: dict[Path, PipedProcess[SandboxedProcess]] = {}  # by folder, oldest first
        self._asked = threading.Event()

    def keep_ready(self, jobs_waiting: Callable[[], int]) -> None:
        """Keep one sandbox ready, and more while jobs are waiting. It never returns.

        The kernel ends a sandbox with the thread that made it, so this needs a thread of its own.
        """
        wanted = 1
        while True:
            while len(self._made) < wanted:
                self._make()
            if self._asked.wait(_SURPLUS_KEPT_SEC if len(self._made) > 1 else None):
                self._asked.clear()
                wanted = min(_MOST, 1 + jobs_waiting())
                if wanted == 1:
                    self._asked.wait(_LULL_SEC)  # let the job that took it have the processor
            else:
                wanted = 1
                self._drop_surplus()

    def take(
        self, argv: Sequence[str], environment: JobEnvironment, workdir: Path
    ) -> PipedProcess[SandboxedProcess] | None:
        """A ready sandbox, if it equals the one that this job would get. Its folder is renamed to `workdir`."""
        if tuple(argv) != _ARGV or _apart_from_workdir(environment) != self._pooled_setup:
            return None
        with self._lock:
            ready = self._take_oldest(workdir) if self._made else None
        self._asked.set()
        return ready

    def _take_oldest(self, workdir: Path) -> PipedProcess[SandboxedProcess] | None:
        folder, oldest = next(iter(self._made.items()))
        if oldest.tree.shows(folder, at=WORKDIR):
            with suppress(OSError):  # `workdir` is not empty: the job was sent files
                folder.rename(workdir)
                return self._made.pop(folder)
        elif oldest.tree.has_ended():
            _discard(self._made.pop(folder))
        return None

    def _make(self) -> None:
        with self._lock:
            folder = next(folder for folder in self._environments if folder not in self._made)
        folder.mkdir(exist_ok=True)
        made = with_pipes(
            partial(SandboxedProcess, _ARGV, self._environments[folder], self._builder, cgroups=self._cgroups)
        )
        with self._lock:
            self._made[folder] = made

    def _drop_surplus(self) -> None:
        with self._lock:
            surplus = [self._made.pop(folder) for folder in list(self._made)[:-1]]
        for unused in surplus:
            _discard(unused)


def _discard(unused: PipedProcess[SandboxedProcess]) -> None:
    with closing(unused):
        unused.tree.kill()
        unused.tree.wait()


def _apart_from_workdir(environment: JobEnvironment) -> object:
    """All that shapes a sandbox, except which folder is at /work."""
    return (
        environment.env,
        environment.network,
        environment.guard_sockets,
        [mount for mount in environment.mounts if mount.target != WORKDIR],
    )
