"""Track one workspace: record each job's changes, undo them, and apply or discard what waits for review."""

import logging
import math
import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from homing_pigeon.system import fs
from homing_pigeon.workspaces.changes import limits
from homing_pigeon.workspaces.changes.database import FILE_NAME, TrackingDatabase
from homing_pigeon.workspaces.changes.history import History, RecordedJob
from homing_pigeon.workspaces.changes.index import TreeIndex
from homing_pigeon.workspaces.changes.layer import Proposal, ReviewLayer
from homing_pigeon.workspaces.changes.summary import ChangeSummary
from homing_pigeon.workspaces.changes.versions import (
    Change,
    ChangesError,
    HiddenPaths,
    Version,
    link_target,
    name_some,
    read_content,
    same,
    shown_name,
)
from homing_pigeon.workspaces.changes.writer import Journal, TreeWriter
from homing_pigeon.workspaces.nofollow import remove_if_staged

log = logging.getLogger(__name__)

_UNEXPLAINED_BYTES = 256 * limits.MIB
_MOST_WRITTEN = 50_000
_PRUNE_AFTER_BYTES = 64 * limits.MIB
_INTERRUPTED = "the box stopped during this job, so its changes were worked out afterwards"

Attribution = Callable[[str, float], bool]  # whether a change to this path at this time is the job's


def _always(_path: str, _at: float) -> bool:
    return True


@dataclass(frozen=True)
class TrackedTree:
    """Where jobs work, and where the records of it are kept. Under review, `root` is the private copy of `real`."""

    root: Path
    store: Path
    hidden: tuple[str, ...] = ()
    real: Path | None = None
    most_bytes: int = 2**62
    retention_sec: float = math.inf
    keeps_copies: bool = True


@dataclass(eq=False)
class ServiceWrites:
    """The files that count as a running service's: those last written by the job that started it, or between jobs."""

    start_job: int | None
    paths: dict[str, None] = field(default_factory=dict)  # the latest last

    def note(self, change: Change, job: int | None) -> None:
        if change.after and change.after.content and same(change.before, change.after):
            return  # it was only read again
        self.paths.pop(change.path, None)
        if job in (None, self.start_job) and change.after and change.after.kind != "folder":
            self.paths[change.path] = None
            if len(self.paths) > _MOST_WRITTEN:
                del self.paths[next(iter(self.paths))]


class Tracker:
    """Any thread may call it. Between `begin` and `end`, all that changes in the tree counts as that job's."""

    def __init__(self, tree: TrackedTree) -> None:
        self.tree = tree
        self._lock = threading.RLock()
        self._db = db = TrackingDatabase(tree.store / FILE_NAME)
        self._index = TreeIndex(db, "work", tree.root, keeps_copies=tree.keeps_copies)
        self._history = history = History(db)
        self._undoing = Journal(db, "undo", TreeWriter(tree.root, lambda step: history.open_copy(step.after)))
        self._layer = ReviewLayer(db, tree.real, tree.root) if tree.real else None
        self._job: int | None = None
        self._most_room = 0  # the largest sum of free disk and the tree's size since it was last looked at whole
        self._heartbeat = tree.store / "heartbeat"
        self._services: list[ServiceWrites] = []

    def begin(self, job_id: str, key: str) -> None:
        """Take in what others changed since the last job, and start recording this one."""
        with self._working():
            self._require_idle()
            self._catch_up()
            self.note_alive(1)
            self._job = self._history.begin(job_id, key)  # last, so that a failure leaves no job open

    def note_alive(self, for_sec: float) -> None:
        """Record that the job may run for this much longer. After a crash, later changes are not taken for its own."""
        until = time.time() + for_sec
        self._heartbeat.touch()
        os.utime(self._heartbeat, (until, until))

    def size(self) -> int | None:
        """Return the tree's bytes on disk, or None if some folder could not be looked into."""
        with self._working():
            # A write through a hard link that is removed again raises no event for the file, but the disk shows it.
            free = shutil.disk_usage(self.tree.root).free
            unexplained = self._most_room - (free + self._index.totals.bytes) > _UNEXPLAINED_BYTES
            self._refresh(final=False, thorough=unexplained)
            self._most_room = max(0 if unexplained else self._most_room, free + self._index.totals.bytes)
            size = self._index.totals.bytes + fs.lstat(self.tree.root).st_blocks * 512
            return size if self._index.is_complete() else None

    def written_files(self) -> list[str]:
        """Return the first files and links that the running job has added or changed so far."""
        with self._working():
            self._refresh(final=False)
            changes = self._history.changes(self._job or 0)
            written = (change.path for change in changes if change.after and change.after.kind != "folder")
            return list(islice(written, _MOST_WRITTEN))

    @contextmanager
    def following_service(self) -> Iterator[Callable[[], list[str]]]:
        """Follow what a service writes during the block. Gives a function that lists those files, the latest first."""

        def written() -> list[str]:
            with self._working():
                self._refresh(final=False)
                return list(reversed(service.paths))

        with self._working():
            self._refresh(final=False)  # the files that came with its start are not its work
            self._services.append(service := ServiceWrites(self._job))
        try:
            yield written
        finally:
            with self._lock:
                self._services.remove(service)

    def end(self) -> ChangeSummary:
        with self._working():
            job = self._job
            assert job is not None
            try:
                self._close_job(job)
            finally:
                self._job = None
            if self._index.totals.released - self._db.fact("pruned at", 0) > _PRUNE_AFTER_BYTES:
                self._prune()
            return self._summary(job)

    def recover(self) -> None:
        """Finish what a crash cut short: an undo, an apply, or the record of a job."""
        with self._working():
            self._recover()

    def job_changes(self, job_id: str, key: str | None) -> tuple[list[Change], ChangeSummary]:
        """Return a job's changes, apart from paths that are hidden now. With a `key`, the job must be that key's."""
        with self._working():
            self._recover()
            job, hidden = self._find(job_id, key), HiddenPaths(self.tree.hidden)
            changes = [change for change in self._history.changes(job.number) if change.path not in hidden]
            return changes, self._summary(job.number)

    def latest_jobs(self, key: str | None) -> list[str]:
        with self._working():
            return self._history.latest(key)

    def kept_contents(self, change: Change) -> tuple[bytes | None, bytes | None]:
        """Return both contents of a job's change. One of which no copy is kept is None."""
        return self._kept(change.before), self._kept(change.after)

    def undo(
        self, job_id: str, key: str | None, check: Callable[[str], None] = lambda _path: None
    ) -> tuple[int, dict[str, str]]:
        """Take back a job's changes, as part of the running job. `check` sees each path first, and may raise.

        Return how many paths were restored, and what stays as it is with the reason.
        """
        with self._working():
            assert self._job is not None
            job = self._find(job_id, key)
            steps, staying = self._history.plan_undo(job, self.tree.root, self._index.hidden)
            for step in steps:
                check(step.path)
            if failed := self._undoing.write(steps):
                raise ChangesError(f"Job {job_id} was undone only in part. {_failures(failed)}")
            untracked, written = self._summary(job.number).untracked, {step.path for step in steps}
            left = {path: why for path, why in untracked.items() if path not in written}
            return len(steps), left | dict.fromkeys(staying, "a folder that holds other files")

    def undo_between_jobs(self, job_id: str, own_id: str) -> tuple[ChangeSummary, dict[str, str]]:
        """Undo any key's job for the owner, recorded as `own_id`. Return what that changed, and what stays."""
        with self._working():
            self._require_idle()
            self._catch_up()
            if not self._history.plan_undo(self._find(job_id, None), self.tree.root, self._index.hidden)[0]:
                raise ChangesError(f"Job {job_id} changed nothing that can be undone.")
            self.begin(own_id, "owner")
            try:
                _, left = self.undo(job_id, None)
            finally:
                summary = self.end()
            return summary, left

    def proposal(self) -> Proposal:
        with self._working():
            if self._job is None:
                self._catch_up()
            else:
                self._refresh(final=False)
            proposal = self._review_layer().proposal(self.tree.most_bytes)
            self._bring_in()
            return proposal

    def proposed_content(self, change: Change) -> tuple[bytes | None, bytes | None]:
        """Return both contents of a change that waits for review. One that is too large to show is None."""
        real = self._review_layer().real
        return read_content(real, change.path, change.before), read_content(self.tree.root, change.path, change.after)

    def apply(self, digest: str | None) -> Sequence[Change]:
        """Write all that waits to the real folder, or nothing. With a `digest`, only if that is what was shown."""
        with self._working():
            self._require_still()
            layer, proposal = self._review_layer(), self.proposal()
            if proposal.conflicts:
                reasons = [f"{shown_name(path)}: {why}" for path, why in list(proposal.conflicts.items())[:10]]
                raise ChangesError(f"Nothing was applied. {'; '.join(reasons)}.")
            if proposal.changes and digest not in (None, proposal.digest):
                raise ChangesError("Nothing was applied: the changes are no longer those that were shown.")
            failed = layer.journal.write(proposal.changes)
            if failed:
                raise ChangesError(
                    f"The changes were applied only in part, and the rest still wait. {_failures(failed)}"
                )
            layer.discard()
            self._bring_in()
            return proposal.changes

    def discard(self, paths: Sequence[str] = (), digest: str | None = None) -> None:
        """Drop the waiting changes at and below these paths, or all of them."""
        with self._working():
            self._require_still()
            if digest is not None and digest != self.proposal().digest:
                raise ChangesError("Nothing was discarded: the changes are no longer those that were shown.")
            self._recover()
            self._refresh(thorough=True)
            # A folder that a job had locked shows its changes only once its mode is back.
            for _ in range(1 if paths else 3):
                self._review_layer().discard(paths)
                self._bring_in()
                if not self._review_layer().has_pending():
                    break

    def catch_up(self) -> None:
        """Take in what others have changed, unless a job is running. Under review, copy it in as well."""
        with self._working():
            if self._job is None:
                self._catch_up()

    def has_pending(self) -> bool:
        """Tell, without looking at any file, whether something may wait for review."""
        with self._working():
            return self._review_layer().has_pending()

    def is_usable(self) -> bool:
        return self._db.is_in_place()

    def close(self) -> None:
        with self._lock:
            self._index.close()
            if self._layer:
                self._layer.close()
            self._db.close()

    @contextmanager
    def _working(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (sqlite3.Error, OSError) as error:
                self._db.drop_if_damaged(error)
                cause = error.strerror if isinstance(error, OSError) else error
                raise ChangesError(f"the workspace or its records cannot be used ({cause})") from error

    def _require_idle(self) -> None:
        if self._job is not None:
            raise ChangesError("A job is running in this workspace. Let it end, or stop it, and try again.")

    def _require_still(self) -> None:
        """Raise unless nothing can write to the tree, so that what is applied or dropped is what was shown."""
        self._require_idle()
        if self._services:
            raise ChangesError(
                "A service is running in this folder. Stop it with `pigeon services stop`, and try again."
            )

    def _review_layer(self) -> ReviewLayer:
        assert self._layer
        return self._layer

    def _catch_up(self) -> None:
        self._recover()
        self._refresh()
        self._bring_in()

    def _recover(self) -> None:
        if self._job is not None:
            return
        hidden = HiddenPaths(self.tree.hidden)
        if self._layer:
            if not self.tree.root.exists():  # a deleted copy must not look like a job's removal of every file
                self.tree.root.mkdir()
                self._refresh()
                self._layer.discard()
            self.tree.root.chmod(0o755)  # in case a job locked itself out
            self._layer.hide(hidden)
        self._index.hide(hidden)
        unfinished_undo = self._undoing.paths()
        undone = self._undoing.finish()
        for path, error in (undone | (self._layer.journal.finish() if self._layer else {})).items():
            log.warning("%s was left as it is after a crash: %s", shown_name(path), error.strerror)
        if (job := self._history.unfinished()) is not None:
            alive_until = self._heartbeat.stat().st_mtime if self._heartbeat.exists() else 0

            def is_its_own(path: str, at: float) -> bool:
                remove_if_staged(self.tree.root, path)  # a write that was cut short
                return at <= alive_until or path in unfinished_undo

            with suppress(ChangesError, OSError):  # the second look reports it, and sees what this one removed
                self._refresh(job=job, is_its_own=is_its_own)
            self._close_job(job, _INTERRUPTED, is_its_own)

    def _close_job(self, job: int, note: str | None = None, is_its_own: Attribution = _always) -> None:
        try:
            self._refresh(job=job, is_its_own=is_its_own)
        except (ChangesError, OSError) as error:
            why = f"its changes could not be recorded: {getattr(error, 'strerror', None) or error}"
            self._history.end(job, why, why)
        else:
            self._history.end(job, note)

    def _refresh(
        self, *, job: int | None = None, is_its_own: Attribution = _always, final: bool = True, thorough: bool = False
    ) -> None:
        job = job or self._job

        def report(change: Change, at: float) -> None:
            if job is not None and is_its_own(change.path, at):
                self._history.record(job, change)
            if self._layer:
                self._layer.note(change)
            for service in self._services:
                service.note(change, job)

        self._index.refresh(report, final=final, thorough=thorough)

    def _bring_in(self) -> None:
        if self._layer and self._job is None and self._layer.bring_in(self.tree.most_bytes):
            services, self._services = self._services, []  # the owner's edits are no service's work
            try:
                self._refresh()
            finally:
                self._services = services
            self._layer.done()

    def _find(self, job_id: str, key: str | None) -> RecordedJob:
        job = self._history.find(job_id)
        if job is None or key not in (None, job.key):
            raise ChangesError(
                f"No changes are kept for a job {job_id} in this workspace. It did not run here with this key, or it is"
                f" past the limits: output_retention_days, and {limits.MAX_HISTORY_BYTES // limits.MIB} MiB of changes."
            )
        return job

    def _kept(self, version: Version | None) -> bytes | None:
        if version is None or version.kind != "file":
            return link_target(version)
        with self._working(), suppress(FileNotFoundError):
            return self._history.open_copy(version).read()
        return None

    def _summary(self, job: int) -> ChangeSummary:
        return replace(self._history.summary(job, HiddenPaths(self.tree.hidden)), under_review=bool(self._layer))

    def _prune(self) -> None:
        self._history.prune(time.time() - self.tree.retention_sec)
        self._db.set_fact("pruned at", self._index.totals.released)


def _failures(failed: dict[str, OSError]) -> str:
    return f"{name_some(failed)} could not be written: {next(iter(failed.values())).strerror}."
