"""A process that is imagined, never started."""

import os
import posixpath
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from homing_pigeon.execution.environment import JobEnvironment
from homing_pigeon.execution.etc import JOB_UID
from homing_pigeon.oracle.opinion.files import Files
from homing_pigeon.oracle.opinion.status import Status
from homing_pigeon.oracle.syntax.escapes import UNKNOWN
from homing_pigeon.oracle.syntax.expansion import Budget

_MOST_STEPS = 60_000
_MOST_ROUNDS = 120
_MOST_PATH = 4096


class World:
    """What the processes of one job share."""

    def __init__(self, environment: JobEnvironment, start: Callable[["Process"], Status]) -> None:
        self.environment = environment
        self.start = start
        self.budget = Budget(_MOST_STEPS)
        self.files = Files(environment, self.budget)
        # Loops are followed round by round while these last, and then in one round with unknown values.
        self.rounds = _MOST_ROUNDS
        self.slept = 0.0
        self.serial = 4000
        self.serving = False
        self.git_identity = not environment.sandboxed
        self.installed_packages = False
        # Arguments of the programs that we know nothing about.
        self.unread: set[str] = set()

    @property
    def uid(self) -> str:
        return str(JOB_UID if self.environment.sandboxed else os.getuid())

    def next_number(self) -> str:
        self.serial += 1
        return str(self.serial)


@dataclass
class Input:
    """Standard input, which the processes that share it use up between them."""

    text: str = ""

    def drain(self) -> str:
        text, self.text = self.text, UNKNOWN * (UNKNOWN in self.text)
        return text


@dataclass
class Process:
    world: World
    argv: list[str]
    env: dict[str, str]
    cwd: str
    stdin: Input = field(default_factory=Input)
    stdout: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.argv[0].rpartition("/")[2]

    @property
    def args(self) -> list[str]:
        return self.argv[1:]

    @property
    def files(self) -> Files:
        return self.world.files

    def path(self, given: str) -> str:
        if given.startswith(UNKNOWN) or len(given) > _MOST_PATH:
            return f"{self.cwd}/{UNKNOWN}"
        return "/" + posixpath.normpath(posixpath.join(self.cwd, given or "the empty name")).lstrip("/")

    def kind(self, given: str) -> str:
        return self.files.at(self.path(given)).kind

    def need(self, given: str, kind: str = "") -> str:
        """The content, as far as it is known. Raises Failed if there is no such thing."""
        content = self.files.need(self.path(given), given, kind).content
        self.world.budget.spend(len(content) >> 7)
        return content

    def read(self, paths: Iterable[str]) -> str:
        """As a filter does: these files, or standard input if there are none."""
        stdin = ("-", "/dev/stdin")
        return "".join([self.stdin.drain() if path in stdin else self.need(path, "file") for path in paths or ["-"]])

    def write(self, given: str, content: str = UNKNOWN, append: bool = False) -> None:
        self.files.write(self.path(given), given, content, append)

    def say(self, text: str) -> None:
        self.world.budget.spend(len(text) >> 10)
        self.stdout.append(text)

    def blur(self) -> None:
        """Allow for a program that may make files where it runs, or wherever its arguments point."""
        self.files.blur(self.cwd)
        for arg in self.args[:32]:
            if "\n" not in arg and (path := arg.rpartition("=")[2]) and not path.startswith("-"):
                self.files.forget(self.path(path))

    def spawn(self, argv: list[str]) -> Status:
        return self.world.start(replace(self, argv=argv))

    def which(self, name: str) -> str | None:
        """A certain find comes before a file that an earlier command may have made."""
        search = "" if "/" in name else self.env.get("PATH", "/usr/local/bin:/usr/bin:/bin")
        self.world.budget.spend(search.count(":"))
        possible = None
        for folder in search.split(":") if UNKNOWN in name else self.world.environment.folders_to_search(search, name):
            entry = self.files.at(path := self.path(posixpath.join(folder, name)))
            if entry.kind == "file" and entry.executable:
                return path
            possible = possible or (path if entry.kind == "unknown" else None)
        return possible
