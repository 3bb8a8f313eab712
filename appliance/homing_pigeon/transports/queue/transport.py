"""The runner's end of the queue: long polling where the queue offers it, and otherwise polling.

A message is acknowledged only once the runner has recorded or refused it.
"""

import threading
import time
from queue import SimpleQueue
from urllib.parse import quote

from pydantic import BaseModel, JsonValue

from homing_pigeon.protocol.framing import join_text
from homing_pigeon.threads import start_thread
from homing_pigeon.transports.interface import Incoming, Intake, Outgoing, Transport, TransportContext
from homing_pigeon.transports.queue.service import QueueApi, offered_wait

_SHORTEST_ROUND_SEC = 1


class _QueuedJob(BaseModel):
    id: str | int
    envelope: JsonValue = None


class _Batch(BaseModel):
    jobs: list[_QueuedJob]
    max_wait: JsonValue = None  # a number, from a queue that can hold a request until a job comes


def open_transport(name: str, context: TransportContext) -> Transport:
    return QueueTransport(context)


class QueueTransport(Transport):
    def __init__(self, context: TransportContext) -> None:
        self._settings = context.settings
        self._api = QueueApi(context.settings.transport_queues)
        self._wait_sec = 0.0  # what the next long poll asks for; 0 until the queue has offered one
        self._answers: SimpleQueue[list[_QueuedJob] | Exception] = SimpleQueue()

    def receive(self, intake: Intake, stop: threading.Event) -> None:
        self._take_all(self._fetch(), intake, stop, consume=True)
        intake.retry_replies()  # the queue answers, perhaps after an outage
        while not stop.is_set():
            began = time.monotonic()
            if not self._wait_sec:
                if not stop.wait(self._settings.poll_interval_sec):
                    self._take_all(self._fetch(), intake, stop, consume=True)
            elif not self._take_all(self._long_poll(stop), intake, stop, consume=True):
                # A queue that answers at once with nothing new must not be asked in a spin.
                stop.wait(began + _SHORTEST_ROUND_SEC - time.monotonic())

    def wake(self) -> None:
        self._answers.put([])

    def drain(self, intake: Intake, *, consume: bool) -> None:
        self._take_all(self._fetch(), intake, threading.Event(), consume=consume)

    def send(self, message: Outgoing) -> None:
        self._api.post("/results", join_text(message.subject, message.body))

    def check(self) -> str:
        self._fetch(0)  # none, so that a queue which leases what it hands out hides no job from the runner
        return f"{self._api.url} accepts the token"

    def close(self) -> None:
        self._api.close()

    def _take_all(self, entries: list[_QueuedJob], intake: Intake, stop: threading.Event, *, consume: bool) -> bool:
        """Take these entries and any behind them. Returns whether there were some, and the queue is now empty."""
        last_ids: set[str | int] = set()
        while not stop.is_set():
            intake.alive()
            fresh = [entry for entry in entries if entry.id not in last_ids]  # a queue may be slow to see an ack
            for entry in fresh:
                self._take(entry, intake, consume=consume)
            if not (fresh and consume):
                break
            last_ids, entries = {entry.id for entry in entries}, self._fetch()
        return bool(last_ids) and not entries

    def _take(self, entry: _QueuedJob, intake: Intake, *, consume: bool) -> None:
        if isinstance(entry.envelope, str):
            intake.accept(Incoming.from_text(entry.envelope.encode()))
        else:
            intake.refuse("unreadable", "a queue entry has no text in `envelope`")
        if consume:
            self._api.post(f"/jobs/{quote(str(entry.id), safe='')}/ack", may_be_gone=True)

    def _long_poll(self, stop: threading.Event) -> list[_QueuedJob]:
        """Wait for jobs, or for `wake`. The request has its own thread, because one in flight cannot be interrupted."""
        answers = self._answers = SimpleQueue()
        if stop.is_set():  # `wake` may have come just before this queue was made
            return []

        def ask() -> None:
            try:
                answers.put(self._fetch(wait_sec=self._wait_sec))
            except Exception as error:  # noqa: BLE001 - raised again by the waiting thread
                answers.put(error)

        start_thread("queue long poll", ask)
        if isinstance(answer := answers.get(), Exception):
            raise answer
        return answer

    def _fetch(self, count: int | None = None, wait_sec: float = 0) -> list[_QueuedJob]:
        most = self._settings.transport_queues.max_jobs
        query = {"max": str(most if count is None else count)} | ({"wait": f"{wait_sec:g}"} if wait_sec else {})
        # Twice the size, because JSON escapes quotes and line ends.
        batch = self._api.get("/jobs", query, _Batch, 2 * self._settings.max_job_bytes * most + 64 * 1024)
        self._wait_sec = offered_wait(batch.max_wait)
        return batch.jobs
