"""The backend that runs each program in a bubblewrap sandbox of its own."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from homing_pigeon.execution.backends.bubblewrap import start_sandbox
from homing_pigeon.execution.backends.cgroups import CgroupTree
from homing_pigeon.execution.backends.interface import Backend
from homing_pigeon.execution.backends.mount_points import mount_points
from homing_pigeon.execution.backends.pool import SandboxPool
from homing_pigeon.execution.builder import SCRIPT_DIR, SandboxBuilder
from homing_pigeon.execution.environment import JobEnvironment, Program
from homing_pigeon.execution.process import PipedProcess, ProcessTree
from homing_pigeon.threads import start_thread
from homing_pigeon.workspaces.workdir import Workdir


class SandboxedBackend(SandboxBuilder, Backend):
    description = "sandboxed"
    cgroups: CgroupTree | None = None  # only the runner's own backend has them
    _pool: SandboxPool | None = None

    def start(self, jobs_waiting: Callable[[], int], stopping: threading.Event) -> None:
        self._pool = SandboxPool(self, self.cgroups)
        start_thread("sandbox pool", partial(self._pool.keep_ready, jobs_waiting), retry_until=stopping)

    @contextmanager
    def launch(
        self, program: Program, environment: JobEnvironment, workdir: Workdir
    ) -> Iterator[PipedProcess[ProcessTree]]:
        argv = program.argv(SCRIPT_DIR if workdir.lasting else environment.cwd)
        with ExitStack() as held:
            # A job's arguments are seldom those of the next.
            pool = None if program.args else self._pool
            if not (pool and (process := held.enter_context(pool.take(argv, environment, workdir)))):
                workdir.script_folder.mkdir(exist_ok=True)
                held.enter_context(mount_points(environment.mounts, self.folder))
                process = held.enter_context(closing(start_sandbox(argv, environment, self, self.cgroups)))
            yield process
