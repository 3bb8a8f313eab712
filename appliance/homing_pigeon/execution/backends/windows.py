"""The portable backend on Windows, where programs are found and started in another way."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from homing_pigeon.config.settings import Settings
from homing_pigeon.execution.backends.portable import PortableBackend
from homing_pigeon.execution.backends.windows_commands import find_program, windows_argv, windows_script
from homing_pigeon.execution.environment import JobEnvironment, Program
from homing_pigeon.execution.process import ProcessTree
from homing_pigeon.workspaces.workdir import Workdir

assert sys.platform == "win32"

from homing_pigeon.execution.backends.windows_process import WindowsProcess  # noqa: E402

_PLAIN_OUTPUT = {"PYTHONIOENCODING": "utf-8", "NO_COLOR": "1"}  # PowerShell colours its errors even in a pipe
_ONLY_MOVES_FILES = Program(("sh",), b":")  # the script of the tools `send_files` and `fetch_files`


class WindowsEnvironment(JobEnvironment):
    """Finds programs as Windows does. It has no mounts, since the Oracle's model of files is one of Unix's paths."""

    def which(self, name: str, search: str | None = None) -> str | None:
        return find_program(name, self.env.get("PATH", "") if search is None else search, self.cwd)


class WindowsBackend(PortableBackend):
    def end_leftovers(self) -> None:
        """There are none: Windows ends the processes of a Job Object when the runner dies."""

    def environment(
        self,
        workdir: Workdir,
        settings: Settings,
        env: Mapping[str, str] = {},
        hosts: Sequence[str] = (),
        *,
        with_proxy: bool = False,
    ) -> JobEnvironment:
        chosen = _PLAIN_OUTPUT | {name.upper(): value for name, value in env.items()}
        plain = super().environment(workdir, settings, chosen)
        return WindowsEnvironment(plain.env, plain.cwd, (), sandboxed=False, network="open")

    def script_content(self, program: Program) -> bytes:
        return windows_script(program)

    def _starter(
        self, program: Program, script_folder: Path, env: Mapping[str, str], cwd: str
    ) -> Callable[[int, int], ProcessTree]:
        argv = [] if program == _ONLY_MOVES_FILES else windows_argv(program, script_folder)
        return partial(WindowsProcess, argv, env, cwd)
