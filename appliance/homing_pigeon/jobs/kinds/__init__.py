"""The kinds of job. Each is the module of its name, and has a `KIND`."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, get_args

from homing_pigeon.context import AppContext
from homing_pigeon.disclosure.findings import WatchReport
from homing_pigeon.disclosure.service import ExtraMembers
from homing_pigeon.execution.backends.interface import Backend
from homing_pigeon.execution.lifetime import CancelToken
from homing_pigeon.execution.run import Run
from homing_pigeon.jobs.services.registry import RunningService, ServiceRegistry
from homing_pigeon.jobs.spec import JobSpec
from homing_pigeon.jobs.tracking import JobTracking
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.fields import Kind
from homing_pigeon.protocol.messages import Job
from homing_pigeon.store.database import Database
from homing_pigeon.store.jobs import JobRecord
from homing_pigeon.workspaces.workdir import Workdir

_NAMES = [name for name in get_args(Kind) if name != "sensor_alert"]


@dataclass(frozen=True)
class Completion:
    """What came of a job that started. None of it leaves the box except through disclosure."""

    run: Run
    watch: WatchReport = WatchReport()  # noqa: RUF009 - it is frozen
    extras: Sequence[ExtraMembers] = ()


@dataclass(frozen=True)
class StartedJob:
    """A job that has passed every check, and that the ledger has marked as started."""

    context: AppContext
    record: JobRecord
    spec: JobSpec
    workdir: Workdir
    cancel_token: CancelToken
    tracking: JobTracking
    services: ServiceRegistry
    run_programs: Callable[[], Completion]  # runs `spec.programs` under the watch
    start_service: Callable[[], RunningService]  # does the same in the background; raises Rejection


class JobKind:
    """What one kind of job does differently. All kinds share the policy, approval, ledger and disclosure."""

    model: type[Job] = Job
    makes_workspace = True  # if not, a workspace that does not exist is an error
    changes_workspace = True  # if so, what changes there while it runs is recorded as its work

    def resolve(self, spec: JobSpec) -> JobSpec:
        """Add what this kind will do to the members that all jobs have. Raises Rejection."""
        return spec

    def title(self, spec: JobSpec) -> str:
        """What lists of jobs show for it."""
        return ""

    def answer_at_once(self, spec: JobSpec, backend: Backend, db: Database) -> Mapping[str, Any] | None:
        """The result's members, for a kind that only describes the box and needs no worker. No view is applied."""
        return None

    def admit(self, context: AppContext, record: JobRecord) -> Rejection | None:
        """Apply this kind's own limits, in the transaction that accepts the job. Returns the reason to refuse it."""
        return None

    def run(self, job: StartedJob) -> Completion:
        return job.run_programs()


def text_members(text: str) -> dict[str, Any]:
    """The members of a result whose output is a text of the runner's own, for `answer_at_once`."""
    streams = {"stdout": text, "stderr": "", "stdout_truncated": False, "stderr_truncated": False}
    return {"view": "full", **streams, "output_digest": hashlib.sha384(text.encode()).hexdigest()}


def kind_named(name: object) -> JobKind:
    if name not in _NAMES:
        raise Rejection(f"kind: use one of {', '.join(_NAMES)}")
    return _load(str(name))


@cache
def _load(name: str) -> JobKind:
    kind: JobKind = import_module(f"{__name__}.{name}").KIND
    return kind
