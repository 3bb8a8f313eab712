"""The hosts that the owner has granted to each principal, and the count of its requests for them."""

import secrets
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from homing_pigeon.store.database import Database

HOUR_SEC = 3600


@dataclass(frozen=True)
class HostGrant:
    id: str
    principal: str
    host: str
    job_id: str
    reason: str
    granted_at: float
    expires_at: float | None  # None: for good


class HostGrants:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, principal: str, hosts: Sequence[str], job_id: str, reason: str, *, for_good: bool) -> None:
        """Grant each host for an hour or for good. A grant for good is never shortened."""
        now = time.time()
        for host in hosts:
            self._db.execute(
                "INSERT INTO host_grants VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (principal, host) DO UPDATE SET"
                " job_id = excluded.job_id, reason = excluded.reason, granted_at = excluded.granted_at,"
                " expires_at = excluded.expires_at WHERE expires_at IS NOT NULL",
                (secrets.token_hex(6), principal, host, job_id, reason, now, None if for_good else now + HOUR_SEC),
            )

    def in_force(self, principal: str | None = None) -> list[HostGrant]:
        """The grants that have not expired, oldest first: one principal's, or everybody's."""
        sql = (
            "SELECT * FROM host_grants WHERE principal = coalesce(?, principal)"
            " AND (expires_at IS NULL OR expires_at > ?) ORDER BY rowid"
        )
        return [HostGrant(*row) for row in self._db.rows(sql, (principal, time.time()))]

    def hosts_of(self, principal: str) -> list[str]:
        return [grant.host for grant in self.in_force(principal)]

    def remove(self, grant_id: str) -> None:
        self._db.execute("DELETE FROM host_grants WHERE id = ?", (grant_id,))

    def keep_only(self, grant_ids: Collection[object]) -> None:
        for row in self._db.rows("SELECT id FROM host_grants"):
            if row["id"] not in grant_ids:
                self.remove(row["id"])

    def count_request(self, principal: str, most_per_hour: int) -> bool:
        """Count one more request to the owner, unless the principal has made that many in the last hour."""
        now = time.time()
        self._db.execute("DELETE FROM access_requests WHERE abs(? - asked_at) >= ?", (now, HOUR_SEC))
        if self._db.value("SELECT count(*) FROM access_requests WHERE principal = ?", (principal,)) >= most_per_hour:
            return False
        self._db.execute("INSERT INTO access_requests VALUES (?, ?)", (principal, now))
        return True
