"""The runner's end: one file is one message."""

import os
import secrets
import threading
import time
from contextlib import suppress
from pathlib import Path

from homing_pigeon.atomic import write_atomically
from homing_pigeon.errors import ConfigError
from homing_pigeon.folder_watch import FolderWatch
from homing_pigeon.protocol.framing import MAX_SUBJECT_CHARS, join_text
from homing_pigeon.transports.folder.layout import folders, reply_paths
from homing_pigeon.transports.interface import Context, Incoming, Intake, Outgoing, Transport, TransportError

MAX_DONE_FILES = 5000
MAX_DONE_BYTES = 256 * 1024 * 1024
_PRUNE_EVERY_FILES = 500
_PRUNE_EVERY_SEC = 3600
_TAKEN = ".taken-"


def open_transport(_name: str, context: Context) -> Transport:
    inbox, outbox = folders(context.settings)
    if inbox.resolve() == outbox.resolve():
        raise ConfigError("transport_file: inbox_dir and outbox_dir are the same folder. Give each its own.")
    return FolderTransport(inbox, outbox, context)


class FolderTransport(Transport):
    def __init__(self, inbox: Path, outbox: Path, context: Context) -> None:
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
        self._watch = watch = FolderWatch(self._inbox)
        try:
            self._resume(intake)
            while not stop.is_set():
                intake.alive()
                for path in watch.ready(min(self._settings.poll_interval_sec * 5, 120)):
                    if not stop.is_set():
                        self._take(path, intake)
                        self._prune_now_and_then()
                self._prune_now_and_then()
        finally:
            watch.close()

    def drain(self, intake: Intake, *, consume: bool) -> None:
        self._prepare()
        if consume:
            self._resume(intake)
        watch = FolderWatch(self._inbox)
        try:
            for path in watch.ready(0):
                (self._take if consume else self._hand_over)(path, intake)
            if consume:
                self._prune_now_and_then()
        finally:
            watch.close()

    def send(self, message: Outgoing) -> None:
        content = join_text(message.subject, message.body).encode()
        try:
            self._outbox.mkdir(mode=0o700, parents=True, exist_ok=True)
            for path in reply_paths(self._outbox, message.subject.ident):
                if not os.path.lexists(path):
                    write_atomically(path, content, 0o644)
                    return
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

    def _take(self, path: Path, intake: Intake) -> None:
        # Renamed before it is read, so that a new file under the same name is never mistaken for this one.
        taken = path.with_name(f"{_TAKEN}{secrets.token_hex(4)}-{os.fsdecode(os.fsencode(path.name)[-200:])}")
        try:
            path.rename(taken)
        except FileNotFoundError:
            return
        self._record(taken, intake)

    def _resume(self, intake: Intake) -> None:
        for taken in self._inbox.glob(f"{_TAKEN}*"):
            self._record(taken, intake)

    def _record(self, taken: Path, intake: Intake) -> None:
        self._taken_files += 1
        self._taken_bytes += taken.lstat().st_size
        self._hand_over(taken, intake)
        unique = taken.name.removeprefix(_TAKEN)
        original = self._done / unique.partition("-")[2]
        taken.rename(self._done / unique if os.path.lexists(original) else original)

    def _hand_over(self, path: Path, intake: Intake) -> None:
        limit = self._settings.max_job_bytes + MAX_SUBJECT_CHARS
        try:
            with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                size = os.fstat(file.fileno()).st_size
                content = file.read(size) if size <= limit else None
        except OSError as error:
            intake.refuse("unreadable", f"{path.name}: {error.strerror}")
            return
        if content is None:
            intake.refuse("too_large", f"{path.name} is over max_job_bytes ({self._settings.max_job_bytes})")
        else:
            intake.accept(Incoming.from_text(content))

    def _prune_now_and_then(self) -> None:
        grown = self._taken_files >= _PRUNE_EVERY_FILES or self._taken_bytes > self._most_done_bytes / 2
        if not grown and time.monotonic() < self._prune_at:
            return
        self._prune_at, self._taken_files, self._taken_bytes = time.monotonic() + _PRUNE_EVERY_SEC, 0, 0
        self._prepare()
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
