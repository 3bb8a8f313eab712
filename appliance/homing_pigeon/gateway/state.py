"""The gateway's state folder and its databases, which the running gateway and the owner's commands share."""

import hashlib
import os
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from platformdirs import user_state_path

from homing_pigeon.errors import Unavailable
from homing_pigeon.system.home import expand_home

STATE_ENV = "HOMING_PIGEON_GATEWAY_STATE"

_SIGN_IN_SCHEMA = """
CREATE TABLE IF NOT EXISTS pairing (
    id INTEGER PRIMARY KEY CHECK (id = 1),
    code_hash TEXT NOT NULL,
    made_at REAL NOT NULL,
    tries_left INTEGER NOT NULL
);
CREATE TABLE IF NOT EXISTS clients (
    id TEXT PRIMARY KEY,
    record TEXT NOT NULL,  -- JSON, with the secret hashed
    saved_at REAL NOT NULL
);
-- One row for each time that the owner let someone in.
CREATE TABLE IF NOT EXISTS grants (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE COLLATE NOCASE,
    client_id TEXT,  -- this and the next four are NULL for a token that the owner made
    request TEXT,  -- JSON: the authorization request that the owner agreed to
    code_hash TEXT UNIQUE,
    family_hash TEXT UNIQUE,  -- of the part that all its refresh tokens share; NULL until the code is used
    refresh_hash TEXT,  -- of its one valid refresh token
    created_at REAL NOT NULL,
    used_at REAL,
    expires_at REAL
);
CREATE TABLE IF NOT EXISTS access_tokens (
    hash TEXT NOT NULL UNIQUE,
    grant_id INTEGER NOT NULL REFERENCES grants ON DELETE CASCADE,
    expires_at REAL
);
"""


def chosen_state_dir(given: Path | None) -> Path:
    """The folder that `--state-dir` names, or the default one.

    That is apart from the box's state folder, so that the gateway needs no access to the box's.
    """
    return expand_home(given or Path(os.environ.get(STATE_ENV) or user_state_path("homing-pigeon-gateway")))


def hash_secret(secret: str) -> str:
    """What is stored in place of a token. All are random, so a slow or salted hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


@contextmanager
def open_database(path: Path, schema: str) -> Iterator[sqlite3.Connection]:
    """Open a private SQLite file for one thread. Inside, `with db:` is a transaction."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():  # closing any descriptor of an open database would drop SQLite's locks
        path.touch(mode=0o600)
    try:
        with closing(sqlite3.connect(path, timeout=10, isolation_level="IMMEDIATE")) as db:
            db.row_factory = sqlite3.Row
            db.executescript(f"PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON; {schema}")
            yield db
    except sqlite3.DatabaseError as error:
        raise Unavailable(
            f"Cannot use {path}: {error}. Check the disk and the folder's owner. If the file is damaged, remove it:"
            " it holds only sign-ins or waiting messages."
        ) from None


def open_sign_ins(state_dir: Path | None) -> AbstractContextManager[sqlite3.Connection]:
    """Open the database of the pairing code, the clients and their tokens."""
    return open_database(chosen_state_dir(state_dir) / "gateway.db", _SIGN_IN_SCHEMA)
