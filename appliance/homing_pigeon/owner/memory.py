"""A full-text index of the box's records.

A search first adds what is missing. `indexer` adds jobs ahead of that while the box is quiet, so no job waits.
"""

import hashlib
import json
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from homing_pigeon.config.secrets import secret_values
from homing_pigeon.config.settings import Settings
from homing_pigeon.context import AppContext
from homing_pigeon.errors import UsageError
from homing_pigeon.owner.records import SOURCES
from homing_pigeon.owner.results import MemoryEntry
from homing_pigeon.owner.wording import shareable, shorten
from homing_pigeon.store.database import Database
from homing_pigeon.store.kv import KeyValueStore

MOST_NOTE_CHARS = 4000
_ENTRY_CHARS = 8000
_BATCH = 200  # entries in one transaction, which jobs must wait for
_ENTRIES = "SELECT id, kind, ref, at, text FROM memory_entries JOIN memory ON memory.rowid = id"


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
    forget_expired(db)


def notes(db: Database) -> list[dict[str, Any]]:
    return [dict(row) for row in db.rows("SELECT * FROM notes ORDER BY id")]


def forget_expired(db: Database) -> None:
    """Drop the entries whose records have gone or changed."""
    for kind, source in SOURCES.items():
        live = f"SELECT ref || ' ' || state FROM ({source.listing})"
        db.execute(f"DELETE FROM memory_entries WHERE kind = ? AND ref || ' ' || state NOT IN ({live})", (kind,))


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
                self._kv.set("redaction", self.redaction)

    def add_missing(self, kind: str, listing: str) -> None:
        """Add those records of a listing that have no entry."""
        entry = "SELECT 1 FROM memory_entries WHERE kind = ? AND ref = CAST(record.ref AS TEXT)"
        missing = self._db.rows(f"SELECT * FROM ({listing}) AS record WHERE NOT EXISTS ({entry})", (kind,))
        for start in range(0, len(missing), _BATCH):
            described = [
                (row, shorten(shareable(self.settings, f"{kind} {row['ref']}: {text}"), _ENTRY_CHARS))
                for row in missing[start : start + _BATCH]
                if (text := SOURCES[kind].describe(self._db, row["ref"]))
            ]
            with self._db.transaction(synced=False):
                if self._kv.get("redaction") != self.redaction:
                    return  # the settings have changed meanwhile, and these texts may hold a new secret
                for row, text in described:
                    sql = "INSERT OR IGNORE INTO memory_entries (kind, ref, state, at) VALUES (?, ?, ?, ?) RETURNING id"
                    if number := self._db.value(sql, (kind, *row)):  # unless another writer got there first
                        self._db.execute("INSERT INTO memory (rowid, text) VALUES (?, ?)", (number, text))


class Memory:
    """The index. Building this object brings it up to date."""

    def __init__(self, context: AppContext) -> None:
        self._db = context.db
        writer = IndexWriter(context)
        forget_expired(context.db)
        for kind, source in SOURCES.items():
            writer.add_missing(kind, source.listing)

    def find(self, search: Search, limit: int) -> list[MemoryEntry]:
        where, values = _conditions(search)
        order = "rank, at DESC" if search.phrases else "at DESC, id DESC"
        return self._select(f"{where} ORDER BY {order} LIMIT ?", *values, limit)

    def count(self, search: Search) -> int:
        where, values = _conditions(search)
        return int(self._db.value(f"SELECT count(*) FROM ({_ENTRIES} WHERE {where})", values))

    def jobs_named(self, job_ids: Sequence[str]) -> list[MemoryEntry]:
        return self._select("kind = 'job' AND ref IN (SELECT value FROM json_each(?))", json.dumps(job_ids))

    def recall(self, names: Sequence[str]) -> list[MemoryEntry]:
        return self._select(
            "kind || ' ' || ref IN (SELECT value FROM json_each(?)) ORDER BY at DESC", json.dumps(names)
        )

    def _select(self, clause: str, *values: object) -> list[MemoryEntry]:
        return [MemoryEntry(*row) for row in self._db.rows(f"{_ENTRIES} WHERE {clause}", values)]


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
