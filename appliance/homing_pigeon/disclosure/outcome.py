"""How a job ended, as it is stored. A result is rendered from this each time that one is sent."""

import time
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from homing_pigeon.disclosure.findings import Findings
from homing_pigeon.execution.environment import Network
from homing_pigeon.execution.run import REJECTED, Ending, Halt, StepRun
from homing_pigeon.protocol.fields import View, format_time


@dataclass(frozen=True)
class JobOutcome:
    job_id: str
    kind: str
    request_digest: str
    ending: Ending
    view: View = "full"  # the widest that it may ever be sent under
    findings: Findings = field(default_factory=Findings)
    steps: tuple[StepRun, ...] = ()
    refused_hosts: tuple[str, ...] = ()
    network: Network = "open"
    completed_at: str = field(default_factory=lambda: format_time(time.time()))
    # What was read from the job's output and files when it ended, and the stamp of the view that it was read through.
    # Output files are not synced and a workspace moves on, so this is the only copy that is sure to last.
    content: dict[str, Any] = field(default_factory=dict)
    view_stamp: str | None = None  # None: the content holds nothing that a job made

    @property
    def is_rejection(self) -> bool:
        return self.ending.exit_code == REJECTED

    def dump(self) -> dict[str, Any]:
        members = _adapter().dump_python(self, mode="json", exclude_defaults=True)
        # `completed_at` equals its default within the same second, and would be left out.
        return {"exit_code": self.ending.exit_code, "completed_at": self.completed_at, **members}

    @classmethod
    def load(cls, stored: dict[str, Any]) -> "JobOutcome":
        return _adapter().validate_python(stored) if "ending" in stored else _from_rendered(stored)


@cache
def _adapter() -> TypeAdapter[JobOutcome]:
    return TypeAdapter(JobOutcome)


def _from_rendered(result: dict[str, Any]) -> JobOutcome:
    """Read a result as 1.0.0 stored it. It is sent unchanged for as long as its view is allowed."""
    halts: tuple[Halt, ...] = ("timed_out", "cancelled", "interrupted")
    halt = next((name for name in halts if result.get(name)), None)
    ending = Ending(
        result["exit_code"], result.get("duration_sec", 0), result.get("signal"), halt, result.get("reason")
    )
    # A rejection names no view, and only the judge's reasons in it can quote anything.
    quotes = result.get("kind") != "ping" and ("view" in result or result.get("judgment", {}).get("reasons"))
    view = result.get("view", "full")
    return JobOutcome(
        result.get("job_id", ""),
        result.get("kind", ""),
        result.get("received_digest", ""),
        ending,
        view,
        Findings(unwatched="remediation" in result),
        completed_at=result.get("completed_at", ""),
        content=result,
        view_stamp=view if quotes else None,
    )
