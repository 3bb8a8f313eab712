"""The result of running a job. None of it may leave the box except through disclosure."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from homing_pigeon.execution.environment import Network
from homing_pigeon.execution.output import Output, Span, Stream

# Why the runner ended a job. `aborted` is for a fault of the box, such as a full disk or a quota.
Halt = Literal["timed_out", "cancelled", "interrupted", "remediated", "aborted"]
ENDED_BY_RUNNER = -1
REJECTED = -2


@dataclass(frozen=True)
class Ending:
    exit_code: int
    duration_sec: float
    signal: int | None = None
    halt: Halt | None = None
    detail: str | None = None  # why it was halted, in the runner's words and with nothing that the job made


@dataclass(frozen=True)
class StepRun:
    name: str
    status: Literal["ok", "failed", "check_failed", "skipped"]
    exit_code: int | None = None
    duration_sec: float = 0
    stdout: Span = Span(0, 0)  # noqa: RUF009 - a tuple
    stderr: Span = Span(0, 0)  # noqa: RUF009 - a tuple


@dataclass(frozen=True)
class OutputFile:
    name: str
    content: bytes | None
    omitted: str | None = None  # why there is no content


@dataclass(frozen=True)
class Run:
    ending: Ending
    output: Output
    steps: tuple[StepRun, ...] = ()
    files: tuple[OutputFile, ...] = ()
    refused_hosts: tuple[str, ...] = ()  # the job chose these names, so they are output too
    network: Network = "open"

    @cached_property
    def streams(self) -> tuple[Stream, Stream]:
        """Stdout and stderr, which no longer grow."""
        return self.output.streams()

    @property
    def stored_bytes(self) -> int:
        return sum(span.end - span.start for stream in self.streams for span in stream.spans)
