"""The backend that runs each program in a bubblewrap sandbox of its own."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial

from homing_pigeon.execution.backends.bubblewrap import SandboxedProcess, kill_strays
from homing_pigeon.execution.backends.cgroups import CgroupTree
from homing_pigeon.execution.backends.interface import Backend
from homing_pigeon.execution.backends.mount_points import mount_points
from homing_pigeon.execution.backends.pool import SandboxPool
from homing_pigeon.execution.builder import SCRIPT_DIR, SandboxBuilder
from homing_pigeon.execution.environment import JobEnvironment, Program
from homing_pigeon.execution.process import PipedProcess, ProcessTree, with_pipes
from homing_pigeon.threads import start_thread
from homing_pigeon.workspaces.workdir import Workdir


class SandboxedBackend(SandboxBuilder, Backend):
    description = "sandboxed"
    cgroups: CgroupTree | None = None  # only the runner's own backend has them
    _pool: SandboxPool | None = None

    def end_leftovers(self) -> None:
        kill_strays(self.folder)

    def start(self, jobs_waiting: Callable[[], int], stopping: threading.Event) -> None:
        if self.shows_only_the_system:
            self._pool = SandboxPool(self, self.settings_at_start, self.cgroups)
            start_thread("sandbox pool", partial(self._pool.keep_ready, jobs_waiting), retry_until=stopping)

    @contextmanager
    def launch(
        self, program: Program, environment: JobEnvironment, workdir: Workdir, proxy_channel: int | None
    ) -> Iterator[PipedProcess[ProcessTree]]:
        argv = program.argv(SCRIPT_DIR if workdir.lasting else environment.cwd)
        if self._pool and (ready := self._pool.take(argv, environment, workdir.path)):
            with closing(ready):
                yield ready
            return
        workdir.script_folder.mkdir(exist_ok=True)
        start = partial(SandboxedProcess, argv, environment, self, proxy_channel=proxy_channel, cgroups=self.cgroups)
        with mount_points(environment.mounts), closing(with_pipes(start)) as process:
            yield process
