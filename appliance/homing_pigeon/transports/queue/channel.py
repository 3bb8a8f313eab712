"""A sender's end of the queue. Reading replies with `GET /results?id=` is this project's addition."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from pydantic import BaseModel, JsonValue

from homing_pigeon.config.settings import Settings
from homing_pigeon.protocol.framing import Subject, join_text, parse_subject, split_text
from homing_pigeon.transports.interface import Channel, TransportError
from homing_pigeon.transports.queue.service import QueueApi, offered_wait

FIRST_PAUSE_SEC = 0.05
LONGEST_PAUSE_SEC = 5
MAX_ANSWER_BYTES = 64 * 1024 * 1024


class _Stored(BaseModel):
    envelope: str


class _Results(BaseModel):
    results: list[_Stored]
    # From a queue that can hold a request until there is a reply newer than `last`.
    max_wait: JsonValue = None
    last: JsonValue = None


def open_channel(name: str, settings: Settings, derive: Callable[[str], bytes]) -> Channel:
    return QueueChannel(QueueApi(settings.transport_queues))


class QueueChannel(Channel):
    def __init__(self, api: QueueApi) -> None:
        self._api = api

    def post(self, subject: Subject, body: str) -> None:
        self._api.post("/jobs", join_text(subject, body))

    def replies(self, subject: Subject, timeout: float) -> Iterator[str]:
        deadline, pause, seen = time.monotonic() + timeout, FIRST_PAUSE_SEC, set[str]()
        found = self._fetch(subject)
        while True:
            for stored in found.results:
                line, body = split_text(stored.envelope)
                if parse_subject(line) == subject and body not in seen:
                    seen.add(body)
                    yield body
            if (left := deadline - time.monotonic()) <= 0:
                return
            wait, began, last = min(offered_wait(found.max_wait), left), time.monotonic(), found.last
            if wait:
                with suppress(TransportError):  # it answered before, so it may be back before the timeout
                    found = self._fetch(subject, after=str(last), wait=f"{wait:.3f}")
            if found.last == last:  # no long poll, or one that brought nothing, perhaps at once
                time.sleep(max(0, began + min(pause, left) - time.monotonic()))
                pause = min(pause * 1.5, LONGEST_PAUSE_SEC)
            if not wait:
                with suppress(TransportError):
                    found = self._fetch(subject)

    def close(self) -> None:
        self._api.close()

    def _fetch(self, subject: Subject, **long_poll: str) -> _Results:
        return self._api.get("/results", {"id": subject.ident, **long_poll}, _Results, MAX_ANSWER_BYTES)
