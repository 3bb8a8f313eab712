"""Keeping an extension's program running, and what it prints within bounds."""

import logging
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from homing_pigeon.errors import Unavailable
from homing_pigeon.execution.backends.unsandboxed import start_unsandboxed
from homing_pigeon.execution.process import ProcessTree
from homing_pigeon.text import one_line
from homing_pigeon.threads import start_thread

log = logging.getLogger(__name__)

GRACE_SEC = 2
LINES_PER_MINUTE = 60
LINE_CHARS = 500
_READ_BYTES = 64 * 1024


@dataclass(frozen=True)
class ExtensionProgram:
    name: str
    argv: Sequence[str]
    env: Mapping[str, str] = field(repr=False)
    folder: Path
    secret: str | None = field(repr=False)


def keep_running(program: ExtensionProgram, prepare: Callable[[], object], stop: threading.Event) -> None:
    """Run a program, and restart it with back-off whenever it ends.

    Returns once `stop` is set and its whole process tree is gone.
    """
    starting = threading.Lock()
    running: set[ProcessTree] = set()
    output = _OutputLog(program)

    def run_once() -> None:
        prepare()
        reading, writing = os.pipe()
        with os.fdopen(reading, "rb") as pipe:
            with starting, os.fdopen(writing, "wb"):
                if stop.is_set():
                    return
                running.add(tree := start_unsandboxed(program.argv, program.env, program.folder, writing))
            log.info("extension %s started", program.name)
            output.drain(pipe)
        code = tree.wait().code
        with starting:
            running.clear()
        raise Unavailable(f"it ended with exit code {code}")

    thread = start_thread(f"extension {program.name}", run_once, retry_until=stop)
    stop.wait()
    with starting:
        trees = list(running)
    for tree in trees:
        tree.terminate()
        thread.join(GRACE_SEC)
        tree.kill()
    thread.join(GRACE_SEC)


class _OutputLog:
    def __init__(self, program: ExtensionProgram) -> None:
        self._program = program
        self._minute_ends = 0.0
        self._lines = 0

    def drain(self, pipe: BinaryIO) -> None:
        at_line_start = True
        while piece := pipe.readline(_READ_BYTES):
            if at_line_start and piece.strip():
                self._log(piece)
            at_line_start = piece.endswith(b"\n")

    def _log(self, line: bytes) -> None:
        if (now := time.monotonic()) > self._minute_ends:
            self._minute_ends, self._lines = now + 60, 0
        self._lines += 1
        name, secret = self._program.name, self._program.secret
        if self._lines <= LINES_PER_MINUTE:
            text = line.decode(errors="replace").rstrip()
            log.info("%s says: %s", name, one_line(text.replace(secret, "[its key]") if secret else text, LINE_CHARS))
        elif self._lines == LINES_PER_MINUTE + 1:
            log.warning("%s prints over %d lines a minute; the rest are not logged", name, LINES_PER_MINUTE)
