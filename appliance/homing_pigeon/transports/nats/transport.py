"""Core NATS: requests in on one subject, replies out on `<prefix>.<id>`. The broker stores nothing."""

import threading
from functools import partial

from nats.aio.msg import Msg

from homing_pigeon.protocol.framing import join_text
from homing_pigeon.transports.interface import Incoming, Intake, Outgoing, Transport, TransportContext
from homing_pigeon.transports.nats.broker import QUIET_SEC, Broker
from homing_pigeon.transports.nats.fleet import FleetTransport


def open_transport(name: str, context: TransportContext) -> Transport:
    return FleetTransport(context.settings) if context.settings.transport_nats.fleet else CoreTransport(context)


class CoreTransport(Transport):
    def __init__(self, context: TransportContext) -> None:
        self._broker = Broker(context.settings.transport_nats)
        self._subject = context.settings.transport_nats.subject

    def receive(self, intake: Intake, stop: threading.Event) -> None:
        self._broker.client(wait_sec=3 * QUIET_SEC)
        requests = self._broker.subscribe(self._subject)

        def take(message: Msg) -> None:
            intake.accept(Incoming.from_text(message.data))

        self._broker.listen({partial(requests.next_msg, None): take}, intake.alive, stop)

    def drain(self, intake: Intake, *, consume: bool) -> None:
        self._broker.client()  # nothing waits on a core subject
        intake.alive()

    def send(self, message: Outgoing) -> None:
        subject = self._broker.reply_subject(message.subject.ident)
        text = join_text(message.subject, message.body).encode()
        self._broker.confirm(self._broker.client().publish(subject, text), subject)

    def check(self) -> str:
        self._broker.subscribe(self._subject)
        limit = self._broker.client().max_payload
        return f"{self._broker.url} lets us listen on {self._subject}, and takes messages of up to {limit} bytes"

    def wake(self) -> None:
        self._broker.wake()

    def close(self) -> None:
        self._broker.close()
