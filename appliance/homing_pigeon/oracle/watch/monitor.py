"""Check each running job against the tripwires, and quarantine one that trips any."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from homing_pigeon.context import AppContext
from homing_pigeon.disclosure.findings import Remediation, WatchReport
from homing_pigeon.events import OwnerNeeded, Remediated
from homing_pigeon.execution.executor import ExecutionPlan
from homing_pigeon.execution.files import FetchedFile
from homing_pigeon.execution.lifetime import CancelToken
from homing_pigeon.execution.process import ProcessTree
from homing_pigeon.execution.run import Run
from homing_pigeon.llm.client import LocalModel
from homing_pigeon.oracle.watch.adviser import Adviser
from homing_pigeon.oracle.watch.antivirus import ask_antivirus
from homing_pigeon.oracle.watch.attribution import Attribution, RunningJob
from homing_pigeon.oracle.watch.credentials import CredentialScan, Find
from homing_pigeon.oracle.watch.quarantine import Quarantine
from homing_pigeon.oracle.watch.snapshot import ChangedPath, Snapshot
from homing_pigeon.oracle.watch.storm import storm_in
from homing_pigeon.store.jobs import JobRecord
from homing_pigeon.threads import start_thread
from homing_pigeon.workspaces.exposure import JobWritable

if TYPE_CHECKING:
    from psutil import Process

log = logging.getLogger(__name__)

_REST_FACTOR = 20  # looking at files takes at most a twentieth of a job's time
_COMMANDS_NOTED = 20

WrittenFiles = Callable[[], Sequence[str] | None]  # the paths that a job has written so far, if they are known


@dataclass(frozen=True)
class Trip:
    """Which tripwire a job set off, and how."""

    tripwire: Literal["process_storm", "confinement_escape", "credential_artifact", "oracle"]
    detail: str


class Watch:
    """What the monitors of all jobs share."""

    def __init__(self, context: AppContext, model: LocalModel) -> None:
        self.context, self.model = context, model
        self.quarantine, self.attribution = Quarantine(context.db), Attribution()

    @contextmanager
    def over(
        self,
        record: JobRecord,
        plan: ExecutionPlan,
        inputs: Sequence[FetchedFile],
        env: Mapping[str, str],
        cancel_token: CancelToken,
        written_files: WrittenFiles = lambda: None,
    ) -> Iterator["JobMonitor"]:
        """A monitor for one job, which counts as running during the block."""
        words = (*plan.programs[0].interpreter, *plan.programs[0].args, *env.values())
        running_job = RunningJob([*(program.script for program in plan.programs), " ".join(words).encode()])
        self.attribution.enter(running_job)
        try:
            yield JobMonitor(self, record, plan, inputs, cancel_token, running_job, written_files)
        finally:
            self.attribution.leave(running_job)

    def sweep(self, now: float) -> None:
        settings = self.context.settings
        self.quarantine.archive_past_caps(settings)
        self.quarantine.forget_records(now - settings.output_retention_days * 86_400)


class JobMonitor:
    """Watches one job. Call `look` regularly while it runs, and `conclude` when it has ended."""

    def __init__(
        self,
        watch: Watch,
        record: JobRecord,
        plan: ExecutionPlan,
        inputs: Sequence[FetchedFile],
        cancel_token: CancelToken,
        running_job: RunningJob,
        written_files: WrittenFiles,
    ) -> None:
        self._written_files = written_files
        self._watch, self._record, self._plan = watch, record, plan
        self._cancel_token, self._running_job = cancel_token, running_job
        self._settings = settings = watch.context.config.last_read  # the job's start has just looked at the file
        self._trip: Trip | None = None
        self._commands: list[str] = []
        self._suspects: list[Find] = []
        self._rest_until = 0.0
        watched = settings.workspace_root or settings.protected_paths
        self._snapshot = Snapshot(settings, watch.context.config.loaded, plan.environment) if watched else None
        os.utime(plan.workdir.job_folder)  # to read the file system's clock, which lags the machine's
        began_ns = plan.workdir.job_folder.stat().st_mtime_ns
        self._credentials = CredentialScan(plan.workdir.path, began_ns, running_job.own_text, inputs, plan.environment)
        self._adviser = None
        if settings.remediation_mode == "oracle":
            script = b"\n".join(program.script for program in plan.programs)
            self._adviser = Adviser(watch.model, settings, script, lambda why: self._set_off(Trip("oracle", why)))

    def look(self, tree: ProcessTree) -> None:
        if self._trip is not None:
            return
        members = tree.members()
        if storm := storm_in(members, self._settings):
            self._commands = _commands(members)
            self._set_off(Trip("process_storm", storm))
        elif (began := time.monotonic()) >= self._rest_until:
            # A find counts only if the last look saw it too, since a checkout or an install may be half done.
            earlier, self._suspects = self._suspects, self._find_credentials()
            if trip := _file_trip(self._escapes()[0], [find for find in self._suspects if find in earlier]):
                self._commands = _commands(members)
                self._set_off(trip)
            self._rest_until = began + (time.monotonic() - began) * _REST_FACTOR
        if self._adviser and self._trip is None:
            self._commands = _commands(members)
            self._adviser.consider(self._commands)

    def conclude(self, run: Run) -> WatchReport:
        escapes, unclaimed = self._escapes()
        finds, report = self._find_credentials(), WatchReport()
        if self._snapshot:
            protected = dict.fromkeys(str(change.protected) for change in escapes if change.protected)
            report = WatchReport(
                confined=not (escapes or unclaimed),
                partial=self._snapshot.partial,
                protected_paths_changed=tuple(protected),
                inconclusive=bool(unclaimed and not escapes),
            )
        if unclaimed:
            advice = (
                f"{unclaimed[0].path} changed while {self._record.job_id} and other jobs ran; any may have done it."
            )
            log.warning("%s", advice)
            self._watch.context.events.publish(OwnerNeeded("confinement", advice))
        if (trip := self._trip or _file_trip(escapes, finds)) is None:
            return report
        remediation = self._act(trip, run, [*(find.name for find in finds), *(file.name for file in run.files)])
        return replace(report, remediation=remediation)

    def _act(self, trip: Trip, run: Run, names: Sequence[str]) -> Remediation | None:
        """Quarantine, record and report. The output is withheld if a Remediation is returned, whichever step fails."""
        watch, record, settings = self._watch, self._record, self._settings
        remediation, folder = None, None
        if settings.remediation_mode != "off":
            authority: Literal["oracle", "tripwire"] = "oracle" if trip.tripwire == "oracle" else "tripwire"
            act: Literal["killed", "quarantined"] = "killed" if run.ending.halt == "remediated" else "quarantined"
            remediation = Remediation(
                settings.remediation_mode, authority, trip.tripwire, trip.detail, act, "unavailable"
            )
            with self._logging_failure("quarantined"):
                folder = watch.quarantine.take(record, self._plan.workdir, names)
                remediation = replace(remediation, av_verdict=ask_antivirus(folder, JobWritable(settings)))
        done = remediation.act if remediation else "recorded"
        log.warning("job %s tripped %s (%s): %s", record.job_id, trip.tripwire, trip.detail, done)
        with self._logging_failure("recorded"):
            self._write_record(trip, done, remediation, folder)
        with self._logging_failure("reported"):
            watch.context.events.publish(Remediated(record.job_id, trip.tripwire, done, trip.detail))
        return remediation

    def _write_record(self, trip: Trip, done: str, remediation: Remediation | None, folder: Path | None) -> None:
        quarantine, record, settings = self._watch.quarantine, self._record, self._settings
        details = {
            "detail": trip.detail,
            "act": done,
            "mode": settings.remediation_mode,
            "key": record.key_name,
            "title": record.title,
            "av_verdict": remediation.av_verdict if remediation else "not asked",
            "received_digest": record.digest,
            "commands": self._commands,
        }
        quarantine.record(record, trip.tripwire, details, folder)
        if folder:
            stopping = self._watch.context.stopping
            start_thread(
                "archive", lambda: quarantine.archive_past_caps(self._watch.context.settings), retry_until=stopping
            )

    @contextmanager
    def _logging_failure(self, step: str) -> Iterator[None]:
        try:
            yield
        except Exception:
            log.exception("job %s crossed a tripwire, but could not be %s", self._record.job_id, step)

    def _set_off(self, trip: Trip) -> None:
        """Note the first trip, and end the job unless the watch only records."""
        self._trip = self._trip or trip
        if self._settings.remediation_mode != "off":
            self._cancel_token.cancel("remediated")

    def _find_credentials(self) -> list[Find]:
        workdir = self._plan.workdir
        if not workdir.writable:
            return []
        script = "" if workdir.lasting else self._plan.programs[0].file_name
        return self._credentials.finds(script, self._written_files())

    def _escapes(self) -> tuple[list[ChangedPath], list[ChangedPath]]:
        """The changes that are this job's, and those that could be another's as well."""
        changes = self._snapshot.changes() if self._snapshot else []
        authors = [(change, self._watch.attribution.author(change, self._running_job)) for change in changes]
        return [c for c, author in authors if author == "me"], [c for c, author in authors if author == "unknown"]


def _file_trip(escapes: Sequence[ChangedPath], finds: Sequence[Find]) -> Trip | None:
    if escapes:
        return Trip("confinement_escape", "it changed " + ", ".join(str(change.path) for change in escapes[:5]))
    if finds:
        return Trip("credential_artifact", "; ".join(f"{find.name} holds {find.what}" for find in finds[:5]))
    return None


def _commands(processes: Sequence["Process"]) -> list[str]:
    import psutil

    commands: dict[str, None] = {}
    for process in processes[: _COMMANDS_NOTED * 10]:
        with suppress(psutil.Error):
            commands[" ".join(process.cmdline())[:200].encode(errors="replace").decode()] = None
    return [command for command in commands if command][:_COMMANDS_NOTED]
