"""The facts and their vectors, in one SQLite file.

The text is the truth. A vector is made again whenever it is missing or another model made it. The file is opened with
APSW, since many builds of Python's own `sqlite3` cannot load an extension.
"""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import apsw
import sqlite_vec

from homing_pigeon.agent.memory.embedding import EmbeddingModel
from homing_pigeon.errors import Unavailable, UsageError

MAX_FACTS = 5000

# AUTOINCREMENT keeps a forgotten fact's number from passing to another fact.
_SCHEMA = """
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS facts (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    text TEXT NOT NULL UNIQUE COLLATE NOCASE,
    stated_at REAL NOT NULL,
    typed INTEGER NOT NULL,
    vector BLOB,
    embedded_with TEXT
)
"""
_SELECT = "SELECT number, text, stated_at, typed FROM facts"


@dataclass(frozen=True)
class RememberedFact:
    number: int
    text: str
    stated_at: float
    typed: bool  # the owner wrote this very text, so no model may replace it


class FactStore:
    """Each call opens the file anew, so threads and the owner's commands can share it.

    Deleted rows are overwritten, and there is no write-ahead log in which they could linger.
    """

    def __init__(self, path: Path) -> None:
        self._path = path

    def all(self) -> list[RememberedFact]:
        return self._facts("ORDER BY number")

    def newest(self, limit: int) -> list[RememberedFact]:
        return self._facts("ORDER BY stated_at DESC LIMIT ?", limit)

    def nearest(self, text: str, model: EmbeddingModel, limit: int) -> list[RememberedFact]:
        """The facts that are closest in meaning to the text, the closest first."""
        if texts := [fact.text for fact in self._facts("WHERE embedded_with IS NOT ?", model.fingerprint)]:
            rows = [(vector, model.fingerprint, each) for vector, each in zip(model.embed(texts), texts, strict=True)]
            with self._open() as db, db:  # by text, since the owner may have corrected a fact meanwhile
                db.executemany("UPDATE facts SET vector = ?, embedded_with = ? WHERE text = ?", rows)
        closest = "WHERE embedded_with = ? ORDER BY vec_distance_cosine(vector, ?) LIMIT ?"
        return self._facts(closest, model.fingerprint, *model.embed([text]), limit)

    def add(self, text: str, *, typed: bool = False, replaces: RememberedFact | None = None) -> int:
        """Keep a fact, and return its number. One that is already there is only dated anew."""
        with self._open() as db, db:
            if replaces:
                db.execute("DELETE FROM facts WHERE text = ?1 AND text != ?2 AND NOT typed", (replaces.text, text))
            if db.execute("SELECT count(*) FROM facts WHERE text != ?", (text,)).get >= MAX_FACTS:
                raise UsageError(f"The memory is full, with {MAX_FACTS} facts. Forget some to make room.")
            known = "UPDATE facts SET stated_at = ?2, typed = typed OR ?3 WHERE text = ?1 RETURNING number"
            new = "INSERT INTO facts (text, stated_at, typed) VALUES (?, ?, ?) RETURNING number"
            values = (text, time.time(), typed)
            number: int = db.execute(known, values).get or db.execute(new, values).get
        return number

    def correct(self, number: int, text: str) -> None:
        update = (
            "UPDATE OR REPLACE facts SET text = ?, stated_at = ?, typed = 1, vector = NULL, embedded_with = NULL"
            " WHERE number = ? RETURNING number"
        )
        if not self._run(update, text, time.time(), number):
            raise UsageError(f"There is no fact {number}. List the facts to see their numbers.")

    def forget(self, numbers: set[int]) -> None:
        """Remove these facts, or none if one of them does not exist."""
        with self._open() as db, db:
            for number in sorted(numbers):
                if not db.execute("DELETE FROM facts WHERE number = ? RETURNING number", (number,)).get:
                    raise UsageError(f"There is no fact {number}, so nothing was forgotten.")

    def _facts(self, clause: str, *values: Any) -> list[RememberedFact]:
        rows = self._run(f"{_SELECT} {clause}", *values) if self._path.exists() else []
        return [RememberedFact(number, text, stated_at, bool(typed)) for number, text, stated_at, typed in rows]

    def _run(self, sql: str, *values: Any) -> list[Any]:
        with self._open() as db:
            return db.execute(sql, values).fetchall()

    @contextmanager
    def _open(self) -> Iterator[apsw.Connection]:
        try:
            if not self._path.exists():  # closing any descriptor of an open database would drop SQLite's locks
                self._path.touch(mode=0o600)
            with closing(apsw.Connection(str(self._path))) as db:
                db.set_busy_timeout(5000)
                db.transaction_mode = "IMMEDIATE"
                db.enable_load_extension(True)
                db.load_extension(sqlite_vec.loadable_path())
                db.execute(_SCHEMA).fetchall()
                yield db
        except (apsw.Error, OSError) as error:
            raise Unavailable(
                f"Cannot use {self._path}: {error}. Check the disk, or move a damaged file away."
            ) from None
