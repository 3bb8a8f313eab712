"""Keep the output and files of jobs that crossed a tripwire. Past the caps they are compressed, never deleted."""

import logging
import os
import shutil
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import UsageError
from homing_pigeon.execution.output import Output
from homing_pigeon.store.database import Database
from homing_pigeon.store.jobs import JobRecord
from homing_pigeon.store.quarantine import QuarantineRecords
from homing_pigeon.workspaces.exposure import JobWritable
from homing_pigeon.workspaces.nofollow import open_nofollow
from homing_pigeon.workspaces.trees import make_readable, remove_tree, tree_bytes
from homing_pigeon.workspaces.workdir import Workdir

log = logging.getLogger(__name__)


class Quarantine:
    def __init__(self, db: Database) -> None:
        self._records = QuarantineRecords(db)
        self._root = db.path.parent / "quarantine"
        self._archiving = threading.Lock()

    def take(self, record: JobRecord, workdir: Workdir, names: Sequence[str]) -> Path:
        """Move a job's output and working folder into quarantine, and return the folder that now holds them.

        From a workspace only the files in `names` are moved. From an offered folder they are copied.
        """
        folder = self._root / str(record.seq)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for stream in Output(workdir.job_folder).paths():
            stream.rename(folder / stream.name)
        if not workdir.lasting:
            with suppress(FileNotFoundError):
                workdir.path.chmod(0o700)
                workdir.path.rename(folder / "files")
        for name in names if workdir.lasting else ():
            with suppress(OSError), open_nofollow(workdir.path, name) as source:
                (folder / "files" / name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / "files" / name).open("wb") as copy:
                    shutil.copyfileobj(source, copy)
                if not workdir.offered:
                    (workdir.path / name).unlink()
        return folder

    def record(self, record: JobRecord, tripwire: str, details: Mapping[str, Any], folder: Path | None) -> None:
        self._records.add(record, tripwire, details, tree_bytes(folder) if folder else None)

    def entries(self, limit: int, job_id: str | None = None) -> list[dict[str, Any]]:
        return [{"path": self._place(row)} | row for row in self._records.latest(limit, job_id)]

    def entry(self, job_id: str) -> dict[str, Any]:
        for entry in self.entries(1, job_id):
            return entry
        raise UsageError(f"No job {job_id} has crossed a tripwire. See `pigeon quarantine list`.")

    def release(self, job_id: str, into: Path) -> Path:
        """Move what was quarantined into a folder of the owner's. The sender still gets nothing."""
        entry = self.entry(job_id)
        if (source := entry["path"]) is None:
            raise UsageError(f"Nothing of {job_id} is in quarantine: its state is {entry['state']}.")
        target = into.absolute() / f"quarantined-{job_id}{''.join(source.suffixes)}"
        if target.exists():
            raise UsageError(f"{target} exists. Move it, or choose another folder with --to.")
        into.mkdir(parents=True, exist_ok=True)
        shutil.move(source, target)
        self._records.set_state(entry["seq"], "released", 0)
        return target

    def archive_past_caps(self, settings: Settings) -> None:
        with self._archiving:
            total = 0
            for count, (seq, size) in enumerate(self._records.kept_sizes()):
                total += size
                if (
                    count >= settings.remediation_quarantine_max_jobs
                    or total > settings.remediation_quarantine_max_bytes
                ):
                    self._archive(seq, JobWritable(settings))

    def forget_records(self, before: float) -> None:
        self._records.forget_before(before)

    def _archive(self, seq: int, job_writable: JobWritable) -> None:
        archive, tar = self._root / f"{seq}.tar.gz", job_writable.which("tar")
        make_readable(self._root / str(seq))
        arguments = ["-czf", str(archive), "-C", str(self._root), str(seq)]
        env = {"PATH": os.pathsep.join(job_writable.search_path())}  # where tar finds gzip
        if not tar or subprocess.run([tar, *arguments], env=env, capture_output=True).returncode:
            archive.unlink(missing_ok=True)
            log.error(
                "cannot archive %s, so it stays as it is; check tar and the free space",
                self._root / str(seq),
            )
            return
        self._records.set_state(seq, "archived", archive.stat().st_size)
        remove_tree(self._root / str(seq))

    def _place(self, row: Mapping[str, Any]) -> Path | None:
        name = {"kept": str(row["seq"]), "archived": f"{row['seq']}.tar.gz"}.get(row["state"])
        return self._root / name if name else None
