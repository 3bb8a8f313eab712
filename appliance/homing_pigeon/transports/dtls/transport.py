"""DTLS as the runner sees it. A reply goes to a session that holds the request's key and has asked for it."""

import errno
import socket
import threading
from contextlib import closing, suppress
from functools import partial
from queue import Empty, SimpleQueue

from homing_pigeon.config.platform import platform_card
from homing_pigeon.errors import ConfigError
from homing_pigeon.protocol.framing import join_text
from homing_pigeon.transports.dtls import identity
from homing_pigeon.transports.dtls.dialer import Dialer, Greeting
from homing_pigeon.transports.dtls.listener import IntakeTask, Listener
from homing_pigeon.transports.dtls.session import TEXT
from homing_pigeon.transports.interface import Intake, Outgoing, Transport, TransportContext, TransportError

HEARTBEAT_SEC = 20


class PortTaken(TransportError):
    pass


def open_transport(name: str, context: TransportContext) -> Transport:
    return DtlsTransport(context)


class DtlsTransport(Transport):
    def __init__(self, context: TransportContext) -> None:
        self._settings, self._where = context.settings, context.settings.transport_dtls
        if not self._where.port:
            raise ConfigError("transport_dtls.port cannot be 0, since senders must know it. The default is 20220.")
        self._place = f"UDP port {self._where.port} of {self._where.bind}"
        self._seeds = partial(context.derive, identity.PURPOSE)
        self._tasks: SimpleQueue[IntakeTask] = SimpleQueue()
        self._listener: Listener | None = None

    def receive(self, intake: Intake, stop: threading.Event) -> None:
        if self._listener is None:  # it outlives this call, to carry the last replies during a shutdown
            limit, card = self._settings.max_job_bytes, platform_card(self._settings.dtls_greeting, self._settings)
            greeting = Greeting(v=1, max_job_bytes=limit, platform=card).model_dump_json().encode()
            self._listener = Listener(self._bind(), self._seeds, greeting, limit, self._tasks)
        while not stop.is_set():
            intake.alive()
            with suppress(Empty):
                self._tasks.get(timeout=HEARTBEAT_SEC)(intake)

    def drain(self, intake: Intake, *, consume: bool) -> None:
        """Do nothing: DTLS stores no messages, since a sender needs the runner to be up."""

    def send(self, message: Outgoing) -> None:
        listener, text = self._listener, TEXT + join_text(message.subject, message.body).encode()
        sessions = listener.waiting_for(message.route.get("key", ""), message.subject) if listener else []
        if not (listener and any(listener.deliver(session, text) for session in sessions)):
            raise TransportError("its sender is not connected; it is kept until the sender asks for it")

    def check(self) -> str:
        with suppress(PortTaken):
            self._bind().close()
            return f"{self._place} is free to listen on"
        if not (seeds := self._seeds()):
            raise TransportError("Every key is revoked, so no sender can open a DTLS session. Add a key.")
        with closing(Dialer(self._where.model_copy(update={"host": None}), seeds[0], lambda _reply: None)):
            return f"the runner answers on {self._place}"

    def wake(self) -> None:
        self._tasks.put(lambda _intake: None)

    def close(self) -> None:
        if self._listener:
            self._listener.close()

    def _bind(self) -> socket.socket:
        udp = socket.socket(socket.AF_INET6 if ":" in self._where.bind else socket.AF_INET, socket.SOCK_DGRAM)
        try:
            udp.bind((self._where.bind, self._where.port))
        except OSError as error:
            udp.close()
            kind = PortTaken if error.errno == errno.EADDRINUSE else TransportError
            raise kind(f"Cannot listen on {self._place}: {error.strerror}. Change transport_dtls.") from None
        return udp
