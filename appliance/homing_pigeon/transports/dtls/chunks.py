"""Whole messages, in order, over records that may be lost, repeated or reordered. No I/O; the clock is passed in."""

import struct
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

CHUNK_BYTES = 1100
WINDOW = 64
KEEPALIVE_SEC = 3
SILENCE_SEC = 15
SHORTEST_RETRY_SEC = 0.03
LONGEST_RETRY_SEC = 2

MORE, LAST, ACK = 1, 2, 3
_CHUNK = struct.Struct("!BQ")  # MORE or LAST, and its number
_ACK = struct.Struct("!BQQ")  # ACK, the first number that is missing, and a bit for each from there on


class SessionError(Exception):
    """The session cannot go on."""


class TooLarge(SessionError):
    pass


@dataclass
class _Unconfirmed:
    record: bytes
    sent_at: float = 0
    retry_at: float = 0
    tries: int = 0


class Chunks:
    def __init__(self, max_message_bytes: int, now: float) -> None:
        self._max_message_bytes = max_message_bytes
        self._unsent: deque[bytes] = deque()
        self._unconfirmed: dict[int, _Unconfirmed] = {}
        self._queued = self._sent = self._expected = 0
        self._early: dict[int, tuple[int, bytes]] = {}
        self._message = bytearray()
        self._ack_at = now + KEEPALIVE_SEC
        self._heard_at = self._progress_at = now
        self._round_trip: float | None = None

    @property
    def confirmed(self) -> int:
        """How many chunks the other end has, with no gap."""
        return next(iter(self._unconfirmed), self._sent)

    @property
    def due_at(self) -> float:
        return min([self._ack_at, *(chunk.retry_at for chunk in self._unconfirmed.values())])

    def send(self, message: bytes) -> int:
        """Queue a message, and return what `confirmed` will be once it has arrived."""
        for start in range(0, len(message) or 1, CHUNK_BYTES):
            kind = LAST if start + CHUNK_BYTES >= len(message) else MORE
            self._unsent.append(_CHUNK.pack(kind, self._queued) + message[start : start + CHUNK_BYTES])
            self._queued += 1
        return self._queued

    def records_due(self, now: float) -> Iterator[bytes]:
        if not self._unconfirmed:
            self._progress_at = now
        if now - min(self._heard_at, self._progress_at) > SILENCE_SEC:
            raise SessionError(f"the other end has not answered for {SILENCE_SEC} s")
        if now >= self._ack_at:
            self._ack_at = now + KEEPALIVE_SEC
            yield _ACK.pack(ACK, self._expected, sum(1 << (number - self._expected) for number in self._early))
        while self._unsent and self._sent < self.confirmed + WINDOW:
            self._unconfirmed[self._sent] = _Unconfirmed(self._unsent.popleft())
            self._sent += 1
        retry_sec = 0.5 if self._round_trip is None else max(2 * self._round_trip, SHORTEST_RETRY_SEC)
        for chunk in self._unconfirmed.values():
            if now >= chunk.retry_at:
                chunk.sent_at, chunk.retry_at = now, now + min(retry_sec * 2**chunk.tries, LONGEST_RETRY_SEC)
                chunk.tries += 1
                yield chunk.record

    def receive(self, record: bytes, now: float) -> list[bytes]:
        """Take one record, and return the messages that it completes."""
        self._heard_at = now
        if len(record) == _ACK.size and record[0] == ACK:
            _, missing, bits = _ACK.unpack(record)
            self._confirm(missing, bits, now)
            return []
        if not (_CHUNK.size <= len(record) <= _CHUNK.size + CHUNK_BYTES and record[0] in (MORE, LAST)):
            raise SessionError("it sent a record that is neither a chunk nor an acknowledgement")
        kind, number = _CHUNK.unpack_from(record)
        self._ack_at = now
        if self._expected <= number < self._expected + WINDOW:
            self._early[number] = kind, record[_CHUNK.size :]
        return list(self._assemble())

    def _assemble(self) -> Iterator[bytes]:
        while self._expected in self._early:
            kind, content = self._early.pop(self._expected)
            self._expected += 1
            self._message += content
            if len(self._message) > self._max_message_bytes:
                raise TooLarge(f"it sent a message of over {self._max_message_bytes} bytes")
            if kind == LAST:
                yield bytes(self._message)
                self._message.clear()

    def _confirm(self, missing: int, bits: int, now: float) -> None:
        arrived = [n for n in self._unconfirmed if n < missing or (n - missing < WINDOW and bits >> (n - missing) & 1)]
        if not arrived:
            return
        self._progress_at = now
        # The last to be sent is what drew this acknowledgement. If it went twice, we cannot know which copy did.
        newest = max((self._unconfirmed.pop(number) for number in arrived), key=lambda chunk: chunk.sent_at)
        if newest.tries == 1:
            sample = now - newest.sent_at
            self._round_trip = sample if self._round_trip is None else 0.875 * self._round_trip + 0.125 * sample
