"""Polling the queue. A message is acknowledged only once the runner has recorded or refused it."""

import threading
from urllib.parse import quote

from pydantic import BaseModel, JsonValue

from homing_pigeon.protocol.framing import join_text
from homing_pigeon.transports.interface import Incoming, Intake, Outgoing, Transport, TransportContext
from homing_pigeon.transports.queue.service import QueueApi


class _Entry(BaseModel):
    id: str | int
    envelope: JsonValue = None


class _Batch(BaseModel):
    jobs: list[_Entry]


def open_transport(name: str, context: TransportContext) -> Transport:
    return QueueTransport(context)


class QueueTransport(Transport):
    def __init__(self, context: TransportContext) -> None:
        self._settings = context.settings
        self._service = QueueApi(context.settings.transport_queues)

    def receive(self, intake: Intake, stop: threading.Event) -> None:
        while not stop.is_set():
            self._take_all(intake, stop, consume=True)
            stop.wait(self._settings.poll_interval_sec)

    def drain(self, intake: Intake, *, consume: bool) -> None:
        self._take_all(intake, threading.Event(), consume=consume)

    def send(self, message: Outgoing) -> None:
        self._service.post("/results", join_text(message.subject, message.body))

    def check(self) -> str:
        self._fetch(0)  # none, so that a queue which leases what it hands out hides no job from the runner
        return f"{self._service.url} accepts the token"

    def close(self) -> None:
        self._service.close()

    def _take_all(self, intake: Intake, stop: threading.Event, *, consume: bool) -> None:
        last_ids: set[str | int] = set()
        while not stop.is_set():
            entries = self._fetch(self._settings.transport_queues.max_jobs)
            intake.alive()
            fresh = [entry for entry in entries if entry.id not in last_ids]  # a queue may be slow to see an ack
            for entry in fresh:
                self._take(entry, intake, consume=consume)
            if not (fresh and consume):
                return
            last_ids = {entry.id for entry in entries}

    def _take(self, entry: _Entry, intake: Intake, *, consume: bool) -> None:
        if isinstance(entry.envelope, str):
            intake.accept(Incoming.from_text(entry.envelope.encode()))
        else:
            intake.refuse("unreadable", "a queue entry has no text in `envelope`")
        if consume:
            self._service.post(f"/jobs/{quote(str(entry.id), safe='')}/ack", may_be_gone=True)

    def _fetch(self, count: int) -> list[_Entry]:
        # Twice the size, because JSON escapes quotes and line ends.
        max_bytes = 2 * self._settings.max_job_bytes * self._settings.transport_queues.max_jobs + 64 * 1024
        return self._service.get("/jobs", {"max": str(count)}, _Batch, max_bytes).jobs
