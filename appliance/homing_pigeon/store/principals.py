"""Give each key holder a stable id, which outlasts a new secret or a new name.

Jobs, workspaces, budgets and lessons belong to the id. A key with a known secret keeps that secret's id. A known name
with a new secret keeps the name's id, unless the name was revoked or had left the config. Any other key is new.
"""

import secrets
import sqlite3
from collections.abc import Callable
from dataclasses import dataclass

from homing_pigeon.protocol.keys import Key, Keyring
from homing_pigeon.store.database import Database
from homing_pigeon.store.revocations import is_revoked, revoked_keys


@dataclass(frozen=True)
class Principal:
    id: str
    key: Key  # the one that it holds now


class Principals:
    def __init__(self, db: Database, current_keyring: Callable[[], Keyring]) -> None:
        self._db, self._current_keyring = db, current_keyring
        self._cached: tuple[Keyring | None, list[Principal]] = (None, [])

    def all(self) -> list[Principal]:
        """A principal for each key in the config, revoked or not."""
        keyring, (cached_for, principals) = self._current_keyring(), self._cached
        if cached_for is not keyring:
            with self._db.transaction():
                principals = self._assign_ids(keyring)
                self._db.after_commit(lambda: setattr(self, "_cached", (keyring, principals)))
        return principals

    def find(self, principal_id: str) -> Principal | None:
        """The principal with this id, or None if its key has been removed or revoked."""
        return self._active(lambda principal: principal.id == principal_id)

    def holding(self, key: Key) -> Principal | None:
        """The principal that holds this key, or None if the key has been removed or revoked."""
        return self._active(lambda principal: principal.key == key)

    def _active(self, matches: Callable[[Principal], bool]) -> Principal | None:
        found = next(filter(matches, self.all()), None)
        return None if found is None or is_revoked(self._db, found.key) else found

    def _assign_ids(self, keyring: Keyring) -> list[Principal]:
        rows, revoked = self._db.rows("SELECT * FROM principals"), revoked_keys(self._db)
        ids = {key: row["id"] for key in keyring for row in rows if _has_secret(row, key)}
        unclaimed = [row for row in rows if row["id"] not in ids.values() and row["fingerprint"] not in revoked]
        # A row with no digest is from 1.0.0, where a name with a new secret was somebody else.
        by_name = {row["name"]: row["id"] for row in unclaimed if row["secret_digest"]}
        used = {row["id"] for row in rows}
        self._db.execute("UPDATE principals SET name = NULL")
        for key in keyring:
            unused = f"k-{secrets.token_hex(8)}" if key.fingerprint in used else key.fingerprint
            used.add(ids.setdefault(key, by_name.get(key.name, unused)))
            values = (ids[key], key.name, key.fingerprint, key.digest)
            self._db.execute("REPLACE INTO principals VALUES (?, ?, ?, ?)", values)
        return [Principal(ids[key], key) for key in keyring]


def active_names(db: Database) -> dict[str, str]:
    """The names of the holders whose key is not revoked, by id, as of when the config was last read."""
    sql = "SELECT id, name FROM principals WHERE name IS NOT NULL AND fingerprint NOT IN (SELECT key FROM revoked_keys)"
    return {row["id"]: row["name"] for row in db.rows(sql)}


def _has_secret(row: sqlite3.Row, key: Key) -> bool:
    return bool(row["fingerprint"] == key.fingerprint and row["secret_digest"] in (None, key.digest))
