"""Rebuilding a damaged database from whatever can still be read of it."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from homing_pigeon.atomic import write_atomically
from homing_pigeon.protocol.admission import MAX_CLOCK_LEAD_SEC
from homing_pigeon.store import horizon
from homing_pigeon.store.database import FILE_NAME, Database
from homing_pigeon.store.marks import Marks


class Salvage(NamedTuple):
    kept_at: Path  # the damaged files, which are never deleted
    jobs: int
    refused_until: float  # jobs issued up to then will not run


def salvage(base_dir: Path) -> Salvage:
    """Call it while holding the runner's lock."""
    newest = _newest_started(base_dir / horizon.FILE_NAME)
    aside = base_dir / f"damaged-{time.time_ns()}"
    aside.mkdir(mode=0o700)
    for path in base_dir.glob(f"{FILE_NAME}*"):
        path.rename(aside / path.name)
    with closing(Database(base_dir)) as db, closing(sqlite3.connect(aside / FILE_NAME)) as damaged, db.transaction():
        tables = (
            "SELECT name FROM pragma_table_list WHERE schema = 'main' AND type = 'table' AND name NOT LIKE 'sqlite%'"
        )
        for table in sorted((row["name"] for row in db.rows(tables)), key=lambda name: name != "jobs"):
            columns = ", ".join(
                f'"{row["name"]}"' for row in db.rows("SELECT name FROM pragma_table_info(?)", (table,))
            )
            for row in _readable_rows(damaged, f'SELECT {columns} FROM "{table}"'):
                with suppress(sqlite3.IntegrityError):  # its job is lost, or it is itself damaged
                    db.execute(f'INSERT OR IGNORE INTO "{table}" ({columns}) VALUES ({", ".join("?" * len(row))})', row)
        # A waiting job may have started since its row was written. Calling it interrupted is safe; running it is not.
        db.execute(
            "UPDATE jobs SET state = 'started' WHERE state IN ('received', 'held') AND issued_at <= ?", (newest,)
        )
        db.execute("DELETE FROM jobs WHERE state != 'finished' AND seq NOT IN (SELECT seq FROM requests)")
        horizon.Horizon(db).forget_until(newest)
        Marks(db, "ledger.").set("newest", newest)
        return Salvage(aside, db.value("SELECT count(*) FROM jobs"), newest)


def _newest_started(file: Path) -> float:
    try:
        return float(file.read_text())
    except (OSError, ValueError):
        latest_possible = time.time() + MAX_CLOCK_LEAD_SEC
        write_atomically(file, repr(latest_possible).encode())
        return latest_possible


def _readable_rows(damaged: sqlite3.Connection, select: str) -> Iterator[tuple[Any, ...]]:
    """From the front up to the damage, then from the back. The caller ignores the rows that come twice."""
    for order in (" NOT INDEXED", " NOT INDEXED ORDER BY rowid DESC"):
        with suppress(sqlite3.DatabaseError):
            yield from damaged.execute(select + order)
            return
