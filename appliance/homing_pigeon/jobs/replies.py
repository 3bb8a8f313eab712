"""Queue replies, and render and seal each one when it is sent, so that it obeys the key and the view of that moment."""

import json
import logging
import threading
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from homing_pigeon.config.settings import Settings
from homing_pigeon.context import AppContext
from homing_pigeon.disclosure.findings import Findings
from homing_pigeon.disclosure.outcome import JobOutcome
from homing_pigeon.disclosure.rendering import JUDGE_OBJECTS
from homing_pigeon.disclosure.service import NARROWED, Disclosure
from homing_pigeon.events import JobFinished, Outcome
from homing_pigeon.execution.run import REJECTED, Ending, Halt
from homing_pigeon.protocol import readable
from homing_pigeon.protocol.fields import View
from homing_pigeon.protocol.framing import Subject
from homing_pigeon.protocol.keys import Key, Keyring
from homing_pigeon.protocol.replies import Reply
from homing_pigeon.protocol.sealing import open_message, seal
from homing_pigeon.protocol.signing import compact, sign
from homing_pigeon.store.jobs import JobRecord, Ledger, Origin
from homing_pigeon.store.kv import sync_earlier_writes
from homing_pigeon.store.outbox import Outbox, QueuedReply
from homing_pigeon.store.principals import Principal

log = logging.getLogger(__name__)

CANCELLED = "it was cancelled before it started"
_NOTHING_FOUND = Findings()
# What is left of a reply that cannot be sent whole.
_SHORT_MEMBERS = (
    *("v", "type", "job_id", "query_id", "received_digest", "rejected", "reason", "budget_remaining", "status"),
    *("state", "elapsed_sec", "kind", "completed_at", "runner", "exit_code", "timed_out", "duration_sec", "view"),
    *("cancelled", "interrupted", "signal", "result_class", "redacted_families", "stdout_bytes", "stderr_bytes"),
    *("judgment", "oracle_opinion", "remediation", "confinement_detail", "platform"),
)


class Replies:
    def __init__(self, context: AppContext, disclosure: Disclosure) -> None:
        self._context, self._disclosure = context, disclosure
        self._ledger, self._outbox = Ledger(context.db), Outbox(context.db)
        self.waiting: defaultdict[str, threading.Event] = defaultdict(threading.Event)  # by transport; set on queueing
        self._unsynced_finishes, self._synced_up_to = 1, 0  # a runner that was killed may have left one

    def finish(self, record: JobRecord, status: Outcome, outcome: JobOutcome, output_bytes: int = 0) -> bool:
        """Record a job's outcome and queue its result, in one transaction. False if the job had already finished."""
        ending, reason, text = outcome.ending, outcome.ending.detail, compact(outcome.dump())
        if reason == JUDGE_OBJECTS:
            reason += ": " + "; ".join(objection.text for objection in outcome.findings.objections or ())

        def announce() -> None:
            summary = reason or f"exit code {ending.exit_code} after {ending.duration_sec:.3f} s"
            log.info("job %s %s: %s", record.job_id, status.replace("_", " "), summary)
            size = record.stored_bytes + len(text) + output_bytes
            self._context.events.publish(JobFinished(record.job_id, record.kind, status, ending.duration_sec, size))

        synced = not self._context.in_burst.is_set()  # otherwise `sync` does it for several at once
        with self._context.db.transaction(synced=synced):
            if not self._ledger.finish(record, status, reason, ending.exit_code, text, output_bytes):
                return False
            self._unsynced_finishes += not self._context.db.is_synced
            self._context.db.after_commit(announce)
            self._queue(Subject("result", record.job_id), text, record.origin, "", record.received_at)
        return True

    def sync(self) -> None:
        """Make every outcome so far outlast a power cut. Call it between reading the outbox and sending from it."""
        if (unsynced := self._unsynced_finishes) != self._synced_up_to:
            sync_earlier_writes(self._context.db)
            self._synced_up_to = unsynced

    def reject(
        self,
        record: JobRecord,
        reason: str,
        findings: Findings = _NOTHING_FOUND,
        view: View = "full",
        halt: Halt | None = None,
    ) -> bool:
        """Finish a job that never started."""
        view = self._disclosure.filter_for(record.key, view).view
        ending = Ending(REJECTED, 0, halt=halt, detail=reason)
        outcome = JobOutcome(record.job_id, record.kind, record.digest, ending, view, findings)
        return self.finish(record, "cancelled" if halt == "cancelled" else "rejected", outcome)

    def queue_result(self, job_id: str, stored: Mapping[str, Any], origin: Origin) -> None:
        """`stored` is a `JobOutcome` as the ledger keeps it."""
        self._queue(Subject("result", job_id), compact(stored), origin, "", None)

    def queue_answer(self, subject: Subject, reply: Reply, origin: Origin, view_stamp: str) -> None:
        """`view_stamp` is that of the key's filter, from before the reply was made."""
        self._queue(subject, compact(reply), origin, view_stamp, None)

    def body(self, queued: QueuedReply) -> str | None:
        """The text to send now. None if the reply's key has been removed or revoked."""
        if (principal := self._context.principals.find(queued.origin.key)) is None:
            return None
        key, settings = principal.key, self._context.config.last_read
        payload, most = self._payload(queued, principal), settings.max_result_bytes
        if queued.shortened and "undeliverable" not in payload:
            payload = _shortened(payload, f"its transport refused it ({queued.last_error})")
        body = _signed(payload, queued, key, settings)
        if len(body) > most:
            return _signed(_shortened(payload, f"it is over max_result_bytes ({most})"), queued, key, settings)
        return body

    def _queue(self, subject: Subject, text: str, origin: Origin, view_stamp: str, arrived_at: float | None) -> None:
        with self._context.db.transaction():
            self._outbox.add(subject, text, origin, arrived_at, view_stamp)
            self._context.db.after_commit(self.waiting[origin.transport].set)

    def _payload(self, queued: QueuedReply, principal: Principal) -> Mapping[str, Any]:
        if queued.view_stamp is None:  # sealed by 1.0.0
            content = open_message(queued.body, queued.subject.ident, Keyring([principal.key])).payload
        else:
            content = json.loads(queued.body)
        if queued.subject.verb == "result":
            return self._disclosure.result(principal, JobOutcome.load(content))
        if queued.view_stamp and not self._disclosure.filter_of(principal).still_allows(queued.view_stamp):
            return _shortened(content, NARROWED)
        return content


def _signed(payload: Mapping[str, Any], queued: QueuedReply, key: Key, settings: Settings) -> str:
    origin, always = queued.origin, settings.job_encryption
    if origin.proposed or (not origin.sealed and settings.is_readable(key)):
        return readable.render(payload, key.secret)
    key_id = origin.key_id if key.answers_to(origin.key_id) else key.name  # its secret or its name is new
    if origin.sealed if always is None else always:
        return seal(payload, key.secret, queued.subject.ident, key_id)
    return sign({**payload, "key_id": key_id} if key_id else payload, key.secret)


def _shortened(payload: Mapping[str, Any], why: str) -> dict[str, Any]:
    short = {name: value for name, value in payload.items() if name in _SHORT_MEMBERS}
    note = f"the full reply could not be delivered: {why[:300]}. Ask for less, as with a tail query."
    if payload["type"] == "result":
        short |= {"stdout": "", "stderr": note, "stdout_truncated": True, "stderr_truncated": True}
    elif payload["type"] == "qresult":
        short["answers"] = []
    return short | {"undeliverable": note}
