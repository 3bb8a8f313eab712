"""The one interface behind which jobs run, in the sandbox or out of it."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from homing_pigeon.config.settings import Settings
from homing_pigeon.execution.environment import JobEnvironment, Program
from homing_pigeon.execution.process import PipedProcess, ProcessTree
from homing_pigeon.workspaces.workdir import Workdir


class Backend(ABC):
    """Decides what a job finds around it, and starts its programs. `settings` is always the job's own snapshot."""

    description: str  # for the log

    def start(self, jobs_waiting: Callable[[], int], stopping: threading.Event) -> None:  # noqa: B027 - optional
        """Begin any work in the background."""

    def end_leftovers(self) -> None:  # noqa: B027 - optional
        """End the processes of jobs that were running when an earlier runner died. Call it before `start`."""

    def private_paths(self) -> list[Path]:
        """The runner's own paths, as far as this backend can hide them from jobs."""
        return []

    @abstractmethod
    def environment(
        self,
        workdir: Workdir,
        settings: Settings,
        env: Mapping[str, str] = {},
        hosts: Sequence[str] = (),
        *,
        with_proxy: bool = False,
    ) -> JobEnvironment:
        """What a job with these variables and allowed hosts would find. It changes nothing. Raises Rejection.

        A sandboxed job has a proxy if it has hosts, or `with_proxy`.
        """

    def plain_environment(self, settings: Settings) -> JobEnvironment:
        """What a job with no workspace would find."""
        return self.environment(Workdir(settings.base_dir, settings.base_dir / "jobs"), settings)

    def with_interpreter(
        self, environment: JobEnvironment, name: str, settings: Settings, *, owners_choice: bool
    ) -> JobEnvironment:
        """Add an interpreter that the job would not find, if the owner named it or has it on the runner's PATH."""
        return environment

    def script_content(self, program: Program) -> bytes:
        """What the script's file must hold for its interpreter to read it as it was sent."""
        return program.script

    @abstractmethod
    def launch(
        self, program: Program, environment: JobEnvironment, workdir: Workdir
    ) -> AbstractContextManager[PipedProcess[ProcessTree]]:
        """Make `workdir.script_folder`, and the program's process, which waits for `begin`. Raises LaunchError."""
