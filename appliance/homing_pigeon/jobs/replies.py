"""Sealing replies and queueing them. A job's result is queued in the transaction that finishes it."""

import logging
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from homing_pigeon.config.settings import Settings
from homing_pigeon.context import AppContext
from homing_pigeon.disclosure import Disclosure
from homing_pigeon.disclosure.findings import Findings
from homing_pigeon.events import JobFinished, Outcome
from homing_pigeon.protocol.fields import View, format_time
from homing_pigeon.protocol.framing import Subject
from homing_pigeon.protocol.keys import Key
from homing_pigeon.protocol.sealing import open_message, seal
from homing_pigeon.protocol.signing import sign
from homing_pigeon.store.jobs import JobRecord, Ledger, Origin
from homing_pigeon.store.outbox import Outbox, QueuedReply
from homing_pigeon.store.revocations import is_revoked

log = logging.getLogger(__name__)

_NOTHING_FOUND = Findings()
_BULKY = ("stdout", "stderr", "outputs", "answers", "steps", "tail", "attestations", "refused_hosts", "output_digest")


class Replies:
    def __init__(self, context: AppContext, disclosure: Disclosure) -> None:
        self._context, self._disclosure = context, disclosure
        self._ledger, self._outbox = Ledger(context.db), Outbox(context.db)
        self.waiting: defaultdict[str, threading.Event] = defaultdict(threading.Event)  # set for a transport's courier

    def finish(
        self, record: JobRecord, outcome: Outcome, members: Mapping[str, Any], reason: str | None = None, kept: int = 0
    ) -> bool:
        """False if the job already has its result. `kept` is the size of its output on disk."""
        result = result_header(record.job_id, record.kind, record.digest) | dict(members)
        subject = Subject("result", record.job_id)
        body = self._body(subject, result, record.origin)

        def announce() -> None:
            summary = reason or f"exit code {result['exit_code']} after {result['duration_sec']} s"
            log.info("job %s %s: %s", record.job_id, outcome.replace("_", " "), summary)
            self._context.events.publish(JobFinished(record.job_id, record.kind, outcome, result["duration_sec"]))

        with self._context.db.transaction():
            if not self._ledger.finish(record, outcome, reason, result, kept):
                return False
            self._context.db.after_commit(announce)
            self._queue(subject, body, record.origin, record.received_at)
        return True

    def reject(self, record: JobRecord, reason: str, findings: Findings = _NOTHING_FOUND, view: View = "full") -> bool:
        members = self._disclosure.rejection(reason, record.digest, findings, view=view)
        return self.finish(record, "rejected", members, reason)

    def reject_cancelled(self, record: JobRecord) -> bool:
        reason = "it was cancelled before it started"
        return self.finish(record, "cancelled", self.rejection(reason, record.digest) | {"cancelled": True}, reason)

    def rejection(self, reason: str, digest: str) -> dict[str, Any]:
        return self._disclosure.rejection(reason, digest, _NOTHING_FOUND)

    def send(self, subject: Subject, payload: Mapping[str, Any], origin: Origin) -> None:
        body = self._body(subject, payload, origin)
        with self._context.db.transaction():
            self._queue(subject, body, origin, None)

    def shortened(self, reply: QueuedReply, why: str) -> str | None:
        """A small reply to send in place of one that its transport will not carry."""
        settings = self._context.settings
        if (key := self._key(reply.origin, settings)) is None:
            return None
        payload = open_message(reply.body, reply.subject.ident, settings.keyring).payload
        return _wrap(reply.subject, _without_bulk(payload, why), reply.origin, key, settings)

    def _queue(self, subject: Subject, body: str | None, origin: Origin, arrived_at: float | None) -> None:
        if body is None:
            log.warning("%s %s is not sent: its key was removed or revoked", subject.verb, subject.ident)
        else:
            self._outbox.add(subject, body, origin, arrived_at)
            self._context.db.after_commit(self.waiting[origin.transport].set)

    def _body(self, subject: Subject, payload: Mapping[str, Any], origin: Origin) -> str | None:
        settings = self._context.settings
        if (key := self._key(origin, settings)) is None:
            return None
        body = _wrap(subject, payload, origin, key, settings)
        if len(body) > settings.max_result_bytes:
            why = f"it is over max_result_bytes ({settings.max_result_bytes})"
            return _wrap(subject, _without_bulk(payload, why), origin, key, settings)
        return body

    def _key(self, origin: Origin, settings: Settings) -> Key | None:
        key = settings.keyring.find(origin.key)
        return None if key is None or is_revoked(self._context.db, key) else key


def result_header(job_id: str, kind: str, digest: str) -> dict[str, Any]:
    header = {"v": 1, "type": "result", "job_id": job_id, "kind": kind, "completed_at": format_time(time.time())}
    return header | {"runner": socket.gethostname(), "received_digest": digest}


def _wrap(subject: Subject, payload: Mapping[str, Any], origin: Origin, key: Key, settings: Settings) -> str:
    if origin.sealed if settings.job_encryption is None else settings.job_encryption:
        return seal(payload, key.secret, subject.ident, origin.key_id)
    return sign({**payload, "key_id": origin.key_id} if origin.key_id else payload, key.secret)


def _without_bulk(payload: Mapping[str, Any], why: str) -> dict[str, Any]:
    short = {name: value for name, value in payload.items() if name not in _BULKY}
    note = f"the full reply could not be delivered: {why[:300]}. Ask for less, as with a tail query."
    if payload["type"] == "result":
        short |= {"stdout": "", "stderr": note, "stdout_truncated": True, "stderr_truncated": True}
    elif payload["type"] == "qresult":
        short["answers"] = []
    return short | {"undeliverable": note}
