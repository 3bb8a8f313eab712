"""Jobs held for the owner's word. An approval names one job and one digest, and a job starts only once."""

import re
import secrets
import time
from dataclasses import dataclass
from typing import Literal, NamedTuple

from homing_pigeon.context import AppContext
from homing_pigeon.disclosure.redaction import redactor_for
from homing_pigeon.errors import PigeonError
from homing_pigeon.events import JobHeld
from homing_pigeon.jobs.card import Case as Case
from homing_pigeon.store import audit, wakeup
from homing_pigeon.store.jobs import JobRecord, Ledger

Decision = Literal["approved", "denied"]

_MARK_OR_WORD = re.compile(r"\[REDACTED:[\w.-]+\]|[A-Za-z0-9_+/=.:-]+")
_HELD = "FROM jobs LEFT JOIN approvals USING (seq) WHERE state != 'finished' AND state = 'held'"


class NotWaiting(PigeonError):
    """There is nothing to decide."""


@dataclass(frozen=True)
class PendingApproval:
    """A question to the owner that is still open."""

    job_id: str
    key_name: str
    title: str
    digest: str
    token: str
    expires_at: float


class Card(NamedTuple):
    whole: str
    redacted: str

    @property
    def hides_code(self) -> bool:
        """Whether redaction took more than plain words. A sender could dress a command up as a secret."""
        return _MARK_OR_WORD.sub("", self.whole) != _MARK_OR_WORD.sub("", self.redacted)


class Approvals:
    def __init__(self, context: AppContext) -> None:
        self._context = context
        self._db = context.db
        self._ledger = Ledger(context.db)

    def gate(self, record: JobRecord, case: Case) -> bool:
        """True if the owner approved exactly this. Otherwise the job is put on hold, and the owner is asked."""
        digest = case.digest(record)
        approved = self._db.value("SELECT digest FROM approvals WHERE seq = ? AND decision = 'approved'", (record.seq,))
        if approved == digest:
            return True
        settings, changed = self._context.settings, approved is not None
        whole = case.card(record, changed=changed)
        redacted = case.card(record, changed=changed, conceal=redactor_for(settings).text)
        expires_at = time.time() + settings.approval_timeout_sec
        with self._db.transaction():
            if not self._ledger.hold(record):  # it was cancelled meanwhile
                return False
            self._db.execute(
                "REPLACE INTO approvals (seq, digest, token, expires_at) VALUES (?, ?, ?, ?)",
                (record.seq, digest, secrets.token_hex(16), expires_at),
            )
            self._db.execute("REPLACE INTO cards VALUES (?, ?, ?)", (record.seq, whole, redacted))
        self._context.events.publish(JobHeld(record.job_id))
        return False

    def due(self, now: float) -> list[tuple[JobRecord, str | None]]:
        """Held jobs whose wait is over, each with the reason to reject it, or None if it may run."""
        reasons = {"approved": None, "denied": "the owner denied it", None: "the owner did not approve it in time"}
        sql = f"SELECT job_id, decision {_HELD} AND (decision IS NOT NULL OR coalesce(expires_at, 0) <= ?) ORDER BY seq"
        found = [(self._ledger.find(job_id), reasons[decision]) for job_id, decision in self._db.rows(sql, (now,))]
        return [(record, reason) for record, reason in found if record]

    def next_expiry(self) -> float | None:
        expires_at: float | None = self._db.value(f"SELECT min(expires_at) {_HELD} AND decision IS NULL")
        return expires_at

    def sweep(self, now: float) -> None:
        """A finished job can never start, so its approval means nothing at any age. The audit list keeps the story."""
        self._db.execute("DELETE FROM approvals WHERE (SELECT state FROM jobs WHERE seq = approvals.seq) = 'finished'")

    def waiting(self) -> list[PendingApproval]:
        return self._open("1")

    def for_token(self, token: str) -> PendingApproval | None:
        return next(iter(self._open("token = ?", token)), None)

    def for_job(self, job_id: str) -> PendingApproval:
        """Raises NotWaiting, with the reason."""
        if found := self._open("job_id = ?", job_id):
            return found[0]
        if (record := self._ledger.find(job_id)) is None:
            raise NotWaiting(f"There is no job {job_id}. `pigeon approve` lists the jobs that wait.")
        decision = self._db.value("SELECT decision FROM approvals WHERE seq = ?", (record.seq,))
        states = {"held": "has waited too long", "received": "is still queued", "started": "is running"}
        why = f"was already {decision}" if decision else states.get(record.state, "has finished")
        raise NotWaiting(f"Job {job_id} is not waiting for approval: it {why}.")

    def card(self, request: PendingApproval) -> Card:
        sql = "SELECT whole, redacted FROM cards JOIN approvals USING (seq) WHERE token = ?"
        return Card(*self._db.row(sql, (request.token,)) or ("", ""))

    def decide(self, token: str, decision: Decision, by: str) -> PendingApproval:
        """Raises NotWaiting for a token that is unknown, used, replaced or expired."""
        settings = self._context.settings
        with self._db.transaction():
            if (request := self.for_token(token)) is None:
                raise NotWaiting("That request was already decided, or has expired. Nothing was changed.")
            self._db.execute("UPDATE approvals SET decision = ? WHERE token = ?", (decision, token))
            detail = f"from {by}, digest {request.digest}"
            audit.record(self._db, decision, request.job_id, detail, keep=settings.security.audit_max_lines)
        wakeup.wake_runner(settings.base_dir)
        return request

    def take_unasked(self) -> list[str]:
        """Tokens of the requests that have no card yet. Call it in the transaction that queues the cards."""
        return [row[0] for row in self._db.rows("UPDATE approvals SET asked = 1 WHERE NOT asked RETURNING token")]

    def _open(self, clause: str, *parameters: object) -> list[PendingApproval]:
        sql = (
            f"SELECT job_id, key_name, title, approvals.digest, token, expires_at {_HELD}"
            f" AND decision IS NULL AND expires_at > ? AND {clause} ORDER BY seq"
        )
        return [PendingApproval(*row) for row in self._db.rows(sql, (time.time(), *parameters))]
