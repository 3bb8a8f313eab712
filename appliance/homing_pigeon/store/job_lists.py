"""The owner's queries of the ledger: by the start of an id, by status, key and text, and for the clock's check."""

from typing import Any

from homing_pigeon.store.database import Database

# The word that the owner sees for a job: how it ended, or what it is doing.
_STATUS = "coalesce(outcome, CASE state WHEN 'received' THEN 'queued' WHEN 'started' THEN 'running' ELSE state END)"
# A job's script, or its steps. A large request is mostly files, and reading those would keep the database busy.
_SCRIPT = (
    "(SELECT coalesce(json_extract(CAST(text AS TEXT), '$.script'), json_extract(CAST(text AS TEXT), '$.steps'))"
    " FROM requests WHERE seq = jobs.seq AND length(text) < 65536 AND json_valid(CAST(text AS TEXT)))"
)


def ids_starting_with(db: Database, prefix: str, limit: int) -> list[str]:
    """The job ids that start with `prefix`, in order, so an exact match comes first."""
    sql = "SELECT job_id FROM jobs WHERE job_id >= :prefix AND job_id < :prefix || char(0x10ffff) ORDER BY 1 LIMIT :n"
    return [row[0] for row in db.rows(sql, {"prefix": prefix, "n": limit})]


def newest_ids(
    db: Database,
    limit: int,
    *,
    before: int | None,
    status: str | None,
    key_name: str | None,
    text: str | None,
    workspace: str | None,
) -> list[str]:
    """The ids of the jobs that are still kept, newest first. `before` is a job's number, and None matches anything."""
    filters: dict[str, Any] = {"before": before or 2**62, "status": status, "key": key_name, "text": text}
    sql = (
        f"SELECT job_id FROM jobs WHERE NOT swept AND seq < :before AND (:status IS NULL OR {_STATUS} = :status)"
        " AND (:key IS NULL OR key_name = :key) AND (:workspace IS NULL OR workspace = :workspace)"
        " AND (:text IS NULL OR instr(lower(job_id || ' ' || title || ' ' || coalesce(workspace, '')), lower(:text))"
        f" OR (kind IN ('exec', 'runbook') AND instr(lower({_SCRIPT}), lower(:text))))"
        " ORDER BY seq DESC LIMIT :limit"
    )
    return [row[0] for row in db.rows(sql, filters | {"workspace": workspace, "limit": limit})]


def newest_arrival(db: Database) -> float:
    return float(db.value("SELECT max(received_at) FROM jobs") or 0)


def latest_clock_leads(db: Database, count: int) -> list[float]:
    """For the latest jobs, newest first: how far the sender's time stamp was ahead of the arrival."""
    return [row[0] for row in db.rows("SELECT issued_at - received_at FROM jobs ORDER BY seq DESC LIMIT ?", (count,))]
