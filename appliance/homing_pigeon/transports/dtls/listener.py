"""The runner's side of every session, and the limits on what a stranger can make it hold or send."""

import hmac
import os
import socket
import time
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

from OpenSSL import SSL

from homing_pigeon.errors import Unavailable
from homing_pigeon.protocol.framing import MAX_SUBJECT_CHARS, Subject, parse_subject
from homing_pigeon.transports.dtls import identity
from homing_pigeon.transports.dtls.chunks import SessionError, TooLarge
from homing_pigeon.transports.dtls.endpoint import Address, Endpoint
from homing_pigeon.transports.dtls.session import GREETING, RECEIPT, TEXT, WANT, DtlsSession, written
from homing_pigeon.transports.interface import Incoming, Intake

MAX_HANDSHAKES = 64
MAX_HANDSHAKES_FROM_ONE_HOST = 16
MAX_SESSIONS_FOR_ONE_KEY = 32
MAX_WANTED = 10_000
COOKIE_SEC = 60
HANDSHAKE_RECORD = b"\x16"

IntakeTask = Callable[[Intake], object]


class ServerSession(DtlsSession):
    def __init__(self, tls: SSL.Connection, max_message_bytes: int, now: float) -> None:
        super().__init__(tls, max_message_bytes, now)
        self.key = ""  # the server name of the key that it has proved
        self.wanted: dict[Subject, None] = {}  # oldest first
        self.awaits_receipt = False


class Listener(Endpoint[ServerSession]):
    """Accepts senders' sessions.

    Work for the runner goes to `tasks`, so that a slow disk never holds up acknowledgements.
    """

    def __init__(
        self,
        udp: socket.socket,
        seeds: Callable[[], list[bytes]],
        greeting: bytes,
        max_job_bytes: int,
        tasks: SimpleQueue[IntakeTask],
    ) -> None:
        self._seeds, self._greeting, self._max_job_bytes, self._tasks = seeds, greeting, max_job_bytes, tasks
        self._cookie_key = os.urandom(32)
        self._retry_pending = False
        self._context = identity.new_context()
        assert SSL.OP_COOKIE_EXCHANGE, "cryptography's OpenSSL has it"
        self._context.set_options(SSL.OP_COOKIE_EXCHANGE)
        self._context.set_cookie_generate_callback(self._cookie)
        self._context.set_cookie_verify_callback(self._is_our_cookie)
        self._context.set_tlsext_servername_callback(self._pick_key)
        super().__init__(udp)

    def waiting_for(self, key: str, reply: Subject) -> list[ServerSession]:
        """The sessions under this key that have asked for this reply, newest first."""
        with self.changed:
            return [each for each in reversed(self.sessions.values()) if each.key == key and reply in each.wanted]

    def on_unknown_peer(self, datagram: bytes, address: Address) -> None:
        if not datagram.startswith(HANDSHAKE_RECORD):
            return
        tls = SSL.Connection(self._context)
        tls.set_app_data(address)
        tls.set_ciphertext_mtu(identity.MTU)
        tls.bio_write(datagram)
        try:
            tls.DTLSv1_listen()
        except SSL.Error:  # until it returns a cookie, its address may be forged: keep nothing, and send less
            self.transmit((answer for answer in written(tls) if len(answer) < len(datagram)), address)
            return
        self._evict_oldest(MAX_HANDSHAKES_FROM_ONE_HOST, lambda at, each: not each.key and at[0] == address[0])
        self._evict_oldest(MAX_HANDSHAKES, lambda _, each: not each.key)
        tls.set_ciphertext_mtu(identity.MTU)  # listening reset it
        self.sessions[address] = ServerSession(tls, MAX_SUBJECT_CHARS + self._max_job_bytes, time.monotonic())
        self.feed(b"", address)

    def on_established(self, session: ServerSession) -> None:
        key = (session.tls.get_servername() or b"").decode()
        self._evict_oldest(MAX_SESSIONS_FOR_ONE_KEY, lambda _, each: each.key == key)
        session.key = key
        session.chunks.send(GREETING + self._greeting)

    def on_message(self, session: ServerSession, message: bytes) -> None:
        if message.startswith(TEXT):
            if session.awaits_receipt:
                raise SessionError("it sent a request before the last one's receipt")
            session.awaits_receipt = True
            incoming = Incoming.from_text(message[1:], {"key": session.key})
            if (subject := parse_subject(incoming.subject)) and subject.is_request:
                _want(session, subject.reply)
            self._tasks.put(partial(self._hand_over, session, incoming))
        elif message.startswith(WANT) and (subject := parse_subject(message[1:MAX_SUBJECT_CHARS].decode("latin-1"))):
            _want(session, subject)
            if not self._retry_pending:
                self._retry_pending = True
                self._tasks.put(self._retry)

    def end(self, address: Address, why: SessionError) -> None:
        if isinstance(why, TooLarge):
            self._tasks.put(lambda intake: intake.refuse("too_large", f"{address[0]}: {why}"))
        super().end(address, why)

    def _hand_over(self, session: ServerSession, incoming: Incoming, intake: Intake) -> None:
        try:
            intake.accept(incoming)
        except Unavailable:  # hang up, so that the sender learns at once that nothing was recorded
            with self.changed:
                if not session.ended:
                    self.end(session.tls.get_app_data(), SessionError("its request could not be recorded"))
            raise
        session.awaits_receipt = False
        self.queue(session, RECEIPT)

    def _retry(self, intake: Intake) -> None:
        self._retry_pending = False
        intake.retry_replies()

    def _evict_oldest(self, limit: int, counts: Callable[[Address, ServerSession], bool]) -> None:
        """End the oldest session that `counts` selects, if there are `limit` of them."""
        matching = [address for address, session in self.sessions.items() if counts(address, session)]
        if len(matching) >= limit:
            self.end(matching[0], SessionError("a newer session took its place"))

    def _pick_key(self, tls: SSL.Connection) -> None:
        # With no match there is no certificate, and the handshake fails.
        for seed in self._seeds():
            if hmac.compare_digest(identity.server_name(seed), tls.get_servername() or b""):
                identity.set_identity(tls, seed, "runner")

    def _cookie(self, tls: SSL.Connection, age: int = 0) -> bytes:
        period = int(time.monotonic() // COOKIE_SEC) - age
        return hmac.digest(self._cookie_key, repr((tls.get_app_data(), period)).encode(), "sha256")[:16]

    def _is_our_cookie(self, tls: SSL.Connection, cookie: bytes) -> bool:
        return any(hmac.compare_digest(cookie, self._cookie(tls, age)) for age in (0, 1))


def _want(session: ServerSession, reply: Subject) -> None:
    session.wanted[reply] = None
    if len(session.wanted) > MAX_WANTED:
        del session.wanted[next(iter(session.wanted))]
