"""The stored predictions, with their scores, and the table of lessons."""

import time
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from homing_pigeon.store.database import Database

Kind = Literal["absent_tool", "failed_before", "candidate"]
Status = Literal["verified", "uncorroborated", "corroborated", "retired", "lapsed"]

LEDGER_VERSION = 1
MOST_LESSONS = 100  # of each kind for each key; the stalest make room
_LIVE = "status NOT IN ('retired', 'lapsed')"
_PREDICTIONS = (
    "SELECT seq, job_id, key_name, title, frozen_at, mode, verdict, note, repaired, model_note, outcome, exit_code,"
    " scored_at, correct FROM opinions JOIN jobs USING (seq)"
)


class Lesson(NamedTuple):
    key: str
    kind: Kind
    subject: str
    environment: str
    text: str
    status: Status
    confirmations: int
    job_id: str


def freeze(db: Database, seq: int, mode: str, verdict: str, note: str, repaired: bool) -> None:
    """Store a job's prediction. A later one for the same job is ignored."""
    values = (seq, time.time(), mode, verdict, note, repaired)
    db.execute("INSERT OR IGNORE INTO opinions VALUES (?, ?, ?, ?, ?, ?, NULL, NULL, NULL)", values)


def add_model_note(db: Database, seq: int, note: str) -> None:
    db.execute("UPDATE opinions SET model_note = ? WHERE seq = ?", (note, seq))


def score(db: Database, seq: int, correct: bool | None) -> None:
    sql = "UPDATE opinions SET scored_at = ?, correct = ? WHERE seq = ?"
    db.execute(sql, (time.time(), correct, seq), synced=False)


def tally(db: Database) -> dict[str, int]:
    (row,) = db.rows(
        "SELECT count(*) AS predictions, count(scored_at) AS scored, total(correct) AS correct,"
        " total(NOT correct) AS wrong, count(scored_at) - count(correct) AS abstained, total(repaired) AS repaired"
        " FROM opinions"
    )
    return {name: int(count) for name, count in dict(row).items()}


def misses(db: Database, limit: int) -> list[dict[str, Any]]:
    return [
        _prediction(row) for row in db.rows(f"{_PREDICTIONS} WHERE NOT correct ORDER BY seq DESC LIMIT ?", (limit,))
    ]


def calls(db: Database) -> Iterator[dict[str, Any]]:
    """The whole ledger, oldest first, a page at a time."""
    after = 0
    while page := db.rows(f"{_PREDICTIONS} WHERE seq > ? ORDER BY seq LIMIT 1000", (after,)):
        yield from map(_prediction, page)
        after = page[-1]["seq"]


def _prediction(row: Any) -> dict[str, Any]:
    flags = {name: None if row[name] is None else bool(row[name]) for name in ("repaired", "correct")}
    return {"v": LEDGER_VERSION} | dict(row) | flags


def lessons(db: Database) -> list[dict[str, Any]]:
    """Every lesson, newest first, including those that have lapsed or retired."""
    sql = "SELECT key, kind, subject, status, text, confirmations, job_id, updated_at FROM lessons"
    return [dict(row) for row in db.rows(f"{sql} ORDER BY updated_at DESC")]


def lessons_about(db: Database, key: str, digest: str) -> list[Lesson]:
    """The key's live lessons, except for failures of jobs with a different digest."""
    sql = f"SELECT {', '.join(Lesson._fields)} FROM lessons WHERE key = :key AND {_LIVE} AND"
    both = f"{sql} kind IN ('absent_tool', 'candidate') UNION ALL {sql} kind = 'failed_before' AND subject = :digest"
    return [Lesson(*row) for row in db.rows(both, {"key": key, "digest": digest})]


def learn(db: Database, lesson: Lesson) -> None:
    """Store a lesson.

    A fact seen again counts once more. A candidate that is proposed again stays as it is, retired or not.
    """
    with db.transaction(synced=False):
        db.execute(
            "INSERT INTO lessons VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET"
            f" confirmations = iif({_LIVE}, confirmations + 1, 1), environment = excluded.environment,"
            " text = excluded.text, status = excluded.status, job_id = excluded.job_id,"
            " updated_at = excluded.updated_at WHERE kind != 'candidate'",
            (*lesson, time.time()),
        )
        db.execute(
            "DELETE FROM lessons WHERE key = :key AND kind = :kind AND subject IN (SELECT subject FROM lessons"
            " WHERE key = :key AND kind = :kind ORDER BY updated_at DESC LIMIT -1 OFFSET :most)",
            {"key": lesson.key, "kind": lesson.kind, "most": MOST_LESSONS},
        )


def end(db: Database, lesson: Lesson, status: Literal["retired", "lapsed"]) -> None:
    sql = "UPDATE lessons SET status = ?, updated_at = ? WHERE key = ? AND kind = ? AND subject = ?"
    with db.transaction(synced=False):
        db.execute(sql, (status, time.time(), lesson.key, lesson.kind, lesson.subject))


def confirm(db: Database, candidate: Lesson, promote_after: int) -> None:
    db.execute(
        "UPDATE lessons SET confirmations = confirmations + 1, updated_at = ?,"
        " status = iif(confirmations + 1 >= ?, 'corroborated', status)"
        f" WHERE key = ? AND kind = 'candidate' AND subject = ? AND {_LIVE}",
        (time.time(), promote_after, candidate.key, candidate.subject),
    )


def sweep(db: Database, before: float) -> None:
    with db.transaction(synced=False):
        db.execute("DELETE FROM opinions WHERE frozen_at < ? AND scored_at IS NOT NULL", (before,))
        db.execute("DELETE FROM opinions WHERE (SELECT swept FROM jobs WHERE seq = opinions.seq)")
        db.execute("DELETE FROM lessons WHERE updated_at < ?", (before,))
