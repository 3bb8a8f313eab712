"""A sender's end of the folder transport: it writes a request into the inbox, and waits for a file in the outbox."""

import os
import secrets
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from homing_pigeon.atomic import staged_path, sync_folder, write_atomically
from homing_pigeon.config.settings import Settings
from homing_pigeon.protocol.framing import Subject, join_text, parse_subject, split_text
from homing_pigeon.system import fs
from homing_pigeon.system.disk import sync, write_all
from homing_pigeon.transports.folder.arrivals import Arrivals
from homing_pigeon.transports.folder.layout import folders, reply_paths
from homing_pigeon.transports.interface import Channel, TransportError


def open_channel(_name: str, settings: Settings, _derive: Callable[[str], bytes]) -> Channel:
    return FolderChannel(*folders(settings))


class FolderChannel(Channel):
    def __init__(self, inbox: Path, outbox: Path) -> None:
        self._inbox, self._outbox = inbox, outbox
        self._arrivals = Arrivals(outbox)

    def post(self, subject: Subject, body: str) -> None:
        name = f"{subject.verb}-{subject.ident}-{secrets.token_hex(4)}.job.txt"
        try:
            _publish(self._inbox / name, join_text(subject, body).encode())
        except OSError as error:
            raise TransportError(
                f"Cannot write to {self._inbox}: {error.strerror}. The runner makes it when it first starts."
            ) from None

    def replies(self, subject: Subject, timeout: float) -> Iterator[str]:
        began = time.monotonic()
        for path in reply_paths(self._outbox, subject.ident):
            if not self._arrivals.wait_for(path, began, timeout):
                return
            with open(path, encoding="utf-8", errors="replace", opener=fs.open) as file:
                line, body = split_text(file.read())
            if parse_subject(line) == subject:
                yield body

    def close(self) -> None:
        self._arrivals.close()


def _publish(path: Path, content: bytes) -> None:
    """Put a request in place, and sync it while the runner is already reading it.

    A power cut before this returns can leave part of it, which does not verify and so is never run.
    """
    if os.name != "posix":  # Windows cannot rename a file that is open
        write_atomically(path, content, 0o644)
        return
    descriptor = os.open(staged := staged_path(path), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        write_all(descriptor, content)
        os.fchmod(descriptor, 0o644)
        staged.rename(path)
        sync(descriptor)
    except BaseException:
        staged.unlink(missing_ok=True)
        raise
    finally:
        os.close(descriptor)
    sync_folder(path.parent)
