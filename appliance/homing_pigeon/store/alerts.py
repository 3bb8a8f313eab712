"""Alerts and briefs in the database."""

import json
import sqlite3
from typing import Any

from homing_pigeon.protocol.alerts import Alert, AlertFilter
from homing_pigeon.protocol.severities import SCORES
from homing_pigeon.store.database import Database

MAX_TIED_JOBS = 20
MAX_KEPT_BYTES = 64 * 1024 * 1024

_MATCHING = (
    "SELECT id FROM alerts WHERE sensor = coalesce(:sensor, sensor)"
    " AND severity IN (SELECT value FROM json_each(:severities))"
    " AND observed_at BETWEEN coalesce(:since, observed_at) AND coalesce(:until, observed_at)"
)


def list_alerts(db: Database, wanted: AlertFilter, *, by_score: bool = False) -> list[dict[str, Any]]:
    """The alerts that match a filter, newest first or highest score first."""
    order = "ORDER BY score DESC, id DESC" if by_score else "ORDER BY id DESC"
    severities = [name for name, score in SCORES.items() if score >= SCORES[wanted.severity_floor]]
    sql = f"SELECT * FROM alerts WHERE id IN ({_MATCHING} {order} LIMIT :limit) {order}"
    return [_alert(row) for row in db.rows(sql, dict(wanted) | {"severities": json.dumps(severities)})]


def latest_briefs(db: Database, limit: int) -> list[dict[str, Any]]:
    sql = (
        "SELECT alert_id, written_at, sensor, severity, title, author, text FROM briefs JOIN alerts ON id = alert_id"
        " WHERE written_at IS NOT NULL ORDER BY alert_id DESC LIMIT ?"
    )
    return [dict(row) for row in db.rows(sql, (limit,))]


def remember_id(db: Database, sensor: str, ident: str, issued_at: float) -> bool:
    """Record a sensor's alert id. Return False if it was seen before."""
    return db.execute("INSERT OR IGNORE INTO alert_ids VALUES (?, ?, ?)", (sensor, ident, issued_at)) == 1


def count_since(db: Database, sensor: str, since: float) -> int:
    return int(db.value("SELECT count(*) FROM alerts WHERE sensor = ? AND received_at > ?", (sensor, since)))


def signalled_since(db: Database, alert: Alert, since: float) -> bool:
    sql = "SELECT 1 FROM alerts WHERE sensor = ? AND signal IS ? AND received_at > ? LIMIT 1"
    return db.value(sql, (alert.sensor, alert.signal, since)) is not None


def jobs_at(db: Database, moment: float, hint: str | None) -> list[str]:
    """The job that the sensor named, and those that ran during that second."""
    sql = (
        "SELECT job_id FROM jobs WHERE job_id = :hint"
        " UNION ALL SELECT job_id FROM jobs WHERE state != 'finished' AND state = 'started' AND started_at < :at + 1"
        " UNION ALL SELECT job_id FROM jobs WHERE swept = 0 AND finished_at >= :at AND started_at < :at + 1"
        " LIMIT :limit"
    )
    return list(dict.fromkeys(row[0] for row in db.rows(sql, {"hint": hint, "at": moment, "limit": MAX_TIED_JOBS})))


def add_alert(
    db: Database, alert: Alert, description: str | None, weight: float, now: float, window_sec: float
) -> dict[str, Any]:
    score = SCORES[alert.severity] * weight
    columns = dict(alert) | {
        "description": description,
        "now": now,
        "weight": weight,
        "score": score,
        "fused": score + db.value("SELECT total(score) FROM alerts WHERE received_at > ?", (now - window_sec,)),
        "jobs": json.dumps(jobs_at(db, min(alert.observed_at, now), alert.job_id_hint)),
        "detail": json.dumps(alert.detail, ensure_ascii=False),
    }
    (row,) = db.rows(
        "INSERT INTO alerts VALUES (NULL, :sensor, :signal, :description, :severity, :title, :observed_at, :now,"
        " :weight, :score, :fused, :jobs, :detail) RETURNING *",
        columns,
    )
    return _alert(row)


def alerts_before(db: Database, alert: dict[str, Any], window_sec: float, limit: int) -> list[sqlite3.Row]:
    """The highest-scoring of the other alerts that went into this one's fused score."""
    sql = "SELECT sensor, severity, title FROM alerts WHERE received_at > ? AND id < ? ORDER BY score DESC LIMIT ?"
    return db.rows(sql, (alert["received_at"] - window_sec, alert["id"], limit))


def queue_brief(db: Database, alert: dict[str, Any], cooldown_sec: float) -> bool:
    """Mark an alert as needing a brief. Return False, instead, while an earlier alert's brief covers its sensor."""
    sql = (
        "INSERT INTO briefs (alert_id) SELECT :id WHERE NOT EXISTS"
        " (SELECT 1 FROM briefs JOIN alerts ON id = alert_id WHERE sensor = :sensor AND received_at > :since)"
    )
    return db.execute(sql, alert | {"since": alert["received_at"] - cooldown_sec}) == 1


def next_pending_brief(db: Database) -> dict[str, Any] | None:
    row = db.row("SELECT * FROM alerts WHERE id = (SELECT min(alert_id) FROM briefs WHERE written_at IS NULL)")
    return None if row is None else _alert(row)


def save_brief(db: Database, alert_id: int, author: str, text: str, now: float) -> None:
    sql = "UPDATE briefs SET written_at = ?, author = ?, text = ? WHERE alert_id = ?"
    db.execute(sql, (now, author, text, alert_id))


def expire(db: Database, received_before: float, issued_before: float) -> None:
    with db.transaction():
        db.execute("DELETE FROM alerts WHERE received_at < ?", (received_before,))
        db.execute(
            "DELETE FROM alerts WHERE id <= (SELECT max(id) FROM (SELECT id,"
            " sum(200 + length(title) + length(detail)) OVER (ORDER BY id DESC) AS size FROM alerts) WHERE size > ?)",
            (MAX_KEPT_BYTES,),
        )
        db.execute("DELETE FROM alert_ids WHERE issued_at < ?", (issued_before,))


def _alert(row: sqlite3.Row) -> dict[str, Any]:
    return dict(row) | {"detail": json.loads(row["detail"]), "jobs": json.loads(row["jobs"])}
