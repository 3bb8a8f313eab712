"""Summaries across the ledger for the owner: who sent what, how predictions fared, and whether anything has changed."""

from typing import Any

from homing_pigeon.store.database import Database

_SCORED = "FROM opinions WHERE correct IS NOT NULL"


def activity_stamp(db: Database) -> str:
    """A text that changes when a job arrives or moves on, the owner acts, or an alert or a brief is filed."""
    (row,) = db.rows(
        "SELECT (SELECT max(seq) FROM jobs), (SELECT max(finished_at) FROM jobs WHERE swept = 0),"
        " (SELECT total(seq * length(state)) FROM jobs WHERE state != 'finished'), (SELECT max(id) FROM audit),"
        " (SELECT max(id) FROM alerts), (SELECT max(written_at) FROM briefs)"
    )
    return " ".join(map(str, row))


def key_names(db: Database) -> list[str]:
    """Of the jobs that are still kept."""
    return [row[0] for row in db.rows("SELECT DISTINCT key_name FROM jobs WHERE NOT swept ORDER BY 1")]


def recent_workspaces(db: Database, limit: int) -> list[str]:
    sql = "SELECT workspace FROM jobs WHERE NOT swept AND workspace IS NOT NULL GROUP BY 1 ORDER BY max(seq) DESC"
    return sorted(row[0] for row in db.rows(f"{sql} LIMIT ?", (limit,)))


def use_by_principal(db: Database) -> dict[str, tuple[int, float]]:
    """For each principal's id: how many of its jobs the ledger holds, and when the latest arrived."""
    return {row[0]: (row[1], row[2]) for row in db.rows("SELECT key, count(*), max(received_at) FROM jobs GROUP BY 1")}


def principal_ids(db: Database) -> dict[str, str]:
    """By the fingerprint of each one's latest secret, revoked or not."""
    return {row[0]: row[1] for row in db.rows("SELECT fingerprint, id FROM principals")}


def prediction_for(db: Database, seq: int) -> dict[str, Any] | None:
    row = db.row("SELECT verdict, note, model_note, repaired, correct FROM opinions WHERE seq = ?", (seq,))
    return None if row is None else dict(row)


def scored_span(db: Database) -> float:
    """The seconds between the first and the latest scored prediction."""
    return float(db.value(f"SELECT max(scored_at) - min(scored_at) {_SCORED}") or 0)


def scores_by_period(db: Database, period_sec: int, utc_offset: int) -> list[tuple[float, int, int]]:
    """The start of each period that has scored predictions, with how many were right and wrong. Oldest first."""
    sql = (
        "SELECT CAST((scored_at + :offset) / :period AS INTEGER) * :period - :offset, sum(correct), sum(NOT correct)"
        f" {_SCORED} GROUP BY 1 ORDER BY 1"
    )
    return [(row[0], row[1], row[2]) for row in db.rows(sql, {"period": period_sec, "offset": utc_offset})]
