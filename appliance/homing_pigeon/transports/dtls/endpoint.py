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
from homing_pigeon.transports.dtls.chunks import WINDOW, SessionError
from homing_pigeon.transports.dtls.session import MAX_DATAGRAM_BYTES, DtlsSession

Address = tuple[Any, ...]
S = TypeVar("S", bound=DtlsSession)


class Endpoint(ABC, Generic[S]):
    """What the two sides share: it reads and writes the datagrams of its sessions.

    `changed` guards the sessions, and the methods that subclasses define are called with it held.
    """

    def __init__(self, udp: socket.socket) -> None:
        self.sessions: dict[Address, S] = {}
        self.changed = threading.Condition()
        self._udp = udp
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._udp.setblocking(False)
        self._wake_writer.setblocking(False)
        self._closing = threading.Event()
        self._thread = start_thread("dtls-io", self._run_io, retry_until=self._closing)

    @abstractmethod
    def on_message(self, session: S, message: bytes) -> None:
        """Handle a whole message. Raise SessionError to end the session."""

    def on_unknown_peer(self, datagram: bytes, address: Address) -> None:
        """Handle a datagram that belongs to no session."""

    def on_established(self, session: S) -> None:
        """Handle a session whose ends have both just proved that they hold the key."""

    def queue(self, session: S, message: bytes) -> int:
        with self.changed:
            self.wake()
            return session.chunks.send(message)

    def deliver(self, session: S, message: bytes) -> bool:
        """Send a message, and wait until the other end has it or the session has ended. Return whether it has it."""
        with self.changed:
            needed = self.queue(session, message)
            self.changed.wait_for(lambda: session.ended or session.chunks.confirmed >= needed)
            return session.chunks.confirmed >= needed

    def transmit(self, datagrams: Iterable[bytes], address: Address) -> None:
        for datagram in datagrams:
            with suppress(OSError):  # the same as a datagram lost on the way
                self._udp.sendto(datagram, address)

    def end(self, address: Address, why: SessionError) -> None:
        session = self.sessions.pop(address)
        session.ended = why
        self.transmit(session.close_notify(), address)
        self.changed.notify_all()

    def wake(self) -> None:
        with suppress(OSError):  # a wake-up is already pending, or the socket is closed
            self._wake_writer.send(b".")

    def close(self) -> None:
        self._closing.set()
        self.wake()
        self._thread.join()
        with self.changed:
            for address in list(self.sessions):
                self.end(address, SessionError("it was closed"))
        for opened in (self._udp, self._wake_reader, self._wake_writer):
            opened.close()

    def _run_io(self) -> None:
        pause: float | None = 0
        while not self._closing.is_set():
            if self._wake_reader in select.select([self._udp, self._wake_reader], [], [], pause)[0]:
                self._wake_reader.recv(4096)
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
                    self.end(address, SessionError("nothing is listening there"))
                return
            except OSError:
                return
            if address in self.sessions:
                self.feed(datagram, address)
            elif datagram:
                self.on_unknown_peer(datagram, address)

    def feed(self, datagram: bytes, address: Address) -> None:
        session = self.sessions[address]
        was_established = session.established
        try:
            messages = session.receive(datagram, time.monotonic())
            if session.established and not was_established:
                self.on_established(session)
            for message in messages:
                self.on_message(session, message)
        except SessionError as why:
            self.end(address, why)

    def _write(self) -> float | None:
        """Send what is due, and return the time until there is more to do."""
        now = time.monotonic()
        for address, session in list(self.sessions.items()):
            try:
                self.transmit(session.datagrams_due(now), address)
            except SessionError as why:
                self.end(address, why)
        return min((max(session.due_in(now), 0) for session in self.sessions.values()), default=None)
