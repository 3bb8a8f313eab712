"""A command on Windows, in a Job Object that holds all that it starts."""

import marshal
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from homing_pigeon.execution.backends.windows_commands import check_arguments, find_program
from homing_pigeon.execution.process import Exit, ProcessTree
from homing_pigeon.system.pipes import pipe
from homing_pigeon.threads import start_thread

assert sys.platform == "win32"

from homing_pigeon.system.windows.job_object import JobObject  # noqa: E402

_LAUNCHER = Path(__file__).with_name("windows_launcher.py")
_KILLED = 137
_TEARDOWN_SEC = 10


class WindowsProcess(ProcessTree):
    """An empty `argv` starts nothing, and succeeds. Windows has no signal that asks a program to end."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str], cwd: Path | str, stdout: int, stderr: int) -> None:
        # Much of Windows fails without SYSTEMROOT. Names have no letter case there, so the last spelling counts.
        env = {"SYSTEMROOT": os.environ["SYSTEMROOT"]} | {name.upper(): value for name, value in env.items()}
        program = find_program(argv[0], env.get("PATH", ""), cwd) if argv else None
        if program:
            check_arguments(program, argv[1:])
        self._order = marshal.dumps((program, [program or argv[0], *argv[1:]] if argv else [], env, str(cwd)))
        # A virtual environment's python.exe would start the real one before it is in the Job Object.
        python = getattr(sys, "_base_executable", sys.executable)
        self._launcher = subprocess.Popen(
            [python, "-I", "-S", _LAUNCHER],
            env={name: os.environ.get(name, "") for name in ("SYSTEMROOT", "PATH")},
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=stderr,
            creationflags=subprocess.CREATE_NO_WINDOW,  # so the runner's Ctrl-C does not reach it
        )
        self.root_pid = self._launcher.pid
        try:
            self._job = JobObject(self.root_pid)
            self._ended, ended = pipe()
        except OSError:
            self._launcher.kill()
            raise
        self._waiter = start_thread("process", lambda: self._end_with_launcher(ended))

    def begin(self) -> None:
        assert self._launcher.stdin
        with suppress(OSError), self._launcher.stdin as orders:  # it has ended, as `wait` will say
            orders.write(self._order)

    def fileno(self) -> int:
        return self._ended

    def terminate(self) -> None:
        self.kill()

    def kill(self) -> None:
        self._job.kill(_KILLED)

    def wait(self) -> Exit:
        self._waiter.join()
        os.close(self._ended)
        deadline = time.monotonic() + _TEARDOWN_SEC
        while self._job.pids() and time.monotonic() < deadline:  # until then they hold their files open
            time.sleep(0.005)
        return Exit(self._launcher.returncode)

    def members(self) -> list[psutil.Process]:
        members = []
        for pid in set(self._job.pids()) - {self.root_pid}:
            with suppress(psutil.Error):
                members.append(psutil.Process(pid))
        return members

    def _end_with_launcher(self, ended: int) -> None:
        try:
            self._launcher.wait()
            self.kill()
        finally:
            os.close(ended)
