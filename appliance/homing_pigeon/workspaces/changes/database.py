"""The database of one tracked workspace.

It is apart from the box's own, because it holds copies of files and goes when its workspace goes.
"""

import json
import logging
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

log = logging.getLogger(__name__)

FILE_NAME = "changes.db"
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA cache_size = -1024;
PRAGMA journal_size_limit = 4194304;
PRAGMA foreign_keys = ON;
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS entries (
    tree TEXT, folder BLOB, name BLOB, stamp TEXT, inode INTEGER, bytes INTEGER, version TEXT, recheck INTEGER,
    PRIMARY KEY (tree, folder, name)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS entries_by_inode ON entries (inode);
CREATE INDEX IF NOT EXISTS entries_to_recheck ON entries (tree, recheck) WHERE recheck > 0;
CREATE TABLE IF NOT EXISTS copies (digest TEXT PRIMARY KEY, content BLOB);
CREATE TABLE IF NOT EXISTS jobs (
    number INTEGER PRIMARY KEY, job_id TEXT UNIQUE, key TEXT, began REAL, bytes INTEGER DEFAULT 0, note TEXT,
    irreversible TEXT);
CREATE TABLE IF NOT EXISTS changes (
    job INTEGER REFERENCES jobs ON DELETE CASCADE, path BLOB, before TEXT, after TEXT,
    PRIMARY KEY (job, path)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS untracked (
    job INTEGER REFERENCES jobs ON DELETE CASCADE, path BLOB, why TEXT, PRIMARY KEY (job, path)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS vanished (size INTEGER, mtime_ns TEXT, PRIMARY KEY (size, mtime_ns)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS pending (path BLOB PRIMARY KEY, base TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS incoming (path BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS touched (path BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS journal (purpose TEXT, path BLOB, before TEXT, after TEXT);
"""


class TrackingDatabase:
    """One connection, which its tracker's lock guards. A damaged file is replaced by an empty one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._connect()
        self._synced = False  # as the connection is set now

    def execute(self, sql: str, *values: object) -> sqlite3.Cursor:
        return self._connection.execute(sql, values)

    def value(self, sql: str, *values: object) -> Any:
        row = self.execute(sql, *values).fetchone()
        return row[0] if row else None

    def fact(self, name: str, default: Any = None) -> Any:
        stored = self.value("SELECT value FROM facts WHERE name = ?", name)
        return default if stored is None else json.loads(stored)

    def set_fact(self, name: str, value: object) -> None:
        self.execute("REPLACE INTO facts VALUES (?, ?)", name, json.dumps(value))

    @contextmanager
    def transaction(self, *, synced: bool = False) -> Iterator[None]:
        if synced != self._synced:
            self.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
            self._synced = synced
        self.execute("BEGIN IMMEDIATE")
        with self._connection:
            yield

    def is_in_place(self) -> bool:
        """Tell whether the open file still has its name. It loses that when its workspace is deleted."""
        try:
            return self.path.stat().st_ino == self._inode
        except OSError:
            return False

    def close(self) -> None:
        self._connection.close()

    def drop_if_damaged(self, error: Exception) -> bool:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return False
        log.error("%s is damaged, so earlier jobs there can no longer be shown or undone", self.path)
        for ending in ("", "-wal", "-shm"):
            Path(f"{self.path}{ending}").unlink(missing_ok=True)
        return True

    def _connect(self, *, again: bool = True) -> None:
        self._connection = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
        try:
            self._connection.executescript(_SCHEMA)
        except sqlite3.Error as error:
            self.close()
            if not (again and self.drop_if_damaged(error)):
                raise
            self._connect(again=False)
        self._inode = self.path.stat().st_ino
