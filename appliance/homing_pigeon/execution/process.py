"""A running command and all that it starts, in the sandbox or out of it."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from psutil import Process


class LaunchError(Exception):
    """The command never began."""


class Exit(NamedTuple):
    code: int
    signal: int | None = None


class ProcessTree(ABC):
    root_pid: int  # ours, not the job's: every process of the job is below it

    @abstractmethod
    def begin(self) -> None:
        """Let the command run. Until now all was only made ready."""

    @abstractmethod
    def fileno(self) -> int:
        """Readable once the main process has ended."""

    @abstractmethod
    def terminate(self) -> None:
        """SIGTERM for every process."""

    @abstractmethod
    def kill(self) -> None:
        """SIGKILL for every process."""

    @abstractmethod
    def wait(self) -> Exit:
        """Returns when no process is left. Call it exactly once."""

    def members(self) -> list["Process"]:
        import psutil

        try:
            return psutil.Process(self.root_pid).children(recursive=True)
        except psutil.NoSuchProcess:
            return []
