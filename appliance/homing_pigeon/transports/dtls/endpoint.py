"""A UDP socket, its sessions, and the thread that moves their datagrams."""

import select
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Generic, TypeVar

from homing_pigeon.threads import start_thread
from homing_pigeon.transports.dtls.chunks import WINDOW, Broken
from homing_pigeon.transports.dtls.session import MAX_DATAGRAM_BYTES, DtlsSession

Address = tuple[Any, ...]
S = TypeVar("S", bound=DtlsSession)


class Endpoint(ABC, Generic[S]):
    """`changed` guards the sessions, and the methods that subclasses define are called with it held."""

    def __init__(self, udp: socket.socket) -> None:
        self.sessions: dict[Address, S] = {}
        self.changed = threading.Condition()
        self._udp = udp
        self._bell, self._button = socket.socketpair()
        self._udp.setblocking(False)
        self._button.setblocking(False)
        self._closing = threading.Event()
        self._thread = start_thread("dtls-io", self._pump, retry_until=self._closing)

    @abstractmethod
    def on_message(self, session: S, message: bytes) -> None:
        """Raise Broken to end the session."""

    def on_stranger(self, datagram: bytes, address: Address) -> None:
        """A datagram that belongs to no session."""

    def on_established(self, session: S) -> None:
        """Both ends have proved that they hold the key."""

    def queue(self, session: S, message: bytes) -> int:
        with self.changed:
            self.nudge()
            return session.chunks.send(message)

    def deliver(self, session: S, message: bytes) -> bool:
        """Wait until the other end has the message, or the session has ended."""
        with self.changed:
            needed = self.queue(session, message)
            self.changed.wait_for(lambda: session.ended or session.chunks.confirmed >= needed)
            return session.chunks.confirmed >= needed

    def transmit(self, datagrams: Iterable[bytes], address: Address) -> None:
        for datagram in datagrams:
            with suppress(OSError):  # the same as a datagram lost on the way
                self._udp.sendto(datagram, address)

    def end(self, address: Address, why: Broken) -> None:
        session = self.sessions.pop(address)
        session.ended = why
        self.transmit(session.farewell(), address)
        self.changed.notify_all()

    def nudge(self) -> None:
        with suppress(OSError):  # it is already ringing, or closed
            self._button.send(b".")

    def close(self) -> None:
        self._closing.set()
        self.nudge()
        self._thread.join()
        with self.changed:
            for address in list(self.sessions):
                self.end(address, Broken("it was closed"))
        for opened in (self._udp, self._bell, self._button):
            opened.close()

    def _pump(self) -> None:
        pause: float | None = 0
        while not self._closing.is_set():
            if self._bell in select.select([self._udp, self._bell], [], [], pause)[0]:
                self._bell.recv(4096)
            with self.changed:
                self._read()
                pause = self._write()
                self.changed.notify_all()

    def _read(self) -> None:
        for _ in range(WINDOW // 4):  # so that acknowledgements leave while the rest of a window is arriving
            try:
                datagram, address = self._udp.recvfrom(MAX_DATAGRAM_BYTES)
            except ConnectionError:  # only a sender's connected socket hears of this
                for address in list(self.sessions):
                    self.end(address, Broken("nothing is listening there"))
                return
            except OSError:
                return
            if address in self.sessions:
                self.feed(datagram, address)
            elif datagram:
                self.on_stranger(datagram, address)

    def feed(self, datagram: bytes, address: Address) -> None:
        session = self.sessions[address]
        was_established = session.established
        try:
            messages = session.receive(datagram, time.monotonic())
            if session.established and not was_established:
                self.on_established(session)
            for message in messages:
                self.on_message(session, message)
        except Broken as why:
            self.end(address, why)

    def _write(self) -> float | None:
        """Returns the time until there is more to do."""
        now = time.monotonic()
        for address, session in list(self.sessions.items()):
            try:
                self.transmit(session.datagrams_due(now), address)
            except Broken as why:
                self.end(address, why)
        return min((max(session.due_in(now), 0) for session in self.sessions.values()), default=None)
