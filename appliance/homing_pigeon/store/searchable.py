"""The SQL with which the Oracle's memory reads other packages' records."""

import sqlite3

from homing_pigeon.store.database import Database

# For each kind of record, a query for the `ref`, `state` and `at` of all that have not expired.
LISTINGS = {
    "job": "SELECT job_id AS ref, coalesce(outcome, state) AS state, coalesce(started_at, received_at) AS at"
    " FROM jobs WHERE NOT swept AND kind != 'ping'",
    "alert": "SELECT id AS ref, '' AS state, received_at AS at FROM alerts",
    "brief": "SELECT alert_id AS ref, '' AS state, written_at AS at FROM briefs WHERE written_at",
    # A lesson is named after the job that taught it.
    "lesson": "SELECT job_id AS ref, group_concat(status) AS state, max(updated_at) AS at FROM lessons GROUP BY job_id",
}


def newest_job_number(db: Database) -> int:
    return int(db.value("SELECT max(seq) FROM jobs") or 0)


def oldest_job_number(db: Database) -> int:
    return int(db.value("SELECT min(seq) FROM jobs") or 0)


def job_listing(after: int, up_to: int) -> str:
    """The listing of jobs, narrowed to those whose numbers are in a range."""
    return f"{LISTINGS['job']} AND seq > {after:d} AND seq <= {up_to:d}"


def alert(db: Database, ref: str) -> sqlite3.Row | None:
    return db.row("SELECT * FROM alerts WHERE id = ?", (ref,))


def brief_text(db: Database, ref: str) -> str | None:
    text: str | None = db.value("SELECT text FROM briefs WHERE alert_id = ?", (ref,))
    return text


def lessons_text(db: Database, job_id: str) -> str | None:
    """The lessons that one job taught, each on a line with its status."""
    sql = "SELECT group_concat(text || ' (' || status || ')', char(10)) FROM lessons WHERE job_id = ?"
    text: str | None = db.value(sql, (job_id,))
    return text


def output_was_quarantined(db: Database, seq: int) -> bool:
    return bool(db.value("SELECT state != 'recorded' FROM quarantine WHERE seq = ?", (seq,)))
