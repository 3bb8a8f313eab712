"""The backend for systems other than Linux. It has no sandbox, and uses none of Linux's own calls."""

import hashlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, closing, suppress
from functools import partial
from pathlib import Path

import psutil

from homing_pigeon.execution.backends.reaper import GRACE_SEC
from homing_pigeon.execution.backends.unsandboxed import UnsandboxedBackend, UnsandboxedProcess
from homing_pigeon.execution.environment import JobEnvironment, Program
from homing_pigeon.execution.process import Exit, PipedProcess, ProcessTree, with_pipes
from homing_pigeon.system.processes import TREE_VARIABLE, marked_processes, new_tree_mark
from homing_pigeon.workspaces.workdir import Workdir

_MOST_ROUNDS = 50  # a process may start others while it is being ended


class PortableBackend(UnsandboxedBackend):
    """For macOS and the BSDs. Linux can run it too, which is how it is tested."""

    description = "NOT sandboxed (the portable backend)"

    def __init__(self, base_dir: Path) -> None:
        self._box = hashlib.sha256(os.fsencode(base_dir.resolve())).hexdigest()[:16]

    def end_leftovers(self) -> None:
        _kill_all(lambda: list(marked_processes(self._box)))

    def launch(
        self, program: Program, environment: JobEnvironment, workdir: Workdir
    ) -> AbstractContextManager[PipedProcess[ProcessTree]]:
        workdir.script_folder.mkdir(exist_ok=True)
        env = {**environment.env, TREE_VARIABLE: new_tree_mark(self._box)}
        return closing(with_pipes(self._starter(program, workdir.script_folder, env, environment.cwd)))

    def _starter(
        self, program: Program, script_folder: Path, env: Mapping[str, str], cwd: str
    ) -> Callable[[int, int], ProcessTree]:
        return partial(MarkedProcess, program.argv(str(script_folder)), env, cwd)


class MarkedProcess(UnsandboxedProcess):
    """A command in a process group of its own, which the reaper ends.

    Only Linux lets the reaper adopt a process that leaves the group. Such a one is found here: by the mark in its
    environment, or because it was seen below the command earlier.
    """

    adopts_orphans = False

    def __init__(self, argv: Sequence[str], env: Mapping[str, str], cwd: str, stdout: int, stderr: int) -> None:
        super().__init__(argv, env, cwd, stdout, stderr)
        self._mark = env[TREE_VARIABLE]
        self._seen: set[psutil.Process] = set()
        self._is_over = False

    def members(self) -> list[psutil.Process]:
        found = {*self._seen, *marked_processes(self._mark), *(() if self._is_over else super().members())}
        self._seen = set(filter(_is_alive, found))
        return list(self._seen)

    def terminate(self) -> None:
        _signal_each(self.members(), psutil.Process.terminate)

    def kill(self) -> None:
        _signal_each(self.members(), psutil.Process.kill)
        super().kill()

    def wait(self) -> Exit:
        ending = super().wait()
        self._is_over = True  # the reaper's id may now be another process's
        if left := self.members():
            _signal_each(left, psutil.Process.terminate)
            deadline = time.monotonic() + GRACE_SEC
            while any(map(_is_alive, left)) and time.monotonic() < deadline:
                time.sleep(0.01)
            _kill_all(self.members)
        return ending


def _kill_all(find: Callable[[], list[psutil.Process]]) -> None:
    for _ in range(_MOST_ROUNDS):
        if not (left := find()):
            return
        _signal_each(left, psutil.Process.kill)
        time.sleep(0.01)


def _signal_each(processes: Sequence[psutil.Process], send: Callable[[psutil.Process], None]) -> None:
    for process in processes:
        with suppress(psutil.Error):  # it has ended, or has changed its user
            send(process)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
