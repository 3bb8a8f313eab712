"""Who the owner has let in, and the codes and tokens of each. Only hashes of them are stored."""

import itertools
import json
import logging
import re
import secrets
import sqlite3
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from homing_pigeon.errors import UsageError
from homing_pigeon.gateway.state import hash_secret
from homing_pigeon.protocol.framing import is_id

log = logging.getLogger(__name__)

CODE_LIFETIME_SEC = 300
ACCESS_LIFETIME_SEC = 3600
REFRESH_LIFETIME_SEC = 90 * 86_400
_ACCESS_TOKENS_KEPT = 8
_NOTE_USE_EVERY_SEC = 60
_LIVE = "(grants.expires_at IS NULL OR grants.expires_at > :now)"


@dataclass(frozen=True)
class ClientGrant:
    """One sign-in, or one bearer token that the owner made. The latter has no client and no request."""

    id: int
    name: str
    client_id: str | None
    request: dict[str, Any]
    created_at: float
    used_at: float | None
    expires_at: float | None


class TokenPair(NamedTuple):
    access: str
    refresh: str


class GrantStore:
    """The grants in the gateway's database. One that has expired is never found."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def all(self) -> list[ClientGrant]:
        return self._select("TRUE")

    def by_code(self, code: str) -> ClientGrant | None:
        """Also finds the grant of a code that was used."""
        return self._first("code_hash = :hash", code)

    def by_refresh_token(self, token: str) -> ClientGrant | None:
        """Also finds the grant of a token that was replaced."""
        return self._first("family_hash = :hash", _family(token))

    def by_access_token(self, token: str) -> ClientGrant | None:
        return self._first(
            "id = (SELECT grant_id FROM access_tokens WHERE hash = :hash AND coalesce(expires_at > :now, TRUE))", token
        )

    def add_bearer_token(self, name: str, lifetime_sec: float | None) -> str:
        if not is_id(name):
            raise UsageError(f"Choose another name than {name!r}: one of letters, digits, dots and dashes.")
        try:
            with self._db:
                return self._add_access_token(self._insert(name, lifetime_sec), None)
        except sqlite3.IntegrityError:
            raise UsageError(f"{name} is in use. Choose another name, or run: pigeon gateway revoke {name}") from None

    def add_sign_in(self, client_id: str, client_name: str, request: dict[str, Any]) -> str:
        """Record the owner's consent under a name made from the client's, and return the authorization code."""
        stem = re.sub(r"[^a-z0-9]+", "-", client_name.lower())[:32].strip("-") or "client"
        taken = {grant.name.lower() for grant in self.all()}
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        name, code = next(name for name in names if name not in taken), secrets.token_urlsafe(32)
        with self._db:
            self._db.execute(
                "UPDATE grants SET client_id = ?, request = ?, code_hash = ? WHERE id = ?",
                (client_id, json.dumps(request), hash_secret(code), self._insert(name, CODE_LIFETIME_SEC)),
            )
        log.info("let in %s", name)
        return code

    def exchange(self, grant: ClientGrant, refresh_token: str | None) -> TokenPair | None:
        """Trade the grant's code, or else this refresh token, for new tokens. A second use revokes the grant.

        All refresh tokens of a grant begin alike, so a replaced one is known without keeping a list of them.
        """
        family = _family(refresh_token) if refresh_token else f"hpr_{secrets.token_urlsafe(16)}"
        replacement = f"{family}.{secrets.token_urlsafe(32)}"
        with self._db:
            if self._db.execute(
                "UPDATE grants SET family_hash = ?, refresh_hash = ?, expires_at = ?"
                " WHERE id = ? AND refresh_hash IS ?",
                (
                    hash_secret(family),
                    hash_secret(replacement),
                    time.time() + REFRESH_LIFETIME_SEC,
                    grant.id,
                    hash_secret(refresh_token) if refresh_token else None,
                ),
            ).rowcount:
                return TokenPair(self._add_access_token(grant.id, time.time() + ACCESS_LIFETIME_SEC), replacement)
        log.warning("revoked %s: its %s was used twice", grant.name, "refresh token" if refresh_token else "code")
        self.revoke(grant.name)
        return None

    def note_use(self, grant: ClientGrant) -> None:
        """Keep the time of its last call, to the minute, so that most calls write nothing."""
        if time.time() - (grant.used_at or 0) > _NOTE_USE_EVERY_SEC:
            try:
                with self._db:
                    self._db.execute("UPDATE grants SET used_at = ? WHERE id = ?", (time.time(), grant.id))
            except sqlite3.OperationalError as error:  # a full disk need not stop a call
                log.warning("the time of a call was not recorded: %s", error)

    def revoke(self, name: str) -> bool:
        """Delete a grant with all its tokens. Returns whether there was one."""
        with self._db:
            return self._db.execute("DELETE FROM grants WHERE name = ?", (name,)).rowcount > 0

    def _first(self, condition: str, secret: str) -> ClientGrant | None:
        return next(iter(self._select(condition, hash=hash_secret(secret))), None)

    def _select(self, condition: str, **values: str) -> list[ClientGrant]:
        rows = self._db.execute(
            "SELECT id, name, client_id, request, created_at, used_at, expires_at FROM grants"
            f" WHERE {_LIVE} AND {condition} ORDER BY id",
            {"now": time.time(), **values},
        )
        return [ClientGrant(**dict(row) | {"request": json.loads(row["request"] or "{}")}) for row in rows]

    def _insert(self, name: str, lifetime_sec: float | None) -> int:
        now = time.time()
        self._db.execute(f"DELETE FROM grants WHERE NOT {_LIVE}", {"now": now})
        inserted = self._db.execute(
            "INSERT INTO grants (name, created_at, expires_at) VALUES (?, ?, ?) RETURNING id",
            (name, now, None if lifetime_sec is None else now + lifetime_sec),
        )
        return int(inserted.fetchone()[0])

    def _add_access_token(self, grant_id: int, expires_at: float | None) -> str:
        token = f"hpa_{secrets.token_urlsafe(32)}"
        self._db.execute("INSERT INTO access_tokens VALUES (?, ?, ?)", (hash_secret(token), grant_id, expires_at))
        self._db.execute(
            "DELETE FROM access_tokens WHERE rowid IN"
            " (SELECT rowid FROM access_tokens WHERE grant_id = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
            (grant_id, _ACCESS_TOKENS_KEPT),
        )
        return token


def _family(refresh_token: str) -> str:
    return refresh_token.partition(".")[0]
