"""A sender's end of NATS."""

import logging
from collections.abc import Callable, Iterator

from nats.aio.msg import Msg

from homing_pigeon.config.settings import Settings
from homing_pigeon.protocol.framing import Subject, join_text
from homing_pigeon.transports.interface import Channel, TransportError
from homing_pigeon.transports.nats.broker import Broker
from homing_pigeon.transports.nats.streams import Streams, next_stored
from homing_pigeon.transports.replies import ReplyBuffer

log = logging.getLogger(__name__)

RECONNECT_WAIT_SEC = 5


def open_channel(name: str, settings: Settings, derive: Callable[[str], bytes]) -> Channel:
    return FleetChannel(settings) if settings.transport_nats.fleet else CoreChannel(settings)


class CoreChannel(Channel):
    def __init__(self, settings: Settings) -> None:
        self._broker = Broker(settings.transport_nats)
        self._replies = ReplyBuffer()

    def post(self, subject: Subject, body: str) -> None:
        self._replies.expect(subject.reply)
        self._broker.client(RECONNECT_WAIT_SEC)
        self._subscribe()
        self._publish(join_text(subject, body).encode())

    def replies(self, subject: Subject, timeout: float) -> Iterator[str]:
        self._replies.expect(subject)
        self._broker.client(RECONNECT_WAIT_SEC)
        catch_up = self._reader(subject)

        def listen() -> None:
            try:
                self._subscribe()
                catch_up()
            except TransportError as error:  # the broker may be back before the timeout
                log.debug("%s", error)

        return self._replies.follow(subject, timeout, listen)

    def close(self) -> None:
        self._broker.close()

    def _subscribe(self) -> None:
        self._broker.subscribe(f"{self._broker.settings.result_subject_prefix}.>", self._keep)

    async def _keep(self, message: Msg) -> None:
        self._replies.put(message.data)

    def _reader(self, subject: Subject) -> Callable[[], None]:
        """Gives a function that fetches the replies that were missed. Core NATS keeps none."""
        return lambda: None

    def _publish(self, text: bytes) -> None:
        # Given an address for answers, the broker says there when nobody is subscribed.
        client, subject = self._broker.client(), self._broker.settings.subject
        notices = self._broker.call(client.subscribe(client.new_inbox()))
        try:
            self._broker.confirm(client.publish(subject, text, reply=notices.subject), subject)
            if notices.pending_msgs and not self._broker.call(notices.next_msg()).data:
                raise TransportError(f"No runner is listening on {subject}, and core NATS keeps nothing. Start one.")
        finally:
            self._broker.call(notices.unsubscribe())


class FleetChannel(CoreChannel):
    def __init__(self, settings: Settings) -> None:
        self._streams = Streams(settings)
        self._created = False
        super().__init__(settings)

    def _reader(self, subject: Subject) -> Callable[[], None]:
        position, address = 0, self._broker.reply_subject(subject.ident)

        def catch_up() -> None:
            nonlocal position
            js = self._broker.client().jetstream()
            while found := self._broker.call(next_stored(js, self._streams.replies, address, position)):
                position, content = found
                self._replies.put(content)

        return catch_up

    def _publish(self, text: bytes) -> None:
        js = self._broker.client().jetstream()
        if not self._created:
            self._broker.call(self._streams.create(js))
            self._created = True
        self._broker.call(js.publish(self._streams.arrivals, text))
