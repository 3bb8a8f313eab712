"""Describe each of the box's records in a short text, for the memory's index. No text holds a job's output."""

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from homing_pigeon.disclosure.for_owner import finding_lines
from homing_pigeon.store import searchable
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
    describe: Callable[[Database, str], str | None]  # None if it has gone meanwhile


def _describe_job(db: Database, job_id: str) -> str | None:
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
    return "\n".join([*lines, *finding_lines(ledger, job), *_request_lines(ledger.request(job) or {})])


def _request_lines(request: dict[str, Any]) -> Iterator[str]:
    """Lines that say what a job asked to run. A rejected job may have any shape."""
    for member in ("recipe", "script_url", "args", "script", "steps"):
        if (value := request.get(member)) and (member != "recipe" or request.get("kind") == "recipe"):
            yield f"{member.replace('_', ' ').capitalize()}: {_plain_text(value)}"


def _plain_text(value: object, depth: int = 0) -> str:
    """A value as plain text. JSON will not do, because its escapes would hide a secret from the redactor."""
    if depth > _DEEPEST:
        return "..."
    if isinstance(value, dict):
        return "\n".join(f"{name}: {_plain_text(item, depth + 1)}" for name, item in value.items())
    if isinstance(value, list):
        between = "\n" if any(isinstance(item, dict) for item in value) else " "
        return between.join(_plain_text(item, depth + 1) for item in value)
    return str(value)


def _describe_alert(db: Database, ref: str) -> str | None:
    if (alert := searchable.alert(db, ref)) is None:
        return None
    jobs = ", ".join(json.loads(alert["jobs"]))
    lines = (
        f"from {alert['sensor']} ({alert['severity']}): {alert['title']}",
        alert["signal"] and f"Signal: {alert['signal']}",
        jobs and f"Jobs running: {jobs}",
        _plain_text(json.loads(alert["detail"]) or ""),
    )
    return "\n".join(filter(None, lines))


def _describe_note(db: Database, ref: str) -> str | None:
    text: str | None = db.value("SELECT text FROM notes WHERE id = ?", (ref,))
    return text


SOURCES = {
    "job": RecordSource(searchable.LISTINGS["job"], _describe_job),
    "alert": RecordSource(searchable.LISTINGS["alert"], _describe_alert),
    "brief": RecordSource(searchable.LISTINGS["brief"], searchable.brief_text),
    "lesson": RecordSource(searchable.LISTINGS["lesson"], searchable.lessons_text),
    "note": RecordSource("SELECT id AS ref, '' AS state, at FROM notes", _describe_note),
}
