"""Hold jobs until the owner approves them. An approval is for one job, exactly as its card showed it."""

import re
import time
from typing import NamedTuple

from homing_pigeon.context import AppContext
from homing_pigeon.disclosure.findings import Findings
from homing_pigeon.disclosure.redaction import redactor_for
from homing_pigeon.errors import PigeonError, UsageError
from homing_pigeon.events import JobHeld
from homing_pigeon.jobs.access import grant_requested_hosts
from homing_pigeon.jobs.card import approval_digest, card_text, released_digest
from homing_pigeon.jobs.spec import JobSpec
from homing_pigeon.store import audit
from homing_pigeon.store.approvals import ApprovalRecords, Digests
from homing_pigeon.store.approvals import Decision as Decision
from homing_pigeon.store.approvals import PendingApproval as PendingApproval
from homing_pigeon.store.jobs import JobRecord, Ledger

_MARK_OR_WORD = re.compile(r"\[REDACTED:[\w.-]+\]|[A-Za-z0-9_+/=.:-]+")


class NotWaiting(PigeonError):
    """There is nothing to decide."""


class Card(NamedTuple):
    whole: str
    redacted: str

    @property
    def hides_code(self) -> bool:
        """Whether redaction took more than plain words. A sender could make a command look like a secret."""
        return _MARK_OR_WORD.sub("", self.whole) != _MARK_OR_WORD.sub("", self.redacted)


class Approvals:
    def __init__(self, context: AppContext) -> None:
        self._context, self._db = context, context.db
        self._ledger, self._records = Ledger(context.db), ApprovalRecords(context.db)

    def allows_download(self, record: JobRecord, spec: JobSpec) -> bool:
        """Whether the owner has approved this job as it stands before its script is downloaded."""
        approved = self._records.approved(record.seq)
        return approved is not None and approved.before_download == _digests(record, spec).before_download

    def allows_run(self, record: JobRecord, spec: JobSpec, findings: Findings) -> bool:
        """Whether the owner has approved exactly this. A pinned script needs a second card only if it holds news."""
        if (approved := self._records.approved(record.seq)) is None:
            return False
        digests, repaired = _digests(record, spec), findings.prediction and findings.prediction.repaired
        news = findings.objections or repaired or spec.interpreter != spec.before_download().interpreter
        if spec.script_sha384 and not news and approved.whole == digests.before_download:
            return True
        return approved.whole in (digests.whole, released_digest(record, spec))

    def hold(self, record: JobRecord, spec: JobSpec, findings: Findings) -> None:
        """Put the job on hold and ask the owner, unless it has been cancelled meanwhile."""
        digests, settings = _digests(record, spec), spec.settings
        notice = _notice(spec, digests, self._records.approved(record.seq))
        card = Card(
            card_text(record, spec, findings, notice),
            card_text(record, spec, findings, notice, redactor_for(settings).text),
        )
        with self._db.transaction():
            if self._ledger.hold(record):
                self._records.ask(record.seq, digests, time.time() + settings.approval_timeout_sec, card)
                self._db.after_commit(lambda: self._context.events.publish(JobHeld(record.job_id)))

    def due(self, now: float) -> list[tuple[JobRecord, str | None]]:
        """Held jobs whose wait is over, each with the reason to reject it, or None if it may run."""
        reasons = {"approved": None, "denied": "the owner denied it", None: "the owner did not approve it in time"}
        found = [(self._ledger.find(job_id), reasons[decision]) for job_id, decision in self._records.settled(now)]
        return [(record, reason) for record, reason in found if record]

    def next_expiry(self) -> float | None:
        return self._records.next_expiry()

    def sweep(self, now: float) -> None:
        """A finished job can never start, so its approval is dropped at any age. The audit list keeps the decision."""
        self._records.forget_finished()

    def waiting(self) -> list[PendingApproval]:
        return self._records.pending()

    def for_token(self, token: str) -> PendingApproval | None:
        return next(iter(self._records.pending(token=token)), None)

    def for_job(self, job_id: str) -> PendingApproval:
        """Raises NotWaiting, with the reason."""
        if found := self._records.pending(job_id=job_id):
            return found[0]
        if (record := self._ledger.find(job_id)) is None:
            raise NotWaiting(f"There is no job {job_id}. `pigeon approve` lists the jobs that wait.")
        decision = self._records.decision(record.seq)
        states = {"held": "has waited too long", "received": "is still queued", "started": "is running"}
        why = f"was already {decision}" if decision else states.get(record.state, "has finished")
        raise NotWaiting(f"Job {job_id} is not waiting for approval: it {why}.")

    def card(self, request: PendingApproval) -> Card:
        return Card(*self._records.card(request.token))

    def decide(self, token: str, decision: Decision, by: str, *, for_good: bool = False) -> PendingApproval:
        """Raises NotWaiting for a token that is unknown, used, replaced or expired.

        Approving a request for hosts grants them for an hour, or `for_good`.
        """
        settings = self._context.settings
        with self._db.transaction():
            if (request := self.for_token(token)) is None:
                raise NotWaiting("That request was already decided, or has expired. Nothing was changed.")
            if for_good and not request.asks_for_hosts:
                raise UsageError(f"Only hosts are granted for good. Job {request.job_id} can be approved to run once.")
            self._records.decide(token, decision)
            detail = f"from {by}, digest {request.digest}"
            if decision == "approved" and request.asks_for_hosts and (record := self._ledger.find(request.job_id)):
                grant_requested_hosts(self._db, record, settings, for_good=for_good)
                detail += f", {'for good' if for_good else 'for an hour'}: {record.title}"
            audit.record(self._db, decision, request.job_id, detail, keep=settings.security.audit_max_lines)
        return request

    def take_unasked(self) -> list[str]:
        """Tokens of the requests whose cards are not yet sent. Call it in the transaction that queues the cards."""
        return self._records.take_unasked()


def _digests(record: JobRecord, spec: JobSpec) -> Digests:
    before_download = approval_digest(record, spec.before_download()) if spec.script_url else None
    return Digests(approval_digest(record, spec), before_download)


def _notice(spec: JobSpec, digests: Digests, approved: Digests | None) -> str:
    if spec.wanted_hosts:
        return (
            "It runs nothing. Approving lets this key's jobs reach these hosts, and send them whatever they can read."
        )
    if spec.script_url and not spec.programs:
        then = "runs it if it matches its SHA-384" if spec.script_sha384 else "shows it to you on a second card"
        return f"Nothing has been downloaded yet. Approving downloads the script, and {then}."
    if approved is None:
        return ""
    if approved.whole == digests.before_download:
        return "Its script has now been downloaded, and is shown below."
    return "It has CHANGED since you approved it."
