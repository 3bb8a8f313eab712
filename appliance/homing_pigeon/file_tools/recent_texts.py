"""Keep the texts that a search has just read, since an assistant searches one project several times in a row.

A text is found by its file's identity, size and times, so a changed file is read again. Reading, and redacting, is
most of what a search costs.
"""

import os
import threading
import time
from collections.abc import Iterable

from homing_pigeon.threads import start_thread
from homing_pigeon.workspaces.files import version_of

MOST_FILE_BYTES = 256 * 1024
_MOST_BYTES = 32 * 1024 * 1024
_ENTRY_BYTES = 400  # what Python needs to hold an empty one
_KEPT_SEC = 120
# A disk's clock can be this coarse, so a file that is any newer could change again and keep its times.
_SETTLED_NS = 2_000_000_000


class RecentTexts:
    """Texts as a view shows them. `stamp` names the redaction rules, and is empty under `full`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._texts: dict[str, dict[object, bytes]] = {}  # by stamp, and then by the file's version
        self._bytes = 0

    def get(self, stamp: str, files: Iterable[os.stat_result]) -> list[bytes | None]:
        return list(map(self._texts.get(stamp, {}).get, map(version_of, files)))

    def add(self, stamp: str, status: os.stat_result, text: bytes, opened_ns: int) -> None:
        """Keep the text of a file that was opened at that time, if there is room."""
        if max(status.st_mtime_ns, status.st_ctime_ns) > opened_ns - _SETTLED_NS:
            return
        size = _ENTRY_BYTES + len(text)
        with self._lock:
            if self._bytes + size <= _MOST_BYTES:
                if not self._bytes:
                    start_thread("recent texts", self._forget_later)
                self._texts.setdefault(stamp, {})[version_of(status)] = text
                self._bytes += size

    def _forget_later(self) -> None:
        time.sleep(_KEPT_SEC)
        with self._lock:
            self._texts, self._bytes = {}, 0


recent_texts = RecentTexts()
