"""The stored approvals of held jobs, and their cards."""

import secrets
import time
from dataclasses import dataclass
from typing import Literal, NamedTuple

from homing_pigeon.store.database import Database

Decision = Literal["approved", "denied"]

_HELD = "FROM jobs LEFT JOIN approvals USING (seq) WHERE state != 'finished' AND state = 'held'"


@dataclass(frozen=True)
class PendingApproval:
    """A question to the owner that is still open."""

    job_id: str
    key_name: str
    title: str
    digest: str
    token: str
    expires_at: float
    kind: str

    @property
    def asks_for_hosts(self) -> bool:
        """Whether approving it grants hosts, for an hour or for good, and runs nothing."""
        return self.kind == "request_access"


class Digests(NamedTuple):
    whole: str
    before_download: str | None  # of the same job without its downloaded script


class ApprovalRecords:
    def __init__(self, db: Database) -> None:
        self._db = db

    def ask(self, seq: int, digests: Digests, expires_at: float, card: tuple[str, str]) -> None:
        """Replace any earlier question about this job. `card` is the whole text and the redacted one."""
        self._db.execute(
            "REPLACE INTO approvals (seq, digest, download_digest, token, expires_at) VALUES (?, ?, ?, ?, ?)",
            (seq, *digests, secrets.token_hex(16), expires_at),
        )
        self._db.execute("REPLACE INTO cards VALUES (?, ?, ?)", (seq, *card))

    def approved(self, seq: int) -> Digests | None:
        row = self._db.row(
            "SELECT digest, download_digest FROM approvals WHERE seq = ? AND decision = 'approved'", [seq]
        )
        return Digests(*row) if row else None

    def decision(self, seq: int) -> Decision | None:
        decision: Decision | None = self._db.value("SELECT decision FROM approvals WHERE seq = ?", (seq,))
        return decision

    def decide(self, token: str, decision: Decision) -> None:
        self._db.execute("UPDATE approvals SET decision = ? WHERE token = ?", (decision, token))

    def settled(self, now: float) -> list[tuple[str, Decision | None]]:
        """The ids of held jobs that are decided or have expired."""
        sql = f"SELECT job_id, decision {_HELD} AND (decision IS NOT NULL OR coalesce(expires_at, 0) <= ?) ORDER BY seq"
        return [(job_id, decision) for job_id, decision in self._db.rows(sql, (now,))]

    def next_expiry(self) -> float | None:
        expires_at: float | None = self._db.value(f"SELECT min(expires_at) {_HELD} AND decision IS NULL")
        return expires_at

    def pending(self, *, token: str | None = None, job_id: str | None = None) -> list[PendingApproval]:
        sql = (
            f"SELECT job_id, key_name, title, approvals.digest, token, expires_at, kind {_HELD} AND decision IS NULL"
            " AND expires_at > ? AND token = coalesce(?, token) AND job_id = coalesce(?, job_id) ORDER BY seq"
        )
        return [PendingApproval(*row) for row in self._db.rows(sql, (time.time(), token, job_id))]

    def card(self, token: str) -> tuple[str, str]:
        sql = "SELECT whole, redacted FROM cards JOIN approvals USING (seq) WHERE token = ?"
        whole, redacted = self._db.row(sql, (token,)) or ("", "")
        return whole, redacted

    def take_unasked(self) -> list[str]:
        return [row[0] for row in self._db.rows("UPDATE approvals SET asked = 1 WHERE NOT asked RETURNING token")]

    def forget_finished(self) -> None:
        self._db.execute("DELETE FROM approvals WHERE (SELECT state FROM jobs WHERE seq = approvals.seq) = 'finished'")
