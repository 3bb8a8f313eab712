"""The backend with no sandbox. Each command runs under reaper.py, which ends its tree when it or the runner ends."""

import marshal
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, closing, suppress
from functools import partial
from pathlib import Path

from homing_pigeon.config.file import ENV_PREFIX
from homing_pigeon.config.secrets import secret_values
from homing_pigeon.config.settings import Settings
from homing_pigeon.execution.backends.interface import Backend
from homing_pigeon.execution.environment import JobEnvironment, Mount, Program
from homing_pigeon.execution.process import Exit, PipedProcess, ProcessTree, with_pipes
from homing_pigeon.system import LINUX
from homing_pigeon.workspaces.workdir import Workdir

_REAPER = Path(__file__).with_name("reaper.py")
_SHORTEST_SECRET_PART = 8


class UnsandboxedBackend(Backend):
    description = "NOT sandboxed"
    _inherited: tuple[Settings, dict[str, str]] | None = None  # the runner's variables, less these settings' secrets

    def environment(
        self,
        workdir: Workdir,
        settings: Settings,
        env: Mapping[str, str] = {},
        hosts: Sequence[str] = (),
        *,
        with_proxy: bool = False,
    ) -> JobEnvironment:
        inherited = self._inherited
        if inherited is None or inherited[0] is not settings:
            self._inherited = inherited = settings, _without_secrets(os.environ, settings)
        variables = {**inherited[1], "PYTHONUNBUFFERED": "1", "PWD": str(workdir.path), **env}
        everything = Mount("/", Path("/"), writable=True)
        return JobEnvironment(variables, str(workdir.path), (everything,), sandboxed=False, network="open")

    def launch(
        self, program: Program, environment: JobEnvironment, workdir: Workdir
    ) -> AbstractContextManager[PipedProcess[ProcessTree]]:
        workdir.script_folder.mkdir(exist_ok=True)
        argv = program.argv(str(workdir.script_folder))
        return closing(with_pipes(partial(UnsandboxedProcess, argv, environment.env, environment.cwd)))


def _without_secrets(environ: Mapping[str, str], settings: Settings) -> dict[str, str]:
    secrets = secret_values(settings)
    long_secrets = [secret for secret in secrets if len(secret) >= _SHORTEST_SECRET_PART]
    return {
        name: value
        for name, value in environ.items()
        if not name.startswith((ENV_PREFIX, "HOMING_PIGEON_", "PYDANTIC_DISABLE_PLUGINS"))
        and value not in secrets
        and not any(secret in value for secret in long_secrets)
    }


def start_unsandboxed(argv: Sequence[str], env: Mapping[str, str], cwd: Path | str, stdout: int) -> ProcessTree:
    """Start a command that is not a job, such as an extension. Both of its streams go to `stdout`."""
    if sys.platform == "win32":
        from homing_pigeon.execution.backends.windows_process import WindowsProcess

        tree = WindowsProcess(argv, env, cwd, stdout, stdout)
    else:
        tree = UnsandboxedProcess(argv, env, cwd, stdout, stdout)
    tree.begin()
    return tree


class UnsandboxedProcess(ProcessTree):
    adopts_orphans = LINUX  # otherwise the reaper ends only the command's process group

    def __init__(self, argv: Sequence[str], env: Mapping[str, str], cwd: Path | str, stdout: int, stderr: int) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._reaper = subprocess.Popen(
                [sys.executable, "-I", "-S", _REAPER, str(theirs.fileno()), "tree" if self.adopts_orphans else "group"],
                cwd=cwd,
                env={},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self.root_pid = self._reaper.pid
        program = argv[0] if "/" in argv[0] else shutil.which(argv[0], path=env.get("PATH", os.defpath)) or ""
        self._command = marshal.dumps((program, list(argv), dict(env)))

    def begin(self) -> None:
        self._socket.sendall(len(self._command).to_bytes(4) + self._command)

    def fileno(self) -> int:
        return self._socket.fileno()

    def terminate(self) -> None:
        with suppress(OSError):  # it has ended
            self._socket.send(b"t")

    def kill(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def wait(self) -> Exit:
        report = b""
        with self._socket, suppress(ConnectionError):
            report = self._socket.recv(16)
        reapers_code = self._reaper.wait()
        code = int(report) if report else reapers_code or 1
        return Exit(128 - code, -code) if code < 0 else Exit(code)
