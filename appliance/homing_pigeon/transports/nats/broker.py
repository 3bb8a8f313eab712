"""A connection to the broker that threads can share. nats-py's event loop runs in a thread of its own."""

import asyncio
import logging
import re
import ssl
import threading
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any, TypeVar

from nats import errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from homing_pigeon.config.sections import NatsSettings
from homing_pigeon.errors import ConfigError
from homing_pigeon.threads import Thread, start_thread
from homing_pigeon.transports.interface import TransportError, Undeliverable

log = logging.getLogger(__name__)

CALL_TIMEOUT_SEC = 30
MAX_UNREAD_BYTES = 32 * 1024 * 1024
QUIET_SEC = 20  # between signs of life, in either direction

_URL = re.compile(r"(nats|tls)://([\w.-]+|\[[0-9a-f:.]+\])(:\d{1,5})?", re.ASCII)
_SUBJECT = re.compile(r"[^\s.*>]+(\.[^\s.*>]+)*")

T = TypeVar("T")
Fetch = Callable[[], Coroutine[Any, Any, Msg | None]]


class Broker:
    def __init__(self, settings: NatsSettings) -> None:
        self.settings = settings
        self.url = _checked_url(settings)
        self._credentials = _credentials(settings)
        self._loop = asyncio.new_event_loop()
        self._thread: Thread | None = None
        self._client: Client | None = None
        self._subscriptions: dict[str, Subscription] = {}
        self._connecting = threading.RLock()
        self._connected, self._activity = threading.Event(), threading.Event()
        self._last_error: Exception | None = None

    def reply_subject(self, ident: str) -> str:
        # NATS has no empty tokens, so it cannot spell an id such as `a..b`.
        return f"{self.settings.result_subject_prefix}.{ident if all(ident.split('.')) else ident.replace('.', '~')}"

    def client(self, wait_sec: float = 0) -> Client:
        """Return the client, connecting if need be.

        Once connected, nats-py reconnects by itself, and this waits up to `wait_sec` for that.
        """
        with self._connecting:
            if self._thread is None:
                self._thread = start_thread("nats-io", self._loop.run_forever)
            if self._client is None or self._client.is_closed:
                self._subscriptions.clear()
                self._client = self.call(self._connect())
            client = self._client
        self._connected.wait(wait_sec)
        if not client.is_connected:
            raise self._explained(self._last_error or errors.UnexpectedEOF())
        return client

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        return self._outcome(asyncio.run_coroutine_threadsafe(asyncio.wait_for(work, CALL_TIMEOUT_SEC), self._loop))

    def subscribe(self, subject: str, listener: Callable[[Msg], Awaitable[None]] | None = None) -> Subscription:
        """Subscribe to a subject, once for each connection however often this is called."""
        with self._connecting:
            client = self.client()
            if subject not in self._subscriptions:
                command = client.subscribe(subject, cb=listener, pending_bytes_limit=MAX_UNREAD_BYTES)
                self._subscriptions[subject] = self.confirm(command, subject)
            return self._subscriptions[subject]

    def confirm(self, command: Coroutine[Any, Any, T], subject: str) -> T:
        """Return once the broker has read a command that it does not acknowledge, and has not objected."""

        async def round_trip(client: Client) -> T:
            before, outcome = self._last_error, await command
            await client.flush()
            await client.flush()  # the first ping can overtake what nats-py has buffered
            if (
                self._last_error
                and self._last_error is not before
                and f'"{subject.lower()}"' in str(self._last_error).lower()
            ):
                raise self._last_error
            return outcome

        assert self._client is not None, "the command came from it"
        return self.call(round_trip(self._client))

    def listen(
        self, handlers: Mapping[Fetch, Callable[[Msg], object]], alive: Callable[[], object], stop: threading.Event
    ) -> None:
        """Keep each fetch running, and call its handler in this thread, until `stop` or a lost connection."""
        client, fetching = self.client(), {fetch: self._start(fetch) for fetch in handlers}
        try:
            while not stop.is_set():
                for fetch, handle in handlers.items():
                    if fetching[fetch].done():
                        if message := self._outcome(fetching[fetch]):
                            handle(message)
                        fetching[fetch] = self._start(fetch)
                if not client.is_connected:
                    raise self._explained(errors.UnexpectedEOF())
                alive()
                self._activity.wait(QUIET_SEC)
                self._activity.clear()
        finally:
            for future in fetching.values():
                future.cancel()

    def wake(self) -> None:
        self._connected.set()
        self._activity.set()

    def close(self) -> None:
        if self._thread and self._thread.is_alive():
            asyncio.run_coroutine_threadsafe(self._shut_down(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
        self._loop.close()

    async def _shut_down(self) -> None:
        if self._client:
            # nats-py cancels a reconnection that is under way, and with it a future that its `close` then waits for.
            with suppress(errors.Error, OSError, asyncio.CancelledError):
                await asyncio.wait_for(self._client.close(), 2)
        if leftovers := asyncio.all_tasks() - {asyncio.current_task()}:  # such as a reconnection under way
            for task in leftovers:
                task.cancel()
            await asyncio.wait(leftovers, timeout=1)

    def _start(self, fetch: Fetch) -> Future[Msg | None]:
        future = asyncio.run_coroutine_threadsafe(fetch(), self._loop)
        future.add_done_callback(lambda _: self._activity.set())
        return future

    def _outcome(self, future: Future[T]) -> T:
        try:
            return future.result()
        except errors.MaxPayloadError:
            limit = self._client.max_payload if self._client else 0
            raise Undeliverable(f"the message is larger than the NATS broker's max_payload of {limit} bytes") from None
        except (errors.Error, OSError, CancelledError) as error:
            raise self._explained(error) from None

    async def _connect(self) -> Client:
        client = Client()
        try:
            await client.connect(
                self.url,
                name="homing-pigeon",
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                connect_timeout=5,
                ping_interval=QUIET_SEC,
                pending_size=0,  # nothing is buffered while disconnected: the outbox is what retries
                error_cb=self._on_error,
                disconnected_cb=self._on_disconnect,
                reconnected_cb=self._on_reconnect,
                **self._credentials,
            )
        except errors.NoServersError as error:
            raise self._last_error or error from None
        # Only now, so that a first attempt fails quickly and says why.
        client.options.update(allow_reconnect=True, max_reconnect_attempts=-1, reconnect_time_wait=1)
        self._connected.set()
        return client

    async def _on_error(self, error: Exception) -> None:
        self._last_error = error
        if isinstance(error, errors.SlowConsumerError):
            log.warning("nats: a message was dropped, because they arrive faster than they can be read")

    async def _on_disconnect(self) -> None:
        self._connected.clear()
        self._activity.set()

    async def _on_reconnect(self) -> None:
        self._connected.set()

    def _explained(self, error: BaseException) -> TransportError:
        cause = str(error).removeprefix("nats: ") or "no answer"
        if isinstance(error, ssl.SSLError | errors.SecureConnWantedError):
            advice = "It needs TLS and a certificate for this name; for a private CA, set SSL_CERT_FILE."
        elif "authorization" in cause.lower():
            advice = "Check the user and password, or the token, in transport_nats."
        elif "permissions" in cause.lower():
            advice = "Grant this account that subject."
        elif isinstance(error, errors.NoRespondersError) or type(error).__module__.startswith("nats.js"):
            advice = "A fleet needs JetStream (nats-server -js), and subjects that no other stream has."
        else:
            advice = "Check transport_nats.url, and that the broker is running."
        return TransportError(f"NATS at {self.url}: {cause}. {advice}")


def _checked_url(settings: NatsSettings) -> str:
    url = (settings.url or "").lower().rstrip("/")
    url = url if "://" in url else f"nats://{url}"
    if not _URL.fullmatch(url):  # the message leaves the URL out, since it may hold a password
        raise ConfigError(
            "transport_nats.url must be nats://host:port or tls://host:port."
            " Credentials go in user and password, or in token."
        )
    for name in ("subject", "result_subject_prefix"):
        if not _SUBJECT.fullmatch(getattr(settings, name)):
            raise ConfigError(f"transport_nats.{name} must be words joined by dots, with no space or wildcard.")
    return url


def _credentials(settings: NatsSettings) -> dict[str, Any]:
    if settings.token and not (settings.user or settings.password):
        return {"token": settings.token.get_secret_value()}
    if settings.user and settings.password and not settings.token:
        return {"user": settings.user, "password": settings.password.get_secret_value()}
    if settings.allow_unauthenticated and not (settings.user or settings.password):
        return {}
    raise ConfigError(
        "transport_nats needs either user and password, or token."
        " For a broker that takes neither, set allow_unauthenticated to true."
    )
