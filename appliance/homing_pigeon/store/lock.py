"""The lock that allows only one runner on a state folder. The kernel drops it however its holder dies."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from homing_pigeon.errors import Unavailable
from homing_pigeon.system.disk import keep_private
from homing_pigeon.system.locks import lock

_NAME = "runner.lock"
_WAIT_SEC = 0.5  # `runner_is_running` holds the lock for an instant
_held: set[Path] = set()  # by this process


@contextmanager
def sole_runner(base_dir: Path) -> Iterator[None]:
    try:
        base_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (base_dir / _NAME).exists():
            keep_private(base_dir)
        descriptor = os.open(base_dir / _NAME, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise Unavailable(
            f"Cannot write to the state folder {base_dir}: {error.strerror}."
            " Make it writable by this user, or change base_dir."
        ) from None
    try:
        deadline = time.monotonic() + _WAIT_SEC
        while not _take(descriptor, shared=False):
            time.sleep(0.02)
            if time.monotonic() > deadline:
                raise Unavailable(f"Another runner is already running on {base_dir}. Stop it, or use another base_dir.")
        _held.add(base_dir.resolve())
        try:
            yield
        finally:
            _held.discard(base_dir.resolve())
    finally:
        os.close(descriptor)


def holds_runner_lock(base_dir: Path) -> bool:
    return base_dir.resolve() in _held


def runner_is_running(base_dir: Path) -> bool:
    try:
        with (base_dir / _NAME).open("rb") as file:
            return not _take(file.fileno(), shared=True)
    except FileNotFoundError:
        return False


def _take(descriptor: int, *, shared: bool) -> bool:
    try:
        lock(descriptor, shared=shared, wait=False)
    except BlockingIOError:
        return False
    return True
