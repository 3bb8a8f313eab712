"""Sandboxes made ahead of time for the commonest job, since making one is most of what a short job costs.

Each is an ordinary sandbox, used once, stopped just short of `sh /work/script`. Its folder is empty until a job takes
it, so there is nothing that it could run by itself. A job that differs in any way gets a sandbox of its own.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import cached_property, partial
from pathlib import Path

from homing_pigeon.execution.backends.bubblewrap import SandboxedProcess
from homing_pigeon.execution.builder import WORKDIR, SandboxBuilder
from homing_pigeon.execution.environment import JobEnvironment
from homing_pigeon.execution.launch import PipedProcess, launch
from homing_pigeon.workspaces.workdir import Workdir

_ARGV = ("sh", f"{WORKDIR}/script")
_LULL_SEC = 0.1
_MOST = 4
_SURPLUS_KEPT_SEC = 1


class SandboxPool:
    def __init__(self, builder: SandboxBuilder) -> None:
        self._builder = builder
        plain = Workdir(builder.folder, builder.folder)
        self._likeness = _apart_from_workdir(builder.environment(plain, {})) if builder.shows_only_the_system else None
        self._lock = threading.Lock()
        self._made: dict[Path, PipedProcess[SandboxedProcess]] = {}  # by folder, oldest first
        self._asked = threading.Event()

    def keep_ready(self, jobs_are_waiting: Callable[[], int]) -> None:
        """One at rest, and more while they go fast.

        Give it a thread for as long as the runner lives: the kernel ends a sandbox with the thread that made it.
        """
        wanted = 1
        while self._builder.shows_only_the_system:
            while len(self._made) < wanted:
                self._make()
            if self._asked.wait(_SURPLUS_KEPT_SEC if len(self._made) > 1 else None):
                self._asked.clear()
                if (wanted := min(_MOST, 1 + jobs_are_waiting())) == 1:
                    self._asked.wait(_LULL_SEC)  # let the job that took it have the processor
            else:
                wanted = 1
                self._drop_surplus()

    def take(
        self, argv: Sequence[str], environment: JobEnvironment, workdir: Path
    ) -> PipedProcess[SandboxedProcess] | None:
        """If one is what this job would have got anyway, its folder becomes `workdir`, which is absent or empty."""
        if tuple(argv) != _ARGV or _apart_from_workdir(environment) != self._likeness:
            return None
        with self._lock:
            ready = self._take_oldest(workdir) if self._made else None
        self._asked.set()
        return ready

    def _take_oldest(self, workdir: Path) -> PipedProcess[SandboxedProcess] | None:
        folder, oldest = next(iter(self._made.items()))
        if oldest.tree.shows(folder, at=WORKDIR):
            with suppress(OSError):  # the job's files are in there
                folder.rename(workdir)
                return self._made.pop(folder)
        elif oldest.tree.has_ended():
            _discard(self._made.pop(folder))
        return None

    @cached_property
    def _environments(self) -> dict[Path, JobEnvironment]:
        """For each of the folders that the pool's sandboxes take turns to use."""
        builder = self._builder
        workdirs = (Workdir(builder.folder, builder.folder / f"spare-{number}") for number in range(_MOST))
        return {workdir.path: builder.environment(workdir, {}) for workdir in workdirs}

    def _make(self) -> None:
        with self._lock:
            folder = next(folder for folder in self._environments if folder not in self._made)
        folder.mkdir(exist_ok=True)
        made = launch(partial(SandboxedProcess, _ARGV, self._environments[folder], self._builder))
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
    return environment.env, environment.network, [mount for mount in environment.mounts if mount.target != WORKDIR]
