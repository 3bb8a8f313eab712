"""The runner's end: the folder transport on the channel's folders, with the extension's program kept running."""

import itertools
import json
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from homing_pigeon.atomic import write_atomically
from homing_pigeon.extensions.loading import Extension, ExtensionRefused, find_folder, load_extension, run_extension
from homing_pigeon.protocol.framing import join_text
from homing_pigeon.threads import Thread, start_thread
from homing_pigeon.transports.extension.layout import REPLY_SUFFIX, REQUEST_SUFFIX, channel_folder, no_such_transport
from homing_pigeon.transports.folder.transport import FolderTransport
from homing_pigeon.transports.interface import Incoming, Intake, Outgoing, Transport, TransportContext, TransportError

STOP_WAIT_SEC = 10
PRUNE_EVERY_SEC = 3600


def open_transport(name: str, context: TransportContext) -> Transport:
    if find_folder(name, context.settings) is None:
        raise no_such_transport(name, context.settings)
    return ExtensionTransport(name, context)


class ExtensionTransport(FolderTransport):
    def __init__(self, name: str, context: TransportContext) -> None:
        self._name, self._channel = name, channel_folder(name, context.settings)
        super().__init__(self._channel / "inbox", self._channel / "outbox", context)
        self._config_files = context.config_files
        self._closing = threading.Event()  # not the runner's `stop`, since replies still leave after that
        self._program: Thread | None = None
        self._prune_at = 0.0

    def receive(self, intake: Intake, stop: threading.Event) -> None:
        if self._program is None:
            extension = self._admitted()
            placeholders = self._set_up_channel(extension)
            self._program = start_thread(
                f"extension {self._name}",
                lambda: run_extension(extension, placeholders, self._closing),
                retry_until=self._closing,
            )
        super().receive(intake, stop)

    def drain(self, intake: Intake, *, consume: bool) -> None:
        self._admitted()
        super().drain(intake, consume=consume)

    def send(self, message: Outgoing) -> None:
        self._prune_sent_replies()
        stem = message.route.get("name") or message.subject.ident
        content = join_text(message.subject, message.body).encode()
        for name in itertools.chain([stem], (f"{stem}.{number}" for number in itertools.count(2))):
            try:
                write_atomically(self._outbox / f"{name}{REPLY_SUFFIX}", content, replace=False)
                return
            except FileExistsError:
                continue
            except OSError as error:
                raise TransportError(f"cannot write to {self._outbox}: {error.strerror}") from None

    def check(self) -> str:
        return f"the extension {self._name} {self._admitted().manifest.version} is admitted; {super().check()}"

    def close(self) -> None:
        self._closing.set()
        if self._program:
            self._program.join(STOP_WAIT_SEC)

    def _read(self, path: Path, intake: Intake) -> Incoming | None:
        """Read a request, and note the file's name, which the reply will get."""
        dropped_as = path.name.split("-", 2)[-1]  # it has been renamed to `.taken-<random>-<name>`
        message = super()._read(path, intake)
        return message and replace(message, route={"name": dropped_as.removesuffix(REQUEST_SUFFIX)})

    def _prune_sent_replies(self) -> None:
        sent = self._outbox / "done"
        if time.monotonic() < self._prune_at or sent.is_symlink():
            return
        self._prune_at = time.monotonic() + PRUNE_EVERY_SEC
        cutoff = time.time() - max(self._settings.output_retention_days, 1) * 86_400
        for reply in sent.glob(f"*{REPLY_SUFFIX}"):
            with suppress(OSError):  # the extension may be tidying too
                if reply.lstat().st_mtime < cutoff:
                    reply.unlink()

    def _admitted(self) -> Extension:
        try:
            extension = load_extension(self._name, self._settings, "transport", self._config_files)
        except ExtensionRefused as refusal:  # this transport is down; the runner and the others are not
            raise TransportError(str(refusal)) from None
        if not extension.manifest.entry:
            raise TransportError(f"the extension {self._name} has no entry; add one to its manifest")
        return extension

    def _set_up_channel(self, extension: Extension) -> dict[str, str]:
        """Make the channel, and return what is filled into the entry."""
        self._prepare()
        for folder in (self._outbox / "done", self._channel / "data"):
            folder.mkdir(mode=0o700, exist_ok=True)
        runtime = {
            "api_version": 1,
            "name": self._name,
            "runner_id": self._settings.runner_id,
            "channel_dir": str(self._channel),
            "data_dir": str(self._channel / "data"),
            "max_job_bytes": self._settings.max_job_bytes,
            "tunables": extension.manifest.tunables,
        }
        write_atomically(self._channel / "runtime.json", json.dumps(runtime, indent=2).encode())
        return {"channel_dir": str(self._channel), "runtime_config": str(self._channel / "runtime.json")}
