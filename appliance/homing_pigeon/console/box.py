"""The console's only way to the box: operations of the control API, with the box's secrets masked in every result."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from homing_pigeon.control.client import ControlClient, RunnerState
from homing_pigeon.control.operations import changes, masked, overview
from homing_pigeon.control.operations.box import BoxStatus
from homing_pigeon.control.registry import Control, describe_operation
from homing_pigeon.errors import PigeonError
from homing_pigeon.threads import start_thread

P = ParamSpec("P")
R = TypeVar("R")

_STALE_AFTER_SEC = 10  # for what the records do not show: the config, the owner's own files, and the clock
_REST_FACTOR = 9  # so that an open page keeps the runner comparing folders a tenth of the time at most


@dataclass(frozen=True)
class FolderSummary:
    """One folder under review."""

    name: str
    path: str = ""
    waiting: int = 0  # paths
    counts: str = ""
    fault: str | None = None  # why it cannot be read


@dataclass(frozen=True)
class BoxSnapshot:
    """What every page shows of the box."""

    runner: RunnerState
    status: BoxStatus
    moment: str  # changes whenever a page may have


class BoxReader:
    def __init__(self, config: Path | None) -> None:
        self._client = ControlClient(config, by="the console")
        self.state_folder = self._client.location.base_dir
        self.known_folders: list[FolderSummary] = []
        self._compared_at, self._rest_until = "", 0.0
        self._compared = threading.Event()  # clear while a comparison runs
        self._compared.set()
        self._lock = threading.Lock()

    def call(self, function: Callable[Concatenate[Control, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        operation = describe_operation(function)
        answer = self._client.call(masked.run, operation.name, operation.encode_arguments(*args, **kwargs))
        result: R = operation.decode_result(answer)
        return result

    def snapshot(self) -> BoxSnapshot:
        now = self.call(overview.current)
        runner = self._client.runner
        return BoxSnapshot(runner, now.status, f"{runner} {now} {time.time() // _STALE_AFTER_SEC}")

    def compare_folders(self, snapshot: BoxSnapshot, wait_sec: float | None = None) -> list[FolderSummary]:
        """The folders under review. A large one takes time, so after `wait_sec` the last answer is given."""
        with self._lock:
            rested = wait_sec is None or time.monotonic() > self._rest_until
            if self._compared_at != snapshot.moment and self._compared.is_set() and rested:
                self._compared_at = snapshot.moment
                self._compared.clear()
                start_thread("folders", self._compare)
        self._compared.wait(wait_sec)
        return self.known_folders

    def _compare(self) -> None:
        began = time.monotonic()
        try:
            self.known_folders = [self._summary(name) for name in self.call(changes.folders_under_review)]
        except PigeonError:  # the page's own calls meet the same fault, and show it
            self._compared_at = ""
        finally:
            self._rest_until = time.monotonic() + _REST_FACTOR * (time.monotonic() - began)
            self._compared.set()

    def _summary(self, name: str) -> FolderSummary:
        try:
            review = self.call(changes.diff, name)
        except PigeonError as error:
            return FolderSummary(name, fault=str(error))
        report = review.report
        return FolderSummary(name, review.path, len(report.files) + sum(report.unlisted.values()), report.counts())
