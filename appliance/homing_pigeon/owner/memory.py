"""A full-text index of the box's records.

A search first adds what is missing. `indexer` adds jobs ahead of that, so that few are.
"""

import hashlib
import json
import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from homing_pigeon.config.secrets import secret_values
from homing_pigeon.config.settings import Settings
from homing_pigeon.context import AppContext
from homing_pigeon.errors import UsageError
from homing_pigeon.owner.records import SOURCES
from homing_pigeon.owner.results import MemoryEntry
from homing_pigeon.owner.wording import shareable, shorten
from homing_pigeon.store import searchable
from homing_pigeon.store.database import Database
from homing_pigeon.store.kv import KeyValueStore

MOST_NOTE_CHARS = 4000
_ENTRY_CHARS = 8000
_BATCH = 200  # entries in one transaction, which jobs must wait for
_ENTRIES = "memory_entries JOIN memory ON memory.rowid = id"


@dataclass(frozen=True)
class Search:
    """What to look for. An empty member does not narrow the search, and a record needs only one of the phrases."""

    phrases: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()
    states: tuple[str, ...] = ()
    since: float = 0
    until: float = math.inf


def add_note(db: Database, text: str) -> int:
    if not 0 < len(text := text.strip().encode(errors="replace").decode()) <= MOST_NOTE_CHARS:
        raise UsageError(f"A note is 1 to {MOST_NOTE_CHARS} characters.")
    return int(db.value("INSERT INTO notes (at, text) VALUES (?, ?) RETURNING id", (time.time(), text)))


def forget_note(db: Database, number: int) -> None:
    if not db.execute("DELETE FROM notes WHERE id = ?", (number,)):
        raise UsageError(f"There is no note {number}. `pigeon note` lists them.")
    forget_expired(db, ["note"])


def notes(db: Database) -> list[dict[str, Any]]:
    return [dict(row) for row in db.rows("SELECT * FROM notes ORDER BY id")]


def forget_expired(db: Database, kinds: Iterable[str] = SOURCES) -> None:
    """Drop the entries whose records have gone."""
    for kind in kinds:
        live = f"SELECT CAST(ref AS TEXT) FROM ({SOURCES[kind].listing})"
        db.execute(f"DELETE FROM memory_entries WHERE kind = ? AND ref NOT IN ({live})", (kind,))


class IndexWriter:
    """Adds records to the index under the present settings.

    Building it empties the index if that was redacted under other settings.
    """

    def __init__(self, context: AppContext) -> None:
        self._db, self.settings = context.db, context.settings
        self._kv = KeyValueStore(context.db, "memory.")
        self.redaction = _redaction_stamp(self.settings)
        if self._kv.get("redaction") != self.redaction:
            with self._db.transaction():
                self._db.execute("DELETE FROM memory_entries")
                self._kv.clear("jobs")
                self._kv.set("redaction", self.redaction)

    @property
    def last_job(self) -> int:
        """Every kept job up to this number has an entry. So a search need not compare the whole ledger."""
        return int(self._kv.get("jobs", {}).get(self.redaction, 0))  # 1.1.0 empties the index and leaves this mark

    def add_jobs(self, up_to: int) -> None:
        """Add the jobs after `last_job`, as far as this number."""
        if (after := self.last_job) < up_to:
            self.add_missing("job", searchable.job_listing(after, up_to))
            with self._db.transaction(synced=False):
                if self._is_current() and self.last_job >= after:  # or else the index was emptied meanwhile
                    self._kv.set("jobs", {self.redaction: up_to})

    def update_unfinished_jobs(self) -> None:
        """Write anew the entries of jobs that have moved on. That of a finished job never changes."""
        unfinished = "SELECT ref FROM memory_entries WHERE state IN ('received', 'held', 'started')"
        self.add_missing("job", f"SELECT * FROM ({SOURCES['job'].listing}) WHERE ref IN ({unfinished})")

    def add_missing(self, kind: str, listing: str) -> None:
        """Add those records of a listing that have no entry for their present state."""
        entry = (
            "SELECT 1 FROM memory_entries WHERE kind = ? AND ref = CAST(record.ref AS TEXT) AND state = record.state"
        )
        missing = self._db.rows(f"SELECT * FROM ({listing}) AS record WHERE NOT EXISTS ({entry})", (kind,))
        for start in range(0, len(missing), _BATCH):
            described = [
                (row, shorten(shareable(self.settings, f"{kind} {row['ref']}: {text}"), _ENTRY_CHARS))
                for row in missing[start : start + _BATCH]
                if (text := SOURCES[kind].describe(self._db, row["ref"]))
            ]
            with self._db.transaction(synced=False):
                if not self._is_current():
                    return  # these texts may hold a new secret
                for row, text in described:
                    self._db.execute("DELETE FROM memory_entries WHERE kind = ? AND ref = ?", (kind, str(row["ref"])))
                    sql = "INSERT INTO memory_entries (kind, ref, state, at) VALUES (?, ?, ?, ?) RETURNING id"
                    number = self._db.value(sql, (kind, *row))
                    self._db.execute("INSERT INTO memory (rowid, text) VALUES (?, ?)", (number, text))

    def _is_current(self) -> bool:
        return bool(self._kv.get("redaction") == self.redaction)


class Memory:
    """The index. Building this object brings it up to date."""

    def __init__(self, context: AppContext) -> None:
        self._db = context.db
        writer, others = IndexWriter(context), [kind for kind in SOURCES if kind != "job"]
        writer.update_unfinished_jobs()
        writer.add_jobs(searchable.newest_job_number(self._db))
        forget_expired(self._db, others)  # only a sweep removes jobs, and it drops their entries itself
        for kind in others:
            writer.add_missing(kind, SOURCES[kind].listing)

    def find(self, search: Search, limit: int) -> list[MemoryEntry]:
        where, values = _conditions(search)
        order = "rank, at DESC" if search.phrases else "at DESC, id DESC"
        best = f"SELECT id FROM {_ENTRIES} WHERE {where} ORDER BY {order} LIMIT ?"  # so that only their texts are read
        return [
            entry for (number,) in self._db.rows(best, (*values, limit)) for entry in self._select("id = ?", number)
        ]

    def count(self, search: Search) -> int:
        where, values = _conditions(search)
        return int(self._db.value(f"SELECT count(*) FROM {_ENTRIES} WHERE {where}", values))

    def jobs_named(self, job_ids: Sequence[str]) -> list[MemoryEntry]:
        return self._select("kind = 'job' AND ref IN (SELECT value FROM json_each(?))", json.dumps(job_ids))

    def recall(self, names: Sequence[str]) -> list[MemoryEntry]:
        return self._select(
            "kind || ' ' || ref IN (SELECT value FROM json_each(?)) ORDER BY at DESC", json.dumps(names)
        )

    def _select(self, clause: str, *values: object) -> list[MemoryEntry]:
        rows = self._db.rows(f"SELECT id, kind, ref, at, text FROM {_ENTRIES} WHERE {clause}", values)
        return [MemoryEntry(*row) for row in rows]


def _redaction_stamp(settings: Settings) -> str:
    """A digest of the redaction settings. When it changes, the index is built again."""
    secrets = (sorted(secret_values(settings)), settings.redact_patterns_extra)
    return hashlib.sha384(json.dumps(secrets).encode()).hexdigest()[:8]


def _conditions(search: Search) -> tuple[str, list[object]]:
    clauses = ["at BETWEEN ? AND ?"]
    values: list[object] = [search.since, search.until]
    if search.phrases:  # quoted, so that nothing a person types is FTS5's query language
        clauses.append("memory MATCH ?")
        values.append(" OR ".join('"' + phrase.replace('"', '""') + '"' for phrase in search.phrases))
    for column, allowed in (("kind", search.kinds), ("state", search.states)):
        if allowed:
            clauses.append(f"{column} IN (SELECT value FROM json_each(?))")
            values.append(json.dumps(allowed))
    return " AND ".join(clauses), values
