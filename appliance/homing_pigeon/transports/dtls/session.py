"""One DTLS session: datagrams in, messages and datagrams out. It has no socket."""

from collections.abc import Iterator
from contextlib import suppress

from OpenSSL import SSL

from homing_pigeon.transports.dtls.chunks import Chunks, SessionError

HANDSHAKE_SEC = 20
MAX_HANDSHAKE_BYTES = 16 * 1024
MAX_DATAGRAM_BYTES = 2048

# A message's first byte.
GREETING, TEXT, RECEIPT, WANT = b"G", b"T", b"R", b"W"


class DtlsSession:
    def __init__(self, tls: SSL.Connection, max_message_bytes: int, now: float) -> None:
        self.tls = tls
        self.chunks = Chunks(max_message_bytes, now)
        self.established = False
        self.ended: SessionError | None = None
        self._began_at = now
        self._handshake_bytes = 0

    def receive(self, datagram: bytes, now: float) -> list[bytes]:
        if not self.established:
            self._handshake_bytes += len(datagram)
            if self._handshake_bytes > MAX_HANDSHAKE_BYTES:
                raise SessionError("its handshake is too long")
        messages = []
        try:
            if datagram:
                self.tls.bio_write(datagram)
            if not self.established:
                self.tls.do_handshake()
                self.established = True
            while True:
                messages += self.chunks.receive(self.tls.recv(MAX_DATAGRAM_BYTES), now)
        except SSL.WantReadError:
            return messages
        except SSL.Error:
            raise SessionError("it was closed" if self.established else "the two ends do not share a key") from None

    def datagrams_due(self, now: float) -> Iterator[bytes]:
        try:
            if not self.established:
                if now - self._began_at > HANDSHAKE_SEC:
                    raise SessionError(f"the handshake took over {HANDSHAKE_SEC} s")
                self.tls.DTLSv1_handle_timeout()
            yield from written(self.tls)
            for record in self.chunks.records_due(now) if self.established else ():
                self.tls.send(record)
                yield from written(self.tls)
        except SSL.Error:
            raise SessionError("it was closed") from None

    def due_in(self, now: float) -> float:
        return self.chunks.due_at - now if self.established else min(self.tls.DTLSv1_get_timeout() or 0.5, 1)

    def close_notify(self) -> Iterator[bytes]:
        """Shut the session down, and return the alert that saves the other end a wait."""
        with suppress(SSL.Error):
            self.tls.shutdown()
        return written(self.tls)


def written(tls: SSL.Connection) -> Iterator[bytes]:
    """What OpenSSL has written since the last call: one record or one flight, which fits one datagram."""
    with suppress(SSL.WantReadError):
        yield tls.bio_read(MAX_HANDSHAKE_BYTES)
