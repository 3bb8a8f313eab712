"""Keep what each recent job changed, and work out how to take it back."""

import io
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from homing_pigeon.system import fs
from homing_pigeon.workspaces.changes import limits
from homing_pigeon.workspaces.changes.database import TrackingDatabase
from homing_pigeon.workspaces.changes.summary import ChangeSummary
from homing_pigeon.workspaces.changes.versions import (
    CLOSED,
    Change,
    ChangesError,
    HiddenPaths,
    Version,
    dump,
    is_folder,
    is_unread,
    load,
    look,
    name_some,
    open_folder,
    same,
    same_content,
    shown_name,
)
from homing_pigeon.workspaces.changes.writer import is_in_the_way

IGNORED = "an ignored folder"
NO_COPY = (
    f"no copy is kept: it is over {limits.MAX_COPY_BYTES // limits.MIB} MiB, unreadable, or past the room for copies"
)
_UNREADABLE = "a folder that is unreadable or nested too deep"
_SPECIAL = "not a file, folder or link"
_ROW_BYTES = 300
_MOST_LISTED = 100


class RecordedJob(NamedTuple):
    number: int
    job_id: str
    key: str
    irreversible: str | None  # why it cannot be undone


class History:
    def __init__(self, db: TrackingDatabase) -> None:
        self._db = db

    def begin(self, job_id: str, key: str) -> int:
        with self._db.transaction():
            self._db.execute("DELETE FROM jobs WHERE job_id = ?", job_id)
            sql = "INSERT INTO jobs (job_id, key, began) VALUES (?, ?, ?)"
            number = self._db.execute(sql, job_id, key, time.time()).lastrowid or 0
            self._db.set_fact("open job", number)
            self._db.set_fact("last job at", time.time())
        return number

    def unfinished(self) -> int | None:
        number: int | None = self._db.fact("open job")
        return number

    def record(self, job: int, change: Change) -> None:
        """Add a change to a job. If the path changed earlier in the job, the first `before` stays."""
        path, before, after = change
        if folder := limits.ignored_folder(path):
            self._leave_out(job, folder, IGNORED)
            if before and before.size and after is None:
                self._db.execute("INSERT OR IGNORE INTO vanished VALUES (?, ?)", before.size, str(before.mtime_ns))
            return
        if any(side and side.content == CLOSED and is_folder(side) for side in (before, after)):
            self._leave_out(job, path, _UNREADABLE)
        encoded = os.fsencode(path)
        earlier = self._db.execute("SELECT before FROM changes WHERE job = ? AND path = ?", job, encoded).fetchone()
        before = load(earlier[0]) if earlier else before
        if same(before, after) and not is_unread(after):
            self._db.execute("DELETE FROM changes WHERE job = ? AND path = ?", job, encoded)
        else:
            self._db.execute("REPLACE INTO changes VALUES (?, ?, ?, ?)", job, encoded, dump(before), dump(after))

    def end(self, job: int, note: str | None = None, irreversible: str | None = None) -> None:
        size = 0
        any_vanished = self._db.value("SELECT 1 FROM vanished")
        with self._db.transaction():
            for change in self.changes(job):
                size += _ROW_BYTES + sum(side.size for side in change[1:] if side and side.content)
                if why := _why_not_kept(change):
                    self._leave_out(job, change.path, why)
                if any_vanished and self._came_from_ignored_folder(change.after):
                    irreversible = (
                        f"it moved {shown_name(change.path)} out of an ignored folder, where undo cannot write"
                    )
            sql = "UPDATE jobs SET bytes = ?, note = ?, irreversible = ? WHERE number = ?"
            self._db.execute(sql, size, note, irreversible, job)
            self._db.execute("DELETE FROM vanished")
            self._db.set_fact("open job", None)

    def find(self, job_id: str) -> RecordedJob | None:
        sql = "SELECT number, job_id, key, irreversible FROM jobs WHERE job_id = ?"
        row = self._db.execute(sql, job_id).fetchone()
        return RecordedJob(*row) if row else None

    def latest(self, key: str | None, most: int = 5) -> list[str]:
        """Return the ids of the newest jobs that changed something."""
        sql = "SELECT job_id FROM jobs WHERE bytes > 0 AND key = coalesce(?, key) ORDER BY number DESC LIMIT ?"
        return [job_id for (job_id,) in self._db.execute(sql, key, most)]

    def changes(self, job: int) -> Iterator[Change]:
        for path, before, after in self._db.execute("SELECT path, before, after FROM changes WHERE job = ?", job):
            yield Change(os.fsdecode(path), load(before), load(after))

    def summary(self, job: int, hidden: HiddenPaths) -> ChangeSummary:
        summary = ChangeSummary(note=self._db.value("SELECT note FROM jobs WHERE number = ?", job))
        for change in self.changes(job):
            if change.path not in hidden:
                summary.counts[change.status] += 1
                if summary.counts[change.status] <= _MOST_LISTED:
                    slash = "/" if is_folder(change.after or change.before) else ""
                    summary.paths[change.status].append(change.path + slash)
        rows = self._db.execute("SELECT path, why FROM untracked WHERE job = ? LIMIT ?", job, _MOST_LISTED)
        summary.untracked = {name: why for path, why in rows if (name := os.fsdecode(path)) not in hidden}
        return summary

    def open_copy(self, version: Version | None) -> BinaryIO:
        content = self._db.value("SELECT content FROM copies WHERE digest = ?", version and version.content)
        if content is None:
            raise FileNotFoundError(0, NO_COPY)
        return io.BytesIO(content)

    def plan_undo(self, job: RecordedJob, root: Path, hidden: HiddenPaths) -> tuple[list[Change], list[str]]:
        """Return the steps that take a job back, and the folders that must stay. Refuse unless all else can be."""
        if job.irreversible:
            raise _refusal(job, job.irreversible)
        steps = [change.reversed() for change in self.changes(job.number)]
        if any(step.path in hidden for step in steps):
            raise _refusal(job, "it changed a path that the owner has hidden since")
        # Going on without these could delete the only copy that is left, as after `mv` or `gzip`.
        if lost := [step.path for step in steps if not _can_write(step)]:
            raise _refusal(job, f"{name_some(lost)} cannot be put back ({NO_COPY})")
        steps = [step for step in steps if not (step.after and step.after.kind == "special")]
        if changed := [step.path for step in steps if is_in_the_way(root, step)] + missing_folders(root, steps):
            advice = "Undo the later jobs first, or edit by hand"
            raise ChangesError(f"Nothing was undone: {name_some(changed)} changed after job {job.job_id}. {advice}.")
        staying = occupied_folders(root, steps)
        if blocking := [step.path for step in steps if step.path in staying and step.after]:
            raise _refusal(job, f"the folder {name_some(blocking)} holds files that it did not put there")
        steps = [step for step in steps if step.path not in staying]
        if steps and all(same(look(root, step.path, limits.MAX_COPY_BYTES), step.after) for step in steps):
            raise ChangesError(f"Job {job.job_id} is undone already: its files are as they were before it.")
        return steps, sorted(staying)

    def prune(self, began_before: float) -> None:
        """Forget old jobs, and the oldest of those that take too much room. Then drop the copies that nothing needs."""
        with self._db.transaction():
            self._db.execute(
                "DELETE FROM jobs WHERE number IS NOT ? AND (began < ? OR number IN (SELECT number FROM"
                " (SELECT number, sum(bytes) OVER (ORDER BY number DESC) - bytes AS newer FROM jobs) WHERE newer > ?))",
                *(self.unfinished(), began_before, limits.MAX_HISTORY_BYTES),
            )
            self._db.execute(
                "DELETE FROM copies WHERE digest IN (SELECT digest FROM copies"
                " EXCEPT SELECT json_extract(version, '$[4]') FROM entries"
                " EXCEPT SELECT json_extract(before, '$[4]') FROM changes"
                " EXCEPT SELECT json_extract(after, '$[4]') FROM changes)"
            )

    def has_jobs_from_before(self, moment: float) -> bool:
        return (self._db.value("SELECT began FROM jobs ORDER BY number LIMIT 1") or moment) < moment

    def _leave_out(self, job: int, path: str, why: str) -> None:
        self._db.execute("INSERT OR IGNORE INTO untracked VALUES (?, ?, ?)", job, os.fsencode(path), why)

    def _came_from_ignored_folder(self, version: Version | None) -> bool:
        sql = "SELECT 1 FROM vanished WHERE size = ? AND mtime_ns = ?"
        return bool(version and self._db.value(sql, version.size, str(version.mtime_ns)))


def occupied_folders(root: Path, steps: Sequence[Change]) -> set[str]:
    """Return the folders that the steps would remove although something that no step removes is in them."""
    going = {step.path for step in steps if step.after is None}
    occupied: set[str] = set()
    for step in sorted(steps, key=lambda step: step.path, reverse=True):
        if is_folder(step.before) and not is_folder(step.after):
            try:
                with open_folder(root, step.path) as folder, fs.scandir(folder) as entries:
                    inside = [f"{step.path}/{entry.name}" for entry in entries]
            except PermissionError:
                inside = [f"{step.path}/"]  # nothing is known of its content
            except OSError:
                continue
            if any(path not in going or path in occupied for path in inside):
                occupied.add(step.path)
    return occupied


def missing_folders(root: Path, steps: Sequence[Change]) -> list[str]:
    """Return the folders that the steps write into, but that are not there and that no step makes."""
    made = {step.path for step in steps if is_folder(step.after)}
    needed = {step.path.rpartition("/")[0] for step in steps if step.after} - made - {""}
    return sorted(path for path in needed if not is_folder(look(root, path)))


def _refusal(job: RecordedJob, why: str) -> ChangesError:
    return ChangesError(f"Job {job.job_id} cannot be undone, because {why}. Nothing was changed.")


def _can_write(step: Change) -> bool:
    wanted = step.after
    if wanted and wanted.kind == "file":
        mode_only = same_content(step.before, wanted) and not same(step.before, wanted)
        return wanted.content is not None or mode_only
    return not (wanted and wanted.kind == "folder" and wanted.content == CLOSED)


def _why_not_kept(change: Change) -> str | None:
    sides = [side for side in (change.before, change.after) if side]
    if any(side.kind == "special" for side in sides):
        return _SPECIAL
    return NO_COPY if any(map(is_unread, sides)) else None
