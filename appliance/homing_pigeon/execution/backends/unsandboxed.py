"""Starting a command outside the sandbox, under a warden (reaper.py) that ends its tree with it, or with us."""

import marshal
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from homing_pigeon.execution.process import Exit, ProcessTree

_REAPER = Path(__file__).with_name("reaper.py")


def start_unsandboxed(argv: Sequence[str], env: Mapping[str, str], cwd: Path | str, stdout: int) -> ProcessTree:
    """Both of its streams go to `stdout`."""
    tree = UnsandboxedProcess(argv, env, cwd, stdout, stdout)
    tree.begin()
    return tree


class UnsandboxedProcess(ProcessTree):
    def __init__(self, argv: Sequence[str], env: Mapping[str, str], cwd: Path | str, stdout: int, stderr: int) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._reaper = subprocess.Popen(
                [sys.executable, "-I", "-S", _REAPER, str(theirs.fileno())],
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
