"""What the kinds of job that work on files have in common: the view, the key's limits, and the result."""

import os
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any, Generic, TypeVar, cast

from homing_pigeon.disclosure.redaction import MARK, redactor_for
from homing_pigeon.disclosure.views import ViewFilter
from homing_pigeon.execution.output import Output, StreamName, StreamWriter
from homing_pigeon.execution.run import ENDED_BY_RUNNER, Ending, Halt, Run
from homing_pigeon.file_tools.access import FileAccess, ToolAnswer
from homing_pigeon.jobs.kinds import Completion, JobKind, StartedJob
from homing_pigeon.jobs.spec import JobSpec
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.file_jobs import FileJob
from homing_pigeon.protocol.policy import is_listed
from homing_pigeon.system import LINUX
from homing_pigeon.system.names import folded
from homing_pigeon.workspaces.exposure import is_within
from homing_pigeon.workspaces.files import FileError, WorkspaceFiles
from homing_pigeon.workspaces.trees import disk_is_full

Request = TypeVar("Request", bound=FileJob)

_OTHER_MEMBERS_BYTES = 4096  # what a result holds besides the answer
_BLOCK_BYTES = 4096


class FileJobHalted(Exception):
    def __init__(self, halt: Halt, detail: str | None) -> None:
        self.halt, self.detail = halt, detail


class TextViewKind(JobKind):
    """A kind whose answer is text from the box, and which therefore needs a view that shows text."""

    def resolve(self, spec: JobSpec) -> JobSpec:
        if spec.view not in ("full", "redacted"):
            by_choice = spec.view != spec.settings.view_ceiling(spec.principal.key)
            fix = "ask for another in result_policy" if by_choice else "the owner could widen max_result_view"
            raise Rejection(f"the {spec.view} view forbids {spec.kind}; {fix}", "policy")
        return spec


class FileJobKind(TextViewKind, Generic[Request]):
    """Runs one operation in the worker's own thread. Its text is kept as the job's output, like a script's."""

    def __init__(
        self,
        model: type[Request],
        operation: Callable[[FileAccess, Request], ToolAnswer],
        *,
        makes_workspace: bool = False,
        changes_workspace: bool = False,
    ) -> None:
        self.model, self._operation, self.makes_workspace = model, operation, makes_workspace
        self.changes_workspace = changes_workspace

    def title(self, spec: JobSpec) -> str:
        about = (str(spec.members[name]) for name in ("pattern", "path", "glob") if name in spec.members)
        return " ".join([spec.kind, *about])

    def run(self, job: StartedJob) -> Completion:
        return run_operation(job, lambda access: self._operation(access, cast(Request, job.spec.job)))


def run_operation(job: StartedJob, operation: Callable[[FileAccess], ToolAnswer]) -> Completion:
    """A FileError becomes exit code 1, with its message on stderr."""
    spec, began = job.spec, time.monotonic()
    view = ViewFilter(spec.view, spec.view, spec.settings)
    access, answer, failure = _FileLimits(job, began + spec.timeout_sec).access(), ToolAnswer(), ""
    try:
        answer = operation(access)
        ending = Ending(0, time.monotonic() - began)
    except FileError as error:  # it may name where a link led
        failure, ending = f"{access.shown_name(str(error))}\n", Ending(1, time.monotonic() - began)
    except FileJobHalted as stop:
        ending = Ending(ENDED_BY_RUNNER, time.monotonic() - began, halt=stop.halt, detail=stop.detail)
    keep_output(job.workdir.job_folder, "stdout", answer.text)
    keep_output(job.workdir.job_folder, "stderr", failure)

    def members(now: ViewFilter) -> dict[str, Any]:
        if not now.still_allows(view.stamp):
            return {}
        shown = answer.members | ({"notes": answer.notes} if answer.notes else {})
        if now.view == "redacted":
            marks = {mark.decode() for mark in MARK.findall(answer.text.encode())}
            shown["redacted_families"] = sorted(mark.partition(":")[2][:-1] for mark in marks)
        return shown | ({"stdout": "", "stderr": failure} if failure else {})

    return Completion(Run(ending, Output(job.workdir.job_folder)), extras=[members])


def keep_output(folder: Path, name: StreamName, text: str) -> None:
    """Store a text of the runner's own as one of a job's streams."""
    content = text.encode()
    with closing(StreamWriter(folder, name, 2 * len(content))) as stream:  # all of it fits the head
        stream.write(content)


@dataclass
class _FileLimits:
    """The owner's rules for one job, as the checks that the operations call."""

    job: StartedJob
    deadline: float
    growth: int = 0

    def access(self) -> FileAccess:
        settings, allowed = self.job.spec.settings, self.job.spec.policy.allowed_outputs
        answer_bytes = max(0, settings.max_result_bytes * 3 // 4 - _OTHER_MEMBERS_BYTES)
        return FileAccess(
            files=self._files,
            redactor=None if self.job.spec.view == "full" else redactor_for(settings),
            max_text_bytes=settings.max_output_bytes,
            max_content_bytes=min(settings.max_output_file_bytes, answer_bytes * 3 // 4),
            max_answer_bytes=answer_bytes,
            check_stop=self._check_stop,
            may_read=None if allowed is None else partial(is_listed, patterns=allowed),
            check_change=self._check_change,
        )

    def _check_stop(self) -> None:
        token = self.job.cancel_token
        if token.halt is not None or time.monotonic() > self.deadline:
            raise FileJobHalted(token.halt or "timed_out", token.detail)

    def _check_change(self, path: str, size: int | None) -> None:
        settings = self.job.spec.settings
        self._files.check_writable(path)
        if self._protected and is_within(_as_the_disk_may_read(self.job.workdir.path / path), self._protected):
            raise FileError(path, "the owner has listed it in protected_paths")
        if size is None:
            self._reserve(path, 0)
            return
        try:
            self.job.spec.policy.check_file(path)
        except Rejection as rejection:
            raise FileError(path, str(rejection)) from None
        if size > (most := settings.security.confinement.max_file_bytes):
            raise FileError(path, f"it would be over max_file_bytes ({most})")
        self._reserve(path, size)

    def _reserve(self, path: str, size: int) -> None:
        """Count a file against the disk and the workspace's quota. One that does not grow always has room."""
        growth, most = size + -size % _BLOCK_BYTES or _BLOCK_BYTES, self.job.workdir.max_bytes
        with suppress(FileError):
            if present := self._files.stat(path):
                growth -= max(present.disk_bytes, _BLOCK_BYTES)
            else:
                above = map(str, PurePosixPath(path).parents)
                new_folders = takewhile(lambda folder: folder != "." and not self._files.stat(folder), above)
                growth += _BLOCK_BYTES * sum(1 for _ in new_folders)
        if growth <= 0:
            return
        if disk_is_full(self.job.spec.settings.base_dir):
            raise FileError(path, "the box's disk is full")
        if most is not None and self._used + self.growth + growth > most:
            raise FileError(
                path, f"it would take the workspace over max_workspace_bytes ({most}); delete files from it"
            )
        self.growth += growth

    @cached_property
    def _files(self) -> WorkspaceFiles:
        return WorkspaceFiles(self.job.workdir)

    @cached_property
    def _used(self) -> int:
        return self.job.tracking.lasting_bytes()

    @cached_property
    def _protected(self) -> list[Path]:
        return [_as_the_disk_may_read(os.path.realpath(path)) for path in self.job.spec.settings.protected_paths]


def _as_the_disk_may_read(path: Path | str) -> Path:
    """The disks of macOS and Windows take names in another letter case for the same file."""
    return Path(path if LINUX else folded(str(path)))
