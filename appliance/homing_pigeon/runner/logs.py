"""The runner's log: one line for each event, whatever a sender put in it."""

import logging
import sys
from collections.abc import Callable, Collection

from homing_pigeon.text import one_line, printable

_SHORTEST_SECRET = 6


class _LineFormatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__(datefmt="%Y-%m-%d %H:%M:%S")
        self._secrets: list[str] = []

    def add_secrets(self, secrets: Collection[str]) -> None:
        long_enough = (secret for secret in secrets if len(secret) >= _SHORTEST_SECRET)
        self._secrets = sorted({*self._secrets, *long_enough}, key=len, reverse=True)

    def format(self, record: logging.LogRecord) -> str:
        level = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
        line = f"{self.formatTime(record, self.datefmt)} {level}{one_line(self._hide(record.getMessage()))}"
        if record.exc_info:
            line += "\n" + printable(self._hide(self.formatException(record.exc_info)))
        return line

    def _hide(self, text: str) -> str:
        """Replace known secrets. Our own messages hold none; this is for what a server or a library echoes."""
        for secret in self._secrets:
            text = text.replace(secret, "[secret]")
        return text


def start_logging(secrets: Collection[str]) -> Callable[[Collection[str]], None]:
    """Send the log to stderr. Return a function that adds to the secrets that are kept out of it."""
    logging.logProcesses = logging.logThreads = logging.logMultiprocessing = False  # not in our lines, and not free
    logging._srcfile = None  # nor is the caller; the logging manual gives this as the switch
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(formatter := _LineFormatter())
    formatter.add_secrets(secrets)
    ours = logging.getLogger("homing_pigeon")
    ours.addHandler(handler)
    ours.setLevel(logging.INFO)
    ours.propagate = False
    logging.getLogger().addHandler(logging.NullHandler())  # libraries log URLs, and URLs hold tokens
    return formatter.add_secrets
