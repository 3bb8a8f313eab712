"""What every target can do, and the waiting and retrying that they share."""

import os
import re
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, ClassVar, TypeVar

from homing_pigeon.errors import PigeonError, Unavailable, UsageError
from pigeon_deploy import console
from pigeon_deploy.images import Architecture, Image
from pigeon_deploy.record import Config, DeploymentRecord

T = TypeVar("T")
LABEL = "pigeon-deploy"
EXPORTER_PORT = 9464
GATEWAY_PORT = 8787
BOX_HEALTH = ("pigeon", "health")
GATEWAY_HEALTH = ("curl", "--fail", "--silent", "--show-error", f"http://127.0.0.1:{GATEWAY_PORT}/healthz")
STATE_FOLDER = "/var/lib/pigeon"  # in the container
PAUSE_SEC = 2.0  # between polls of a cloud; Fly allows one request a second


class ReplyLost(Unavailable):
    """A request may or may not have been carried out."""


class Unhealthy(PigeonError):
    """The box was given an image and settings, and does not work with them."""


@dataclass(frozen=True)
class MachineChoices:
    """The owner's choices for a new machine. They are not recorded, because the machine keeps them."""

    region: str | None = None
    size: str | None = None
    memory_mb: int | None = None
    host_key: str | None = None

    def refuse_move(self, **facts: str) -> None:
        for flag, fact in facts.items():
            if getattr(self, flag) not in (None, fact):
                raise UsageError(f"It already exists with --{flag} {fact}. To change that, destroy it and start anew.")


@dataclass(frozen=True)
class Survey:
    architecture: Architecture
    running: str | None = None  # the version
    plan: list[str] = field(default_factory=list)  # what is yet to be made, in the owner's words


@dataclass(frozen=True)
class Resource:
    description: str
    bills: bool
    delete: Callable[[], object]


@dataclass(frozen=True)
class HealthReport:
    ok: bool
    report: str

    @property
    def paused(self) -> bool:
        return bool(re.search(r"\bpaused\b", self.report, re.IGNORECASE))


@dataclass(frozen=True)
class RemoteCommand:
    """A command for the deployed container, which gets this process's input and output."""

    words: list[str]
    input: IO[bytes] | None = None  # in place of this process's
    output: IO[bytes] | None = None  # likewise
    needs_stream: bool = False  # its input or output is binary, or its output is wanted before it ends

    @property
    def terminal(self) -> bool:
        return not (self.input or self.output) and sys.stdin.isatty() and sys.stdout.isatty()


class Target(ABC):
    title: ClassVar[str]
    blocked_mail_ports: ClassVar[frozenset[int]] = frozenset()
    needs_archive: ClassVar[bool] = True  # otherwise it pulls from a registry
    is_rented: ClassVar[bool] = True

    def __init__(self, record: DeploymentRecord, choices: MachineChoices) -> None:
        self.record, self.choices = record, choices

    @abstractmethod
    def survey(self) -> Survey:
        """Find out what exists and what is missing, without changing anything."""

    @abstractmethod
    def prepare(self) -> None:
        """Create whatever the survey found missing."""

    @abstractmethod
    def run(self, image: Image, config: Config) -> Image:
        """Have the box run `image` with `config`, and wait until it is healthy. Returns the image as deployed."""

    def roll_back(self, image: Image, config: Config) -> None:
        """Run what ran before the last `run`, which failed."""
        self.run(image, config)

    def finish_upgrade(self) -> None:  # noqa: B027 - not every target keeps anything
        """Delete what was kept for a rollback, now that the new image is proved to work."""

    @abstractmethod
    def capture(self, words: list[str], stdin: str = "") -> tuple[bool, str]:
        """Run a short command in the container. Returns whether it succeeded, and all that it printed."""

    @abstractmethod
    def attach(self, command: RemoteCommand) -> int:
        """Run a command in the container for the owner, and return its exit code."""

    def health(self) -> HealthReport:
        return HealthReport(*self.capture([*(GATEWAY_HEALTH if self.record.gateway else BOX_HEALTH)]))

    def stop_reason(self) -> str | None:
        """If the provider reports that the machine is stopped: why, and what to do about it."""
        return None

    def restart(self) -> None:
        """Restart the container, and wait until it is healthy."""
        console.step(f"Restarting {self.record.name}")
        self.restart_container()
        self.await_health()

    @abstractmethod
    def restart_container(self) -> None: ...

    def await_health(self) -> None:
        if not poll(lambda: self.health().ok, tries=45):
            raise Unhealthy(f"{self.record.name} did not become healthy: {self.health().report}")

    @abstractmethod
    def public_url(self) -> str:
        """Where assistants reach this deployment, if it is a gateway."""

    def gateway_command(self, bind: str) -> list[str]:
        assert self.record.gateway
        listen = ["--bind", bind, "--port", str(GATEWAY_PORT), "--url", self.public_url()]
        redirects = [f"--allow-redirect={address}" for address in self.record.gateway.redirects]
        return ["pigeon", "gateway", "run", "--queue", *listen, *redirects]

    @abstractmethod
    def resources(self) -> list[Resource]:
        """All that carries this deployment's label, in an order in which it can be deleted."""

    @abstractmethod
    def logs_command(self, scratch: Path, lines: int, *, follow: bool) -> list[str]: ...

    @abstractmethod
    def relay_command(self, scratch: Path, port: int) -> list[str]:
        """A command whose input and output are one connection to a loopback port of the box."""


def token_from(title: str, *variables: str) -> str:
    token = next(filter(None, (os.environ.get(name, "").strip() for name in variables)), None)
    token = token or console.ask(f"Your {title} API token", otherwise=f"Set {variables[0]}.", hidden=True)
    if not (token.isascii() and token.isprintable()):  # requests would quote it in its own complaint
        raise PigeonError(f"{variables[0]} holds a line break or a character that no token has. Copy it again.")
    return token


def poll(look: Callable[[], T | None], tries: int) -> T | None:
    """Call `look` up to `tries` times, with pauses. Returns its first true result, or None."""
    for remaining in reversed(range(tries)):
        if found := look():
            return found
        if remaining:
            time.sleep(PAUSE_SEC)
    return None


def ensure(what: str, find: Callable[[], T | None], create: Callable[[], T]) -> T:
    """Find a resource, or create it. A create is never sent twice, because that could buy two."""
    if found := find():
        return found
    console.step(f"Creating {what}")
    try:
        return create()
    except ReplyLost as lost:
        if found := poll(find, tries=10):
            return found
        raise ReplyLost(f"{lost} It may yet create {what}, and bill for it: look again with `status`.") from lost
