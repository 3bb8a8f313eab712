"""The ledger: one row for each job, which only moves forward. `received`, perhaps `held`, `started`, `finished`."""

import json
import sqlite3
import time
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from homing_pigeon.events import Outcome
from homing_pigeon.store.database import Database, StoreError

State = Literal["received", "held", "started", "finished"]


@dataclass(frozen=True)
class Origin:
    """How to answer a request: the way it came, under the key that it used."""

    transport: str
    key: str  # its principal's id
    key_id: str  # the name that the sender used
    sealed: bool
    route: dict[str, str] = field(default_factory=dict)  # the transport's own notes
    reply_to: str | None = None
    proposed: bool = False  # it came unsigned, in a mail from `reply_to`, and always needs approval

    def dump(self) -> str:
        return json.dumps(vars(self))

    @classmethod
    def load(cls, text: str) -> "Origin":
        return cls(**json.loads(text))


@dataclass(frozen=True)
class JobRecord:
    seq: int
    job_id: str
    key: str  # its principal's id
    key_name: str
    digest: str
    kind: str
    title: str
    workspace: str | None
    origin: Origin
    state: State
    outcome: Outcome | None
    exit_code: int | None
    reason: str | None
    issued_at: float
    received_at: float
    started_at: float | None
    finished_at: float | None
    resent_at: float | None
    stored_bytes: int
    swept: bool


class Ledger:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._folders = db.path.with_name("jobs")

    def folder(self, record: JobRecord) -> Path:
        """Where its output is kept. Named by number, so that no sender's text is in a path."""
        return _numbered(self._folders, record.seq)

    def check(self) -> None:
        """At each start, verify the ledger and move its numbering past every job folder on disk.

        A damaged index could hide a job that ran, and a reused number could show another job's output.
        """
        if self._db.value("PRAGMA integrity_check(jobs)") != "ok":
            raise StoreError(f"The ledger in {self._db.path} is damaged. Run `pigeon recover`.")
        names = (
            path.name.partition(".")[0]
            for kind in ("jobs", "quarantine")
            for path in self._db.path.parent.glob(f"{kind}/*")
        )
        used = max(map(int, filter(str.isdecimal, names)), default=0)
        if used > (self._db.value("SELECT seq FROM sqlite_sequence WHERE name = 'jobs'") or 0):
            with self._db.transaction():
                self._db.execute("DELETE FROM sqlite_sequence WHERE name = 'jobs'")
                self._db.execute("INSERT INTO sqlite_sequence VALUES ('jobs', ?)", (used,))

    def orphaned_folders(self) -> list[Path]:
        """The job folders that no kept job owns, as a lost or rebuilt ledger leaves them."""
        folders = list(self._db.path.parent.glob("jobs/*"))
        known = {str(row["seq"]) for row in self._db.rows("SELECT seq FROM jobs WHERE swept = 0")}
        return [folder for folder in folders if folder.name not in known]

    def find(self, job_id: str) -> JobRecord | None:
        return next(iter(self._select("job_id = ?", job_id)), None)

    def in_state(self, state: Literal["received", "held", "started"]) -> list[JobRecord]:
        return self._select("state != 'finished' AND state = ? ORDER BY seq", state)

    def keys_with_open_jobs(self) -> list[str]:
        return [row[0] for row in self._db.rows("SELECT DISTINCT key FROM jobs WHERE state != 'finished'")]

    def open_jobs_of(self, key: str) -> list[JobRecord]:
        return self._select("state != 'finished' AND key = ? ORDER BY seq", key)

    def stored_bytes(self, overhead: int) -> float:
        """What all the kept jobs take up, counting `overhead` more for each."""
        return float(self._db.value("SELECT total(stored_bytes + ?) FROM jobs WHERE swept = 0", (overhead,)))

    def count(self, state: Literal["received", "held", "started"]) -> int:
        return int(self._db.value("SELECT count(*) FROM jobs WHERE state != 'finished' AND state = ?", (state,)))

    def count_held_of(self, key: str) -> int:
        sql = "SELECT count(*) FROM jobs WHERE state != 'finished' AND state = 'held' AND key = ?"
        return int(self._db.value(sql, (key,)))

    def last_finished(self, limit: int) -> list[JobRecord]:
        return self._select("swept = 0 AND finished_at IS NOT NULL ORDER BY finished_at DESC LIMIT ?", limit)

    def oldest_kept(self, limit: int) -> list[JobRecord]:
        return self._select("swept = 0 AND finished_at IS NOT NULL ORDER BY finished_at LIMIT ?", limit)

    def request(self, record: JobRecord) -> dict[str, Any] | None:
        """The job as it was signed."""
        text = self._db.value("SELECT text FROM requests WHERE seq = ?", (record.seq,))
        return None if text is None else dict(json.loads(text))

    def result(self, record: JobRecord) -> dict[str, Any] | None:
        """Its outcome, in the form that `JobOutcome.load` reads."""
        text = self._db.value("SELECT text FROM results WHERE seq = ?", (record.seq,))
        return None if text is None else dict(json.loads(text))

    def receive(self, request: bytes, origin: Origin, **columns: str | float | None) -> JobRecord:
        """Record a new job. `columns` are job_id, key_name, digest, kind, title, workspace and issued_at."""
        with self._db.transaction():
            (row,) = self._db.rows(
                "INSERT INTO jobs (job_id, key, key_name, digest, kind, title, workspace, origin, state, issued_at,"
                " received_at, stored_bytes) VALUES (:job_id, :key, :key_name, :digest, :kind, :title, :workspace,"
                " :origin, 'received', :issued_at, :now, :size) RETURNING *",
                columns | {"key": origin.key, "origin": origin.dump(), "now": time.time(), "size": len(request)},
            )
            self._db.execute("INSERT INTO requests VALUES (?, ?)", (row["seq"], request))
        return _record(row)

    def hold(self, record: JobRecord) -> bool:
        return self._move(record, "received", "held")

    def release(self, record: JobRecord) -> bool:
        return self._move(record, "held", "received")

    def start(self, record: JobRecord) -> bool:
        """Mark a job as started. This returns True only once, and only that caller may make the job's process."""
        sql = "UPDATE jobs SET state = 'started', started_at = ? WHERE seq = ? AND state = 'received'"
        return self._db.execute(sql, (time.time(), record.seq)) == 1

    def has_started(self, record: JobRecord) -> bool:
        return self._db.value("SELECT started_at FROM jobs WHERE seq = ?", (record.seq,)) is not None

    def finish(
        self, record: JobRecord, outcome: Outcome, reason: str | None, exit_code: int, text: str, output_bytes: int = 0
    ) -> bool:
        """Store how a job ended, in the transaction that queues its result. This returns True only once.

        `text` is its `JobOutcome` as JSON.
        """
        changed = self._db.execute(
            "UPDATE jobs SET state = 'finished', outcome = ?, exit_code = ?, reason = ?, finished_at = ?,"
            " stored_bytes = stored_bytes + ? WHERE seq = ? AND state != 'finished'",
            (outcome, exit_code, reason, time.time(), len(text) + output_bytes, record.seq),
        )
        if changed:
            self._db.execute("INSERT INTO results VALUES (?, ?)", (record.seq, text))
        return changed == 1

    def may_resend(self, record: JobRecord, every_sec: float) -> bool:
        sql = "UPDATE jobs SET resent_at = :now WHERE seq = :seq AND abs(:now - coalesce(resent_at, 0)) >= :every"
        return self._db.execute(sql, {"now": time.time(), "seq": record.seq, "every": every_sec}) == 1

    def uses_workspace(self, key: str, name: str) -> bool:
        return bool(self._select("state != 'finished' AND key = ? AND workspace = ? LIMIT 1", key, name))

    def drop_contents(self, record: JobRecord) -> None:
        for table in ("requests", "results"):
            self._db.execute(f"DELETE FROM {table} WHERE seq = ?", (record.seq,))
        self._db.execute("UPDATE jobs SET swept = 1, stored_bytes = 0, title = '' WHERE seq = ?", (record.seq,))

    def forget_issued_before(self, cutoff: float) -> float | None:
        """Delete swept jobs issued before `cutoff`. Return the newest `issued_at` among those that had started."""
        old = "FROM jobs WHERE swept = 1 AND issued_at < ?"
        newest: float | None = self._db.value(f"SELECT max(issued_at) {old} AND started_at IS NOT NULL", (cutoff,))
        self._db.execute(f"DELETE {old}", (cutoff,))
        return newest

    def _move(self, record: JobRecord, source: State, target: State) -> bool:
        return (
            self._db.execute("UPDATE jobs SET state = ? WHERE seq = ? AND state = ?", (target, record.seq, source)) == 1
        )

    def _select(self, clause: str, *parameters: object) -> list[JobRecord]:
        return [_record(row) for row in self._db.rows(f"SELECT * FROM jobs WHERE {clause}", parameters)]


def _record(row: sqlite3.Row) -> JobRecord:
    columns: dict[str, Any] = dict(row) | {"origin": Origin.load(row["origin"]), "swept": bool(row["swept"])}
    return JobRecord(**columns)


@lru_cache(maxsize=16)  # each step of a job asks for it
def _numbered(folders: Path, seq: int) -> Path:
    return folders / str(seq)
