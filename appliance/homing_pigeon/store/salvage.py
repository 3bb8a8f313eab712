"""Rebuilding a damaged database from whatever can still be read of it."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from homing_pigeon.atomic import write_atomically
from homing_pigeon.protocol.admission import MAX_CLOCK_LEAD_SEC
from homing_pigeon.store import rollback
from homing_pigeon.store.database import FILE_NAME, Database, StoreError
from homing_pigeon.store.kv import KeyValueStore

_TABLES = "SELECT name FROM pragma_table_list WHERE schema = 'main' AND type = 'table' AND name NOT LIKE 'sqlite%'"
_JSON_COLUMNS = {
    "jobs": "origin",
    "requests": "text",
    "results": "text",
    "outbox": "origin",
    "marks": "value",
    "pending_queries": "origin",
}


class Salvage(NamedTuple):
    kept_at: Path  # the damaged files, which are never deleted
    jobs: int
    refused_until: float  # jobs issued up to then will not run


def check_readable(db: Database) -> None:
    """Raise StoreError if a row that the runner needs at its start is garbled.

    SQLite keeps no checksums, so it would not notice.
    """
    needed = {"jobs": "state != 'finished'", "outbox": "TRUE", "marks": "TRUE", "pending_queries": "TRUE"}
    needed["requests"] = "seq IN (SELECT seq FROM jobs WHERE state != 'finished')"
    if any(db.row(f"SELECT 1 FROM {table} WHERE {rows} AND {_garbled(table)}") for table, rows in needed.items()):
        raise StoreError(f"{db.path} is damaged. Run `pigeon recover`.")


def salvage(base_dir: Path) -> Salvage:
    """Move the damaged database aside, and copy what can be read into a new one. Hold the runner's lock."""
    tally = _tally_or_worst_case(base_dir)
    aside = base_dir / f"damaged-{time.time_ns()}"
    aside.mkdir(mode=0o700)
    for path in base_dir.glob(f"{FILE_NAME}*"):
        path.rename(aside / path.name)
    with closing(Database(base_dir)) as db, closing(sqlite3.connect(aside / FILE_NAME)) as damaged, db.transaction():
        damaged.text_factory = lambda raw: raw.decode(errors="replace")
        for table in sorted((row["name"] for row in db.rows(_TABLES)), key=lambda name: name != "jobs"):
            _copy_table(table, damaged, db)
        for table in _JSON_COLUMNS:
            db.execute(f"DELETE FROM {table} WHERE {_garbled(table)}")
        db.execute("DELETE FROM jobs WHERE state != 'finished' AND seq NOT IN (SELECT seq FROM requests)")
        KeyValueStore(db, "memory.").clear("redaction")  # the index's texts are not copied, so have it built again
        rollback.RollbackGuard(db).distrust_ledger(tally)
        return Salvage(aside, db.value("SELECT count(*) FROM jobs"), tally.newest)


def _garbled(table: str) -> str:
    return f"NOT is_json(CAST({_JSON_COLUMNS[table]} AS BLOB))"


def _tally_or_worst_case(base_dir: Path) -> rollback.Tally:
    with suppress(StoreError):
        if tally := rollback.read_tally(base_dir):
            return tally
    # Counted from the clock, to be ahead of any ledger that may yet be restored.
    tally = rollback.Tally(time.time_ns() // 1000, time.time() + MAX_CLOCK_LEAD_SEC)
    write_atomically(base_dir / rollback.FILE_NAME, tally.pack())
    return tally


def _copy_table(table: str, damaged: sqlite3.Connection, db: Database) -> None:
    columns = ", ".join(f'"{row["name"]}"' for row in db.rows("SELECT name FROM pragma_table_info(?)", (table,)))
    for row in _readable_rows(damaged, f'SELECT {columns} FROM "{table}"'):
        with suppress(sqlite3.IntegrityError):  # its job is lost, or it is itself damaged
            db.execute(f'INSERT OR IGNORE INTO "{table}" ({columns}) VALUES ({", ".join("?" * len(row))})', row)


def _readable_rows(damaged: sqlite3.Connection, select: str) -> Iterator[tuple[Any, ...]]:
    """Yield rows from the front up to the damage, then from the back. The caller ignores those that come twice."""
    for order in (" NOT INDEXED", " NOT INDEXED ORDER BY rowid DESC"):
        with suppress(sqlite3.DatabaseError):
            yield from damaged.execute(select + order)
            return
