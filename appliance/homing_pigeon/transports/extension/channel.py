"""A sender on the box itself, using an extension's folders. Reaching them from afar is the extension's own job."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from homing_pigeon.atomic import write_atomically
from homing_pigeon.config.settings import Settings
from homing_pigeon.protocol.framing import Subject, join_text, parse_subject, split_text
from homing_pigeon.transports.extension.layout import REPLY_SUFFIX, REQUEST_SUFFIX, channel_folder, no_such_transport
from homing_pigeon.transports.interface import Channel, TransportError


def open_channel(name: str, settings: Settings, derive: Callable[[str], bytes]) -> Channel:
    if not (channel_folder(name, settings).is_dir() or (settings.extensions_folder / name).is_dir()):
        raise no_such_transport(name, settings)
    return ExtensionChannel(channel_folder(name, settings))


class ExtensionChannel(Channel):
    def __init__(self, folder: Path) -> None:
        self._inbox, self._outbox = folder / "inbox", folder / "outbox"

    def post(self, subject: Subject, body: str) -> None:
        path = self._inbox / f"{_stem(subject.reply)}{secrets.token_hex(4)}{REQUEST_SUFFIX}"
        try:
            write_atomically(path, join_text(subject, body).encode())
        except OSError as error:
            raise TransportError(
                f"Cannot write to {self._inbox}: {error.strerror}. The runner makes it once it admits the extension."
            ) from None

    def replies(self, subject: Subject, timeout: float) -> Iterator[str]:
        began, seen = time.monotonic(), set[str]()
        while True:
            for folder in (self._outbox, self._outbox / "done"):  # the extension may have taken it already
                for path in folder.glob(f"{_stem(subject)}*{REPLY_SUFFIX}"):
                    with suppress(FileNotFoundError):
                        if path.name not in seen:
                            line, body = split_text(path.read_text(encoding="utf-8", errors="replace"))
                            seen.add(path.name)
                            if parse_subject(line) == subject:
                                yield body
            if (waited := time.monotonic() - began) >= timeout:
                return
            time.sleep(min(0.005 + waited / 20, 0.25))


def _stem(reply: Subject) -> str:
    return f"{reply.verb}-{reply.ident}-"
