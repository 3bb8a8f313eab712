"""The runner's end: one file is one message."""

import os
import secrets
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path

from homing_pigeon.atomic import put_in_place, remove_unfinished, sync_folder
from homing_pigeon.errors import ConfigError
from homing_pigeon.folder_watch import FolderWatch
from homing_pigeon.protocol.framing import MAX_SUBJECT_CHARS, join_text
from homing_pigeon.system import fs
from homing_pigeon.transports.folder.layout import folders, reply_paths
from homing_pigeon.transports.interface import (
    BulkIntake,
    BulkTransport,
    Incoming,
    Intake,
    Outgoing,
    Transport,
    TransportContext,
    TransportError,
)

MAX_DONE_FILES = 5000
MAX_DONE_BYTES = 256 * 1024 * 1024
_PRUNE_EVERY_FILES = 2000  # each time, it looks at all that are kept
_PRUNE_EVERY_SEC = 3600
_BATCH_FILES = 32
_BATCH_BYTES = 256 * 1024
_TAKEN = ".taken-"


def open_transport(_name: str, context: TransportContext) -> Transport:
    inbox, outbox = folders(context.settings)
    if inbox.resolve() == outbox.resolve():
        raise ConfigError("transport_file: inbox_dir and outbox_dir are the same folder. Give each its own.")
    return FolderTransport(inbox, outbox, context)


class FolderTransport(BulkTransport):
    def __init__(self, inbox: Path, outbox: Path, context: TransportContext) -> None:
        self._inbox, self._outbox, self._done = inbox, outbox, inbox / "done"
        self._settings = context.settings
        self._watch: FolderWatch | None = None
        self._most_done_bytes = min(MAX_DONE_BYTES, context.settings.max_state_bytes // 10)
        self._prune_at, self._taken_files, self._taken_bytes = 0.0, 0, 0
        # A sender may write as soon as the runner says "ready". If this fails, `receive` says why and tries again.
        with suppress(TransportError):
            self._prepare()

    def receive(self, intake: Intake, stop: threading.Event) -> None:
        self._prepare()
        self._watch = watch = FolderWatch(self._inbox, portable=self._settings.portable)
        try:
            self._resume(intake)
            while not stop.is_set():
                intake.alive()
                for paths in _batches(watch.ready(min(self._settings.poll_interval_sec * 5, 120))):
                    if not stop.is_set():
                        self._take(paths, intake)
                        self._prune_now_and_then()
                self._prune_now_and_then()
        finally:
            watch.close()

    def drain(self, intake: Intake, *, consume: bool) -> None:
        self._prepare()
        if consume:
            self._resume(intake)
        watch = FolderWatch(self._inbox, portable=self._settings.portable)
        try:
            for paths in _batches(watch.ready(0)):
                if consume:
                    self._take(paths, intake)
                else:
                    self._hand_over(paths, intake)
            if consume:
                self._prune_now_and_then()
        finally:
            watch.close()

    def send(self, message: Outgoing) -> None:
        self.send_all([message])

    def send_all(self, messages: Sequence[Outgoing]) -> None:
        try:
            if not self._outbox.is_dir():
                self._outbox.mkdir(mode=0o700, parents=True, exist_ok=True)
            for message in messages:
                path = next(filterfalse(os.path.lexists, reply_paths(self._outbox, message.subject.ident)))
                put_in_place(path, join_text(message.subject, message.body).encode(), 0o644)
            sync_folder(self._outbox)
        except OSError as error:
            raise TransportError(f"cannot write to {self._outbox}: {error.strerror}") from None

    def check(self) -> str:
        self._prepare()
        return f"jobs in {self._inbox}, replies in {self._outbox}"

    def wake(self) -> None:
        if self._watch:
            self._watch.wake()

    def _prepare(self) -> None:
        for folder in (self._settings.base_dir, self._inbox, self._done, self._outbox):
            with suppress(OSError):  # the check below says it better
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not (folder.is_dir() and os.access(folder, os.R_OK | os.W_OK | os.X_OK)):
                raise TransportError(f"{folder} must be a folder that this user can read and write")
        if self._done.is_symlink():
            raise TransportError(f"{self._done} is a link, and old files in it are deleted; make it a real folder")

    def _take(self, paths: Sequence[Path], intake: Intake) -> None:
        # Renamed before it is read, so that a new file under the same name is never mistaken for this one.
        taken = []
        for place, path in enumerate(paths):
            name = f"{_TAKEN}{place:02}{secrets.token_hex(4)}-{os.fsdecode(os.fsencode(path.name)[-200:])}"
            with suppress(FileNotFoundError):
                fs.rename(path, renamed := path.with_name(name))
                taken.append(renamed)
        self._record(taken, intake)

    def _resume(self, intake: Intake) -> None:
        for taken in sorted(self._inbox.glob(f"{_TAKEN}*")):
            self._record([taken], intake)

    def _record(self, taken: Sequence[Path], intake: Intake) -> None:
        self._hand_over(taken, intake)
        for path in taken:
            unique = path.name.removeprefix(_TAKEN)
            original = self._done / unique.partition("-")[2]
            fs.rename(path, self._done / unique if os.path.lexists(original) else original)

    def _hand_over(self, paths: Sequence[Path], intake: Intake) -> None:
        messages = [message for path in paths if (message := self._read(path, intake))]
        if len(messages) > 1 and isinstance(intake, BulkIntake):
            intake.accept_all(messages)
        else:
            for message in messages:
                intake.accept(message)

    def _read(self, path: Path, intake: Intake) -> Incoming | None:
        self._taken_files += 1
        try:
            with os.fdopen(fs.open(path, os.O_RDONLY | fs.O_NOFOLLOW | fs.O_NONBLOCK), "rb") as file:
                size = os.fstat(file.fileno()).st_size
                self._taken_bytes += size
                if size <= self._settings.max_job_bytes + MAX_SUBJECT_CHARS:
                    return Incoming.from_text(file.read(size))
        except OSError as error:
            intake.refuse("unreadable", f"{path.name}: {error.strerror}")
        else:
            intake.refuse("too_large", f"{path.name} is over max_job_bytes ({self._settings.max_job_bytes})")
        return None

    def _prune_now_and_then(self) -> None:
        grown = self._taken_files >= _PRUNE_EVERY_FILES or self._taken_bytes > self._most_done_bytes / 2
        if not grown and time.monotonic() < self._prune_at:
            return
        self._prune_at, self._taken_files, self._taken_bytes = time.monotonic() + _PRUNE_EVERY_SEC, 0, 0
        self._prepare()
        remove_unfinished(self._inbox, before=time.time() - _PRUNE_EVERY_SEC)  # a sender was killed while it wrote
        cutoff = time.time() - max(self._settings.output_retention_days, 1) * 86_400
        with suppress(FileNotFoundError, IsADirectoryError):  # someone else is tidying too
            done = [(entry.stat(follow_symlinks=False), entry.path) for entry in os.scandir(self._done)]
            total = 0
            for count, (status, path) in enumerate(sorted(done, key=lambda item: -item[0].st_ctime)):
                total += status.st_size
                if status.st_ctime < cutoff or count >= MAX_DONE_FILES or total > self._most_done_bytes:
                    Path(path).unlink()
            for reply in self._outbox.glob("*.result*.txt") if self._outbox.parent == self._settings.base_dir else ():
                if reply.lstat().st_mtime < cutoff:
                    reply.unlink()


def _batches(paths: Sequence[Path]) -> Iterator[list[Path]]:
    """Group files into batches: small ones together, and a large one alone."""
    batch: list[Path] = []
    room = _BATCH_BYTES
    for path in paths:
        try:
            size = path.lstat().st_size
        except FileNotFoundError:
            continue
        if batch and (size > room or len(batch) == _BATCH_FILES):
            yield batch
            batch, room = [], _BATCH_BYTES
        batch.append(path)
        room -= size
    if batch:
        yield batch
