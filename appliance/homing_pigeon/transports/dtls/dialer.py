"""One session with a runner, from the sender's side."""

import socket
import time
from collections.abc import Callable

from OpenSSL import SSL
from pydantic import BaseModel, JsonValue, ValidationError

from homing_pigeon.config.sections import DtlsSettings
from homing_pigeon.protocol.framing import Subject, join_text
from homing_pigeon.transports.dtls import identity
from homing_pigeon.transports.dtls.chunks import SessionError
from homing_pigeon.transports.dtls.endpoint import Endpoint
from homing_pigeon.transports.dtls.session import GREETING, RECEIPT, TEXT, WANT, DtlsSession
from homing_pigeon.transports.interface import TransportError, Undeliverable

MAX_REPLY_BYTES = 64 * 1024 * 1024
ANSWER_SEC = 60

_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Greeting(BaseModel):
    v: int
    max_job_bytes: int
    platform: dict[str, JsonValue]


class Dialer(Endpoint[DtlsSession]):
    """A sender's session with a runner. It connects when it is built, or raises TransportError."""

    def __init__(self, settings: DtlsSettings, seed: bytes, on_reply: Callable[[bytes], object]) -> None:
        host = settings.host or _LOOPBACK.get(settings.bind, settings.bind)
        self._where, self._on_reply = f"{host} port {settings.port}", on_reply
        self._greeting: Greeting | None = None
        self._receipts = 0
        self._wanted: set[Subject] = set()
        try:
            udp = _connected_socket(host, settings.port)
        except (OSError, UnicodeError) as error:
            raise self._failure(error) from None
        super().__init__(udp)
        tls = SSL.Connection(identity.new_context())
        identity.set_identity(tls, seed, "sender")
        tls.set_tlsext_host_name(identity.server_name(seed))
        tls.set_ciphertext_mtu(identity.MTU)
        tls.set_connect_state()
        self.session = DtlsSession(tls, MAX_REPLY_BYTES, time.monotonic())
        with self.changed:
            self.sessions[udp.getpeername()] = self.session
            self.feed(b"", udp.getpeername())
            self.wake()
            self.changed.wait_for(lambda: self._greeting or self.session.ended, ANSWER_SEC)
        if self._greeting is None:
            failure = self._failure(self.session.ended or "it sent no greeting")
            self.close()
            raise failure
        self.greeting: Greeting = self._greeting

    def request(self, subject: Subject, body: str) -> None:
        """Send a request, and return once the runner has recorded or refused it.

        Only one thread may call it at a time.
        """
        if len(body) > self.greeting.max_job_bytes:
            raise Undeliverable(f"the message is larger than the runner's max_job_bytes, {self.greeting.max_job_bytes}")
        with self.changed:
            before = self._receipts
            self._wanted.add(subject.reply)
            self.deliver(self.session, TEXT + join_text(subject, body).encode())
            self.changed.wait_for(lambda: self._receipts > before or self.session.ended, ANSWER_SEC)
            if self._receipts == before:
                raise self._failure(self.session.ended or "the request got no receipt")

    def want(self, reply: Subject) -> None:
        """Ask for the reply to a request that another session made."""
        if reply not in self._wanted:
            self._wanted.add(reply)
            self.queue(self.session, WANT + str(reply).encode())

    def on_message(self, session: DtlsSession, message: bytes) -> None:
        if message.startswith(TEXT):
            self._on_reply(message[1:])
        elif message.startswith(RECEIPT):
            self._receipts += 1
        elif message.startswith(GREETING):
            try:
                self._greeting = Greeting.model_validate_json(message[1:])
            except ValidationError:
                raise SessionError("its greeting cannot be read") from None

    def _failure(self, cause: object) -> TransportError:
        return TransportError(
            f"No DTLS session with {self._where}: {cause}. Check that the runner is up with `dtls` in its transports,"
            " that it has this key, and that UDP reaches it."
        )


def _connected_socket(host: str, port: int) -> socket.socket:
    # IPv4 first where a name has both, because that is what a runner binds by default.
    family, kind, _, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM))
    udp = socket.socket(family, kind)
    try:
        udp.connect(address)
    except OSError:
        udp.close()
        raise
    return udp
