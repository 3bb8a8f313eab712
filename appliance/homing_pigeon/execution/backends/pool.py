"""A pool of sandboxes made ahead of time, since making one is most of what a short job costs.

An assistant's next command is mostly like its last, so each job leaves a request for one more sandbox with its setup.
One for a plain shell script is always kept. Each sandbox is used once, and only by a job that would have got its equal.
"""

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from homing_pigeon.execution.backends.bubblewrap import SandboxedProcess
from homing_pigeon.execution.backends.cgroups import CgroupTree
from homing_pigeon.execution.backends.ready import ReadySandbox, SandboxSetup
from homing_pigeon.execution.builder import SCRIPT_DIR, WORKDIR, SandboxBuilder
from homing_pigeon.execution.environment import JobEnvironment
from homing_pigeon.execution.process import LaunchError, PipedProcess
from homing_pigeon.workspaces.workdir import Workdir

_LULL_SEC = 0.02
_HURRY_WITHIN_SEC = 0.06  # jobs this close together leave no time for a lull
_MOST_SETUPS = 3  # besides the plain one
_MOST_OF_ONE = 4
_MOST_PLAIN_IN_A_HURRY = 16  # any other may hold a waiting Python, of several megabytes
_SURPLUS_KEPT_SEC = 1
_SETUP_KEPT_SEC = 120  # not for ever, since the owner cannot unmount a disk that a sandbox is using


@dataclass(eq=False)
class _Stock:
    """The sandboxes with one setup."""

    setup: SandboxSetup
    ready: deque[ReadySandbox] = field(default_factory=deque)  # oldest first
    wanted: int = 1
    asked_at: float = 0


class SandboxPool:
    def __init__(self, builder: SandboxBuilder, cgroups: CgroupTree | None) -> None:
        self._builder, self._cgroups = builder, cgroups
        workdir = Workdir(builder.folder, builder.folder / "work")
        plain = SandboxSetup.of(("sh", f"{WORKDIR}/script"), builder.system_environment(workdir), WORKDIR)
        self._plain = _Stock(plain)
        self._plain.wanted = int(builder.shows_only_the_system)
        self._lock = threading.Lock()
        self._stocks = [self._plain]
        self._used: deque[ReadySandbox] = deque()
        self._numbers = itertools.count()
        self._jobs_waiting: Callable[[], int] = int
        self._asked = threading.Event()
        self._in_a_hurry = False

    def keep_ready(self, jobs_waiting: Callable[[], int]) -> None:
        """Make the sandboxes that are wanted, and end those that no longer are. It never returns.

        The kernel ends a sandbox with the thread that made it, so this needs a thread of its own.
        """
        self._jobs_waiting = jobs_waiting
        while True:
            while self._used:
                self._used.popleft().close()
            wait_sec = self._drop_unwanted()
            for stock in list(self._stocks):
                while len(stock.ready) < stock.wanted:
                    self._make(stock)
            if self._asked.wait(wait_sec):
                if not (self._in_a_hurry or jobs_waiting()):
                    time.sleep(_LULL_SEC)  # let the job that took one, and its reply, have the processor
                self._asked.clear()

    @contextmanager
    def take(
        self, argv: Sequence[str], environment: JobEnvironment, workdir: Workdir
    ) -> Iterator[PipedProcess[SandboxedProcess] | None]:
        """Give a ready sandbox, if one equals what this job would get. Its folder becomes the script's folder."""
        setup = SandboxSetup.of(argv, environment, SCRIPT_DIR if workdir.lasting else WORKDIR)
        stock, taken = self._take(setup, workdir)
        self._ask_if_low(stock)
        try:
            yield taken.process if taken else None
        finally:
            if taken:
                self._used.append(taken)
                self._ask_if_low(stock)

    def _take(self, setup: SandboxSetup, workdir: Workdir) -> tuple[_Stock | None, ReadySandbox | None]:
        with self._lock:
            if (stock := next((each for each in self._stocks if each.setup == setup), None)) is None:
                if not _can_be_shared(setup, workdir):
                    return None, None
                self._stocks.append(stock := _Stock(setup))
            self._in_a_hurry = time.monotonic() < stock.asked_at + _HURRY_WITHIN_SEC
            most = _MOST_PLAIN_IN_A_HURRY if self._in_a_hurry and stock is self._plain else _MOST_OF_ONE
            # Jobs in one workspace never overlap, so one sandbox is enough for them.
            stock.wanted = 1 if workdir.lasting else min(most, 1 + self._jobs_waiting())
            stock.asked_at = time.monotonic()
            return stock, self._take_oldest(stock, workdir.script_folder)

    def _ask_if_low(self, stock: _Stock | None) -> None:
        """A large stock is filled only when it is half gone, since making several in a row takes less work."""
        if stock and (stock.wanted <= _MOST_OF_ONE or 2 * len(stock.ready) <= stock.wanted):
            self._asked.set()

    def _take_oldest(self, stock: _Stock, script_folder: Path) -> ReadySandbox | None:
        if not stock.ready:
            return None
        oldest = stock.ready[0]
        if not oldest.is_set_up():
            if oldest.process.tree.has_ended():
                stock.ready.popleft().discard()
        elif not oldest.is_current():
            stock.ready.popleft().discard()
        else:
            with suppress(OSError):  # the script's folder is not empty: the job was sent files
                oldest.folder.rename(script_folder)
                if not self._jobs_waiting():  # in a burst, the pool's thread has no time for that
                    oldest.keep_namespace()
                return stock.ready.popleft()
        return None

    def _make(self, stock: _Stock) -> None:
        folder = self._builder.folder / f"pool-{next(self._numbers)}"
        try:
            made = ReadySandbox(stock.setup, self._plain.setup, folder, self._builder, self._cgroups)
        except (LaunchError, OSError):  # the next such job makes its own, and reports any fault
            stock.wanted = 0
            with suppress(OSError):
                folder.rmdir()
            return
        with self._lock:
            stock.ready.append(made)

    def _drop_unwanted(self) -> float | None:
        """End the sandboxes of old setups, and what a burst left over. Returns the seconds until the next such look."""
        now, unwanted = time.monotonic(), list[ReadySandbox]()
        with self._lock:
            latest = sorted(self._stocks[1:], key=lambda stock: -stock.asked_at)[:_MOST_SETUPS]
            kept = [self._plain, *(stock for stock in latest if now < stock.asked_at + _SETUP_KEPT_SEC)]
            for stock in self._stocks:
                if now >= stock.asked_at + _SURPLUS_KEPT_SEC or stock not in kept:
                    stock.wanted = min(stock.wanted, int(stock in kept))
                    unwanted += [stock.ready.popleft() for _ in range(len(stock.ready) - stock.wanted)]
            self._stocks = kept
            due = [stock.asked_at + _SETUP_KEPT_SEC for stock in kept[1:]]
            due += [stock.asked_at + _SURPLUS_KEPT_SEC for stock in kept if max(stock.wanted, len(stock.ready)) > 1]
        for each in unwanted:
            each.discard()
        return min(due) - now if due else None


def _can_be_shared(setup: SandboxSetup, workdir: Workdir) -> bool:
    """False if the sandbox holds something of this one job's: a runbook's /tmp, a certificate, a service's ports."""
    own = f"{workdir.job_folder}/"
    environment = setup.environment
    return not environment.services and not any(str(mount.source).startswith(own) for mount in environment.mounts)
