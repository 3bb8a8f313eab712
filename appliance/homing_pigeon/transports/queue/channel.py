"""A sender's end of the queue. Reading replies with `GET /results?id=` is this project's addition."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from pydantic import BaseModel

from homing_pigeon.config.settings import Settings
from homing_pigeon.protocol.framing import Subject, join_text, parse_subject, split_text
from homing_pigeon.transports.interface import Channel, TransportError
from homing_pigeon.transports.queue.service import QueueApi

FIRST_PAUSE_SEC = 0.05
LONGEST_PAUSE_SEC = 5
MAX_ANSWER_BYTES = 64 * 1024 * 1024


class _Stored(BaseModel):
    envelope: str


class _Results(BaseModel):
    results: list[_Stored]


def open_channel(name: str, settings: Settings, derive: Callable[[str], bytes]) -> Channel:
    return QueueChannel(QueueApi(settings.transport_queues))


class QueueChannel(Channel):
    def __init__(self, service: QueueApi) -> None:
        self._service = service

    def post(self, subject: Subject, body: str) -> None:
        self._service.post("/jobs", join_text(subject, body))

    def replies(self, subject: Subject, timeout: float) -> Iterator[str]:
        deadline, pause, seen = time.monotonic() + timeout, FIRST_PAUSE_SEC, set[str]()
        fetch = partial(self._service.get, "/results", {"id": subject.ident}, _Results, MAX_ANSWER_BYTES)
        found = fetch()
        while True:
            for stored in found.results:
                line, body = split_text(stored.envelope)
                if parse_subject(line) == subject and body not in seen:
                    seen.add(body)
                    yield body
            if (left := deadline - time.monotonic()) <= 0:
                return
            time.sleep(min(pause, left))
            pause = min(pause * 1.5, LONGEST_PAUSE_SEC)
            with suppress(TransportError):  # it answered before, so it may be back before the timeout
                found = fetch()

    def close(self) -> None:
        self._service.close()
