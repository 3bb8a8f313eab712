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

_WARDEN = Path(__file__).with_name("reaper.py")


def start_guarded(argv: Sequence[str], env: Mapping[str, str], cwd: Path | str, stdout: int) -> ProcessTree:
    """Both of its streams go to `stdout`."""
    tree = Guarded(argv, env, cwd, stdout, stdout)
    tree.begin()
    return tree


class Guarded(ProcessTree):
    def __init__(self, argv: Sequence[str], env: Mapping[str, str], cwd: Path | str, stdout: int, stderr: int) -> None:
        self._line, theirs = socket.socketpair()
        with theirs:
            self._warden = subprocess.Popen(
                [sys.executable, "-I", "-S", _WARDEN, str(theirs.fileno())],
                cwd=cwd,
                env={},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self.root_pid = self._warden.pid
        program = argv[0] if "/" in argv[0] else shutil.which(argv[0], path=env.get("PATH", os.defpath)) or ""
        self._order = marshal.dumps((program, list(argv), dict(env)))

    def begin(self) -> None:
        self._line.sendall(len(self._order).to_bytes(4) + self._order)

    def fileno(self) -> int:
        return self._line.fileno()

    def terminate(self) -> None:
        with suppress(OSError):  # it has ended
            self._line.send(b"t")

    def kill(self) -> None:
        with suppress(OSError):
            self._line.shutdown(socket.SHUT_WR)

    def wait(self) -> Exit:
        report = b""
        with self._line, suppress(ConnectionError):
            report = self._line.recv(16)
        wardens_own = self._warden.wait()
        code = int(report) if report else wardens_own or 1
        return Exit(128 - code, -code) if code < 0 else Exit(code)
