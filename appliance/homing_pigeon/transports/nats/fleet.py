"""A runner's membership of a fleet: the three queues that it reads, and the probes that it answers."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from nats.aio.msg import Msg
from nats.js import JetStreamContext

from homing_pigeon.config.settings import Settings
from homing_pigeon.protocol.framing import join_text
from homing_pigeon.transports.interface import Incoming, Intake, Outgoing, Transport, TransportError
from homing_pigeon.transports.nats.broker import QUIET_SEC, Broker
from homing_pigeon.transports.nats.claims import Claims, TryLater
from homing_pigeon.transports.nats.routing import WATCHED, Router, probe
from homing_pigeon.transports.nats.streams import Streams, next_stored, token

Queue = JetStreamContext.PullSubscription

DRAIN_WAIT_SEC = 0.3


class FleetTransport(Transport):
    def __init__(self, settings: Settings) -> None:
        assert settings.runner_id, "loading the settings requires it of a fleet"
        self._me = settings.runner_id
        self._streams = Streams(settings)
        self._broker = Broker(settings.transport_nats)
        self._working_on: set[str] = set()
        self._joined = False

    def receive(self, intake: Intake, stop: threading.Event) -> None:
        self._broker.client(wait_sec=3 * QUIET_SEC)
        with self._membership(intake, partial(intake.wait_for_worker, 0)) as (router, (arrivals, own, shared)):

            async def job_for_a_free_worker() -> Msg | None:
                return await _fetch(shared) if await asyncio.to_thread(intake.wait_for_worker, 1) else None

            fetchers = (partial(_fetch, arrivals), partial(_fetch, own), job_for_a_free_worker)
            self._broker.listen(dict.fromkeys(fetchers, router.handle), intake.alive, stop)

    def drain(self, intake: Intake, *, consume: bool) -> None:
        js = self._broker.client().jetstream()
        if consume:
            with self._membership(intake, lambda: True) as (router, queues):
                for queue in queues:
                    while message := self._broker.call(_fetch(queue, DRAIN_WAIT_SEC)):
                        router.handle(message)
            return
        for subject in (self._streams.arrivals, self._streams.queue_of(self._me), self._streams.shared):
            position = 0
            while found := self._broker.call(next_stored(js, self._streams.requests, subject, position)):
                position, content = found
                intake.accept(Incoming.from_text(content))

    def send(self, message: Outgoing) -> None:
        js, ident = self._broker.client().jetstream(), message.subject.ident
        text = join_text(message.subject, message.body).encode()
        self._broker.call(js.publish(self._broker.reply_subject(ident), text))
        if message.route == WATCHED:
            claims = self._claims()
            with suppress(TryLater):  # the next probe is answered `no`, which ends the watch too
                if (record := claims.read(ident)).runner == self._me:
                    claims.change(ident, record, answered=True)
            self._working_on.discard(ident)

    def check(self) -> str:
        js = self._broker.client().jetstream()
        self._broker.call(self._streams.create(js))
        self._claims()
        waiting = self._broker.call(js.stream_info(self._streams.requests)).state.messages
        return f"{self._broker.url} holds the fleet's queue, with {waiting} requests waiting or running"

    def wake(self) -> None:
        self._broker.wake()

    def close(self) -> None:
        self._broker.close()

    def _claims(self) -> Claims:
        return Claims(self._broker, self._broker.call(self._streams.open_claims(self._broker.client().jetstream())))

    @contextmanager
    def _membership(self, intake: Intake, has_worker: Callable[[], bool]) -> Iterator[tuple[Router, list[Queue]]]:
        broker, streams, js = self._broker, self._streams, self._broker.client().jetstream()
        broker.call(streams.create(js))
        if not self._joined and broker.call(probe(broker.client(), streams.probe_of(self._me), "")):
            raise TransportError(f"The fleet already has a runner named {self._me}. Give each its own runner_id.")
        self._joined = True
        broker.subscribe(streams.probe_of(self._me), self._answer_probe)
        consumers = {
            "arrivals": streams.arrivals,
            f"to-{token(self._me)}": streams.queue_of(self._me),
            "shared": streams.shared,
        }
        router = Router(self._me, broker, streams, self._claims(), intake, self._working_on, has_worker)
        queues: list[Queue] = []
        try:
            queues.extend(broker.call(streams.pull(js, name, subject)) for name, subject in consumers.items())
            yield router, queues
        finally:
            for queue in queues:
                with suppress(TransportError):
                    broker.call(queue.unsubscribe())

    async def _answer_probe(self, question: Msg) -> None:
        await question.respond(b"yes" if question.data.decode(errors="replace") in self._working_on else b"no")


async def _fetch(queue: Queue, timeout: float = QUIET_SEC) -> Msg | None:
    try:
        return (await queue.fetch(1, timeout))[0]
    except TimeoutError:
        return None
