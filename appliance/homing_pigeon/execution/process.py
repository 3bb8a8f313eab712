"""A running command and all that it starts, in the sandbox or out of it."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from homing_pigeon.system.pipes import pipe

if TYPE_CHECKING:
    from socket import socket

    from psutil import Process


class LaunchError(Exception):
    """The command could not be started."""


class Exit(NamedTuple):
    code: int
    signal: int | None = None
    limit_met: str | None = None  # which of the kernel's limits it ran into, in words for the sender


class ProcessTree(ABC):
    root_pid: int  # a process of the runner's, with all of the job's below it

    @abstractmethod
    def begin(self) -> None:
        """Let the command run. Until this is called it waits."""

    @abstractmethod
    def fileno(self) -> int:
        """A descriptor that becomes readable when the main process has ended."""

    @abstractmethod
    def terminate(self) -> None:
        """Send SIGTERM to every process."""

    @abstractmethod
    def kill(self) -> None:
        """Send SIGKILL to every process."""

    @abstractmethod
    def wait(self) -> Exit:
        """Wait until no process is left. Call it exactly once."""

    def exceeded_limit(self) -> str | None:
        """Measure the limits that the kernel does not enforce. Returns which is passed, in words for the sender."""
        return None

    def members(self) -> list["Process"]:
        """The job's processes."""
        import psutil

        try:
            return psutil.Process(self.root_pid).children(recursive=True)
        except psutil.NoSuchProcess:
            return []


Tree = TypeVar("Tree", bound=ProcessTree, covariant=True)


@dataclass(frozen=True)
class PipedProcess(Generic[Tree]):
    """A process tree, and the read ends of the pipes that its output comes through."""

    tree: Tree
    stdout: int
    stderr: int
    proxy_channel: "socket | None" = None  # over which a sandbox with a proxy hands out the proxy's port

    def close(self) -> None:
        if self.proxy_channel:
            self.proxy_channel.close()
        os.close(self.stdout)
        os.close(self.stderr)


def with_pipes(start: Callable[[int, int], Tree]) -> PipedProcess[Tree]:
    """Make pipes for stdout and stderr, and call `start` with their write ends."""
    with ExitStack() as write_ends, ExitStack() as read_ends_if_it_fails:
        readers, writers = [], []
        for _ in ("stdout", "stderr"):
            reader, writer = pipe()
            read_ends_if_it_fails.callback(os.close, reader)
            write_ends.callback(os.close, writer)
            readers.append(reader)
            writers.append(writer)
        tree = start(*writers)
        read_ends_if_it_fails.pop_all()
    return PipedProcess(tree, stdout=readers[0], stderr=readers[1])
