"""The records of jobs that crossed a tripwire. `oracle/watch/quarantine.py` keeps their files."""

import json
import time
from collections.abc import Mapping
from typing import Any, Literal

from homing_pigeon.store.database import Database
from homing_pigeon.store.jobs import JobRecord


class QuarantineRecords:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, job: JobRecord, tripwire: str, details: Mapping[str, Any], kept_bytes: int | None) -> None:
        """Record a crossed tripwire. `kept_bytes` is None if nothing was taken from the job."""
        state = "recorded" if kept_bytes is None else "kept"
        values = (job.seq, job.job_id, time.time(), tripwire, state, kept_bytes or 0, json.dumps(details))
        self._db.execute("REPLACE INTO quarantine VALUES (?, ?, ?, ?, ?, ?, ?)", values)

    def latest(self, limit: int, job_id: str | None = None) -> list[dict[str, Any]]:
        """The newest records, or one job's, each merged with its details."""
        sql = "SELECT * FROM quarantine WHERE :job IS NULL OR job_id = :job ORDER BY seq DESC LIMIT :limit"
        rows = [dict(row) for row in self._db.rows(sql, {"job": job_id, "limit": limit})]
        return [json.loads(row.pop("story")) | row for row in rows]

    def kept_sizes(self) -> list[tuple[int, int]]:
        """The number and size of each job whose files are kept uncompressed, newest first."""
        rows = self._db.rows("SELECT seq, bytes FROM quarantine WHERE state = 'kept' ORDER BY seq DESC")
        return [(seq, size) for seq, size in rows]

    def set_state(self, seq: int, state: Literal["archived", "released"], size: int) -> None:
        self._db.execute("UPDATE quarantine SET state = ?, bytes = ? WHERE seq = ?", (state, size, seq))

    def forget_before(self, cutoff: float) -> None:
        """Delete the old records that have no files in quarantine."""
        self._db.execute("DELETE FROM quarantine WHERE state IN ('recorded', 'released') AND at < ?", (cutoff,))
