"""The record of scores and repair candidates, in the home's `quality.db`."""

import json
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from homing_pigeon.agent.home import AgentHome
from homing_pigeon.errors import UsageError

_SCHEMA = """
CREATE TABLE IF NOT EXISTS reviews (
    turn TEXT PRIMARY KEY,
    conversation TEXT NOT NULL,
    state TEXT NOT NULL,  -- waiting, scored, unscored or error
    starts INTEGER NOT NULL DEFAULT 0,  -- since the last retry, so that a turn which crashes the process is given up
    at REAL NOT NULL,
    rubric TEXT,
    model TEXT,
    scores TEXT,  -- JSON, by criterion
    note TEXT
);
CREATE TABLE IF NOT EXISTS candidates (
    turn TEXT PRIMARY KEY REFERENCES reviews,
    state TEXT NOT NULL,  -- waiting, ready, rejected, declined or error
    at REAL NOT NULL,
    test TEXT,  -- the frozen regression test, which is written once
    note TEXT
);
"""


class QualityStore:
    """Each write is one synced statement, so a crash leaves a turn with a whole review or still waiting."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def settled_turns(self) -> set[str]:
        return {row["turn"] for row in self._db.execute("SELECT turn FROM reviews WHERE state != 'waiting'")}

    def start_review(self, turn: str, conversation: str) -> int:
        """Note that a review begins. Returns how often it has begun."""
        (row,) = self._db.execute(
            "INSERT INTO reviews (turn, conversation, state, starts, at) VALUES (?, ?, 'waiting', 1, ?)"
            " ON CONFLICT DO UPDATE SET starts = starts + 1 RETURNING starts",
            (turn, conversation, time.time()),
        ).fetchall()
        return int(row["starts"])

    def postpone_review(self, turn: str) -> None:
        self._db.execute("UPDATE reviews SET starts = 0 WHERE turn = ?", (turn,))

    def finish_review(
        self, turn: str, state: str, *, rubric: str, model: str, scores: Mapping[str, Any], note: str | None = None
    ) -> None:
        self._db.execute(
            "UPDATE reviews SET state = ?, at = ?, rubric = ?, model = ?, scores = ?, note = ?"
            " WHERE turn = ? AND state = 'waiting'",
            (state, time.time(), rubric, model, json.dumps(scores), note, turn),
        )

    def reviews(self, limit: int = -1, turn: str | None = None) -> list[dict[str, Any]]:
        """The newest first, each with the state of its repair candidate."""
        rows = self._db.execute(
            "SELECT turn, conversation, r.state, r.at, rubric, model, scores, r.note,"
            " c.state AS repair, c.note AS repair_note FROM reviews r LEFT JOIN candidates c USING (turn)"
            " WHERE :turn IS NULL OR turn = :turn ORDER BY r.at DESC LIMIT :limit",
            {"turn": turn, "limit": limit},
        )
        return [dict(row) | {"scores": json.loads(row["scores"] or "{}")} for row in rows]

    def counts(self) -> dict[str, int]:
        return dict(self._db.execute("SELECT state, count(*) FROM reviews GROUP BY state").fetchall())

    def find_turn(self, prefix: str) -> str:
        """A whole id wins over a longer one that starts with it."""
        starts = "SELECT turn FROM reviews WHERE instr(turn, ?) = 1 ORDER BY turn LIMIT 2"
        found = [str(row["turn"]) for row in self._db.execute(starts, (prefix,)).fetchall()]
        if len(found) != 1 and prefix not in found:
            many = "More than one" if found else "No"
            raise UsageError(f"{many} reviewed turn has an id that starts so. See `pigeon agent quality status`.")
        return found[0]

    def set_candidate(self, turn: str, state: str, note: str | None = None) -> None:
        self._db.execute(
            "INSERT INTO candidates (turn, state, at, note) VALUES (?, ?, ?, ?)"
            " ON CONFLICT DO UPDATE SET state = excluded.state, at = excluded.at, note = excluded.note",
            (turn, state, time.time(), note),
        )

    def frozen_test(self, turn: str) -> str | None:
        row = self._db.execute("SELECT test FROM candidates WHERE turn = ?", (turn,)).fetchone()
        return row["test"] if row else None

    def freeze_test(self, turn: str, test: str) -> None:
        self._db.execute("UPDATE candidates SET test = ? WHERE turn = ? AND test IS NULL", (test, turn))

    def retry(self, turn: str | None) -> tuple[int, int]:
        """Queue failed reviews and repairs again, of one turn or all. Returns how many of each. No score is redone."""
        one = "AND (:turn IS NULL OR turn = :turn)"
        reviews = f"UPDATE reviews SET state = 'waiting', starts = 0, note = NULL WHERE state = 'error' {one}"
        repairs = f"UPDATE candidates SET state = 'waiting', note = NULL WHERE state IN ('error', 'rejected') {one}"
        return self._db.execute(reviews, {"turn": turn}).rowcount, self._db.execute(repairs, {"turn": turn}).rowcount


@contextmanager
def open_store(home: AgentHome) -> Iterator[QualityStore]:
    with home.database("quality.db", _SCHEMA) as db:
        db.isolation_level = None
        yield QualityStore(db)
