"""What a transport is, seen from the runner (`Transport`) and from a sender (`Channel`)."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, runtime_checkable

from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import Unavailable
from homing_pigeon.events import Events
from homing_pigeon.protocol.framing import Subject, split_text
from homing_pigeon.store.kv import KeyValueStore


class TransportError(Unavailable):
    """The transport is down for now. The work is tried again."""


class Undeliverable(TransportError):
    """This one message was refused for good, as when it is too large. A short one is sent in its place."""


class Receipt(Enum):
    RECORDED = "recorded"  # it verified, and whatever it needs is on disk: acknowledge it
    REFUSED = "refused"  # it will never be answered: acknowledge it
    NOT_OURS = "not ours"  # in a fleet, it is for another runner: leave it


# Asked once a job has verified and before it is recorded, with its id and digest. The fleet's answer is that it
# is `ours` now, that a live runner has it or has finished it (`taken`), or that its runner died (`abandoned`).
Claim = Callable[[str, str], Literal["ours", "taken", "abandoned"]]


@dataclass(frozen=True)
class Incoming:
    subject: str
    bodies: tuple[str, ...]  # the places where the signed text may be, likeliest first
    route: Mapping[str, str] = field(default_factory=dict)  # stored, and handed back with the reply
    claim: Claim | None = None  # set when other runners share this transport

    @classmethod
    def from_text(
        cls, content: bytes, route: Mapping[str, str] | None = None, claim: Claim | None = None
    ) -> "Incoming":
        subject, body = split_text(content.decode(errors="replace"))
        return cls(subject, (body,), route or {}, claim)


@dataclass(frozen=True)
class Outgoing:
    subject: Subject
    body: str
    route: Mapping[str, str] = field(default_factory=dict)
    reply_to: str | None = None  # from the signed request


class Preview(NamedTuple):
    """What a fleet needs to know of a sealed request in order to route it."""

    job_id: str  # for a query, the job that it asks about
    key: str  # the fingerprint
    audience: str
    needs_worker: bool


class Intake(Protocol):
    """The runner, as one transport sees it."""

    def accept(self, message: Incoming) -> Receipt:
        """Verify and record a message.

        If this raises, nothing was recorded: do not acknowledge the message, and let the error through.
        """

    def preview(self, message: Incoming) -> Preview | None:
        """Open a request and record nothing. None if `accept` would refuse it."""

    def retry_replies(self) -> None:
        """Make this transport's waiting replies due now: someone has come to collect."""

    def refuse(self, reason: Literal["too_large", "untrusted_sender", "unreadable"], detail: str) -> None:
        """Log and count a message that the transport itself turned away."""

    def alive(self) -> None:
        """Say that the transport works: after connecting, and after each poll or renewal."""

    def wait_for_worker(self, timeout: float) -> bool:
        """Whether a job accepted now would start at once."""


@runtime_checkable
class BulkIntake(Protocol):
    """An intake that can record several messages with one write to the disk."""

    def accept_all(self, messages: Sequence[Incoming]) -> None:
        """Accept messages in order.

        If this raises, acknowledge none: those that were recorded are known when they come again.
        """


@dataclass(frozen=True)
class TransportContext:
    """What a transport is built from."""

    settings: Settings  # without the signing keys
    kv: KeyValueStore  # its own durable values
    events: Events
    # For each key, 32 bytes derived from it for the named purpose. They cannot sign or open a message.
    derive: Callable[[str], list[bytes]]
    config_files: Sequence[Path] = ()  # which an extension's code must not name
    login_holders: Callable[[], Sequence[str]] = tuple  # the keys that were given the mailbox's login


class Transport(ABC):
    """The runner's end of a transport.

    Building one checks its settings (ConfigError) and touches no network. One thread receives, and another sends.
    """

    @abstractmethod
    def receive(self, intake: Intake, stop: threading.Event) -> None:
        """Hand over messages until `stop` is set. After a TransportError it is called again, with back-off."""

    @abstractmethod
    def drain(self, intake: Intake, *, consume: bool) -> None:
        """Hand over what is waiting now, and return. Without `consume`, acknowledge nothing and change nothing."""

    @abstractmethod
    def send(self, message: Outgoing) -> None:
        """Send a reply, and return only once the other side has it. Raises TransportError or Undeliverable."""

    @abstractmethod
    def check(self) -> str:
        """For `pigeon doctor`, perhaps beside a running runner: say what works, or raise with the fix."""

    def wake(self) -> None:  # noqa: B027 - needed only where `receive` blocks on something other than `stop`
        """Make `receive` return. It is called from another thread, after `stop` is set."""

    def close(self) -> None:  # noqa: B027 - needed only where something stays open
        """Release connections. It is called after the last `send`."""


class BulkTransport(Transport):
    """A transport that can send several small replies in a moment, with less work than one at a time."""

    @abstractmethod
    def send_all(self, messages: Sequence[Outgoing]) -> None:
        """Like `send`. If this raises, any of them may have been sent, and all are sent again one at a time."""


class Channel(ABC):
    """A sender's end of a transport. It imports nothing that only Linux has."""

    reply_to: str | None = None  # an address that each request must sign, if its reply is to come to this channel

    @abstractmethod
    def post(self, subject: Subject, body: str) -> None:
        """Deliver a request, such that its reply cannot be missed. Raises TransportError."""

    @abstractmethod
    def replies(self, subject: Subject, timeout: float) -> Iterator[str]:
        """Yield bodies that came, or come in time, under this subject. Any may be forged or stale."""

    def close(self) -> None:  # noqa: B027 - needed only where something stays open
        """Release connections."""
