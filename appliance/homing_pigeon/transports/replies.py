"""Replies that were pushed to a sender, kept until it asks for them."""

import threading
import time
from collections.abc import Callable, Iterator

from homing_pigeon.protocol.framing import Subject, parse_subject, split_text

MAX_SUBJECTS = 10_000
MAX_KEPT_CHARS = 128 * 1024 * 1024
LARGE_CHARS = 256 * 1024
MAX_LARGE_READ = 8  # so that pulling a large tree takes no more memory than a small one
MAX_BODIES = 16
LOOK_AGAIN_SEC = 1


class ReplyBuffer:
    """Holds the replies that a sender expects. Past its limits it forgets the oldest subjects."""

    def __init__(self) -> None:
        self._bodies: dict[Subject, list[str]] = {}
        self._chars = 0
        self._large_read: list[Subject] = []
        self._arrived = threading.Condition()

    def expect(self, subject: Subject) -> None:
        with self._arrived:
            self._bodies.setdefault(subject, [])
            self._trim()

    def put(self, content: bytes) -> None:
        line, body = split_text(content.decode(errors="replace"))
        with self._arrived:
            bodies = self._bodies.get(subject) if (subject := parse_subject(line)) else None
            if bodies is None or body in bodies:
                return
            bodies.append(body)
            self._chars += len(body)
            if len(bodies) > MAX_BODIES:
                self._chars -= len(bodies.pop(0))
            self._trim()
            self._arrived.notify_all()

    def follow(self, subject: Subject, timeout: float, listen: Callable[[], object]) -> Iterator[str]:
        """Yield each body once. `listen` is called before each wait, to restore a lost connection."""
        deadline, seen = time.monotonic() + timeout, set[str]()
        self.expect(subject)

        def unseen() -> list[str]:
            with self._arrived:
                return [body for body in self._bodies.get(subject, ()) if body not in seen]

        while True:
            if not unseen():
                listen()
            with self._arrived:
                fresh = self._arrived.wait_for(unseen, min(deadline - time.monotonic(), LOOK_AGAIN_SEC))
                if any(len(body) > LARGE_CHARS for body in fresh) and subject not in self._large_read:
                    self._large_read.append(subject)
                    self._trim()
            seen.update(fresh)
            yield from fresh
            if time.monotonic() >= deadline:
                return

    def _trim(self) -> None:
        while len(self._large_read) > MAX_LARGE_READ:
            self._chars -= sum(map(len, self._bodies.pop(self._large_read.pop(0), ())))
        while len(self._bodies) > MAX_SUBJECTS or self._chars > MAX_KEPT_CHARS:
            self._chars -= sum(map(len, self._bodies.pop(next(iter(self._bodies)))))
