"""A sender's end of DTLS. It dials again when a session has ended."""

import logging
import threading
from collections.abc import Callable, Iterator

from homing_pigeon.config.settings import Settings
from homing_pigeon.protocol.framing import Subject
from homing_pigeon.transports.dtls import identity
from homing_pigeon.transports.dtls.dialer import Dialer
from homing_pigeon.transports.interface import Channel, TransportError
from homing_pigeon.transports.replies import ReplyBuffer

log = logging.getLogger(__name__)


def open_channel(name: str, settings: Settings, derive: Callable[[str], bytes]) -> Channel:
    return DtlsChannel(settings, derive(identity.PURPOSE))


class DtlsChannel(Channel):
    def __init__(self, settings: Settings, seed: bytes) -> None:
        self._settings, self._seed = settings.transport_dtls, seed
        self._replies = ReplyBuffer()
        self._dialer: Dialer | None = None
        self._lock = threading.RLock()

    def post(self, subject: Subject, body: str) -> None:
        self._replies.expect(subject.reply)
        with self._lock:
            earlier, dialer = self._dialer, self._dial()
            try:
                dialer.request(subject, body)
            except TransportError:
                if dialer is not earlier or not dialer.session.ended:
                    raise
                self._dial().request(subject, body)  # the runner restarted; a repeat never runs twice

    def replies(self, subject: Subject, timeout: float) -> Iterator[str]:
        def listen() -> None:
            try:
                self._dial().want(subject)
            except TransportError as error:  # the runner may be back before the timeout
                log.debug("%s", error)

        return self._replies.follow(subject, timeout, listen)

    def close(self) -> None:
        with self._lock:
            if self._dialer:
                self._dialer.close()
            self._dialer = None

    def _dial(self) -> Dialer:
        with self._lock:
            if self._dialer is None or self._dialer.session.ended:
                self.close()
                self._dialer = Dialer(self._settings, self._seed, self._replies.put)
            return self._dialer
