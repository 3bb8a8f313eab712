"""The box's records, each told as a short text. None holds a job's output."""

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from homing_pigeon.disclosure.for_owner import finding_lines
from homing_pigeon.store.database import Database
from homing_pigeon.store.jobs import Ledger

_STATES = {
    "received": "is queued",
    "held": "is held, waiting for approval",
    "started": "is running",
    "ok": "succeeded",
    "failed": "failed",
    "timed_out": "timed out",
    "remediated": "was remediated by the watch, and its output is in quarantine",
}
_DEEPEST = 8


class RecordSource(NamedTuple):
    listing: str  # SQL that gives the `ref`, `state` and `at` of each record that has not expired
    tell: Callable[[Database, str], str | None]  # None if it has gone meanwhile


def _tell_job(db: Database, job_id: str) -> str | None:
    ledger = Ledger(db)
    if (job := ledger.find(job_id)) is None:
        return None
    state = job.outcome or job.state
    ending = _STATES.get(state, f"was {state}")
    if state == "failed":
        ending += f" with exit code {job.exit_code}"
    if job.started_at and job.finished_at:
        ending += f" after {job.finished_at - job.started_at:.1f} s"
    place = f", workspace {job.workspace}" if job.workspace else ""
    lines = [f"{ending} (key {job.key_name}{place})", *([f"Reason: {job.reason}"] if job.reason else [])]
    return "\n".join([*lines, *finding_lines(ledger, job), *_work(ledger.request(job) or {})])


def _work(request: dict[str, Any]) -> Iterator[str]:
    """A rejected job may have any shape."""
    for member in ("recipe", "script_url", "args", "script", "steps"):
        if (value := request.get(member)) and (member != "recipe" or request.get("kind") == "recipe"):
            yield f"{member.replace('_', ' ').capitalize()}: {_spelled(value)}"


def _spelled(value: object, depth: int = 0) -> str:
    """Not as JSON, whose escapes would hide a secret from the redactor."""
    if depth > _DEEPEST:
        return "..."
    if isinstance(value, dict):
        return "\n".join(f"{name}: {_spelled(item, depth + 1)}" for name, item in value.items())
    if isinstance(value, list):
        between = "\n" if any(isinstance(item, dict) for item in value) else " "
        return between.join(_spelled(item, depth + 1) for item in value)
    return str(value)


def _tell_alert(db: Database, ref: str) -> str | None:
    if (alert := db.row("SELECT * FROM alerts WHERE id = ?", (ref,))) is None:
        return None
    jobs = ", ".join(json.loads(alert["jobs"]))
    lines = (
        f"from {alert['sensor']} ({alert['severity']}): {alert['title']}",
        alert["signal"] and f"Signal: {alert['signal']}",
        jobs and f"Jobs running: {jobs}",
        _spelled(json.loads(alert["detail"]) or ""),
    )
    return "\n".join(filter(None, lines))


def _column(sql: str) -> Callable[[Database, str], str | None]:
    return lambda db, ref: db.value(sql, (ref,))


SOURCES = {
    "job": RecordSource(
        "SELECT job_id AS ref, coalesce(outcome, state) AS state, coalesce(started_at, received_at) AS at"
        " FROM jobs WHERE NOT swept AND kind != 'ping'",
        _tell_job,
    ),
    "alert": RecordSource("SELECT id AS ref, '' AS state, received_at AS at FROM alerts", _tell_alert),
    "brief": RecordSource(
        "SELECT alert_id AS ref, '' AS state, written_at AS at FROM briefs WHERE written_at",
        _column("SELECT text FROM briefs WHERE alert_id = ?"),
    ),
    "lesson": RecordSource(  # named after the job that taught it
        "SELECT job_id AS ref, group_concat(status) AS state, max(updated_at) AS at FROM lessons GROUP BY job_id",
        _column("SELECT group_concat(text || ' (' || status || ')', char(10)) FROM lessons WHERE job_id = ?"),
    ),
    "note": RecordSource(
        "SELECT id AS ref, '' AS state, at FROM notes", _column("SELECT text FROM notes WHERE id = ?")
    ),
}
