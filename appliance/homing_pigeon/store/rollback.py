"""Detect a ledger that has lost jobs, and refuse every job that it may have forgotten.

How many jobs have started, and the newest `issued_at` among them, is kept twice: in the database and in a file beside
it. If the file is ahead, the database was deleted, rebuilt or restored from a backup, and cannot say what has run.
"""

import logging
import os
import struct
import threading
import zlib
from pathlib import Path
from typing import NamedTuple

from homing_pigeon.atomic import write_atomically
from homing_pigeon.protocol.fields import format_time
from homing_pigeon.store.database import Database, StoreError
from homing_pigeon.store.kv import KeyValueStore
from homing_pigeon.system import fs
from homing_pigeon.system.disk import sync

log = logging.getLogger(__name__)

FILE_NAME = "newest-job"
_VERSION = 1
_LAYOUT = struct.Struct("!BQd")  # the version and a Tally; their CRC-32 follows


class Tally(NamedTuple):
    """How many jobs have started, and the newest `issued_at` among them."""

    starts: int = 0
    newest: float = 0

    def pack(self) -> bytes:
        fields = _LAYOUT.pack(_VERSION, *self)
        return fields + zlib.crc32(fields).to_bytes(4)


def read_tally(base_dir: Path) -> Tally | None:
    """Read the tally beside the database, or None if there is no file. Raises StoreError if it is damaged."""
    file = base_dir / FILE_NAME
    try:
        content = file.read_bytes()
    except FileNotFoundError:
        return None
    if len(content) > _LAYOUT.size and (tally := Tally(*_LAYOUT.unpack_from(content)[1:])).pack() == content:
        return tally
    raise StoreError(f"{file} is damaged. Run `pigeon recover`.")


class RollbackGuard:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._kv = KeyValueStore(db, "ledger.")
        self._file = db.path.with_name(FILE_NAME)
        self._lock = threading.Lock()
        self._written = read_tally(db.path.parent) or Tally()

    def check_ledger(self) -> None:
        """Compare the ledger with the file. Call it at each start, before any job is taken up again."""
        recorded = self._recorded()
        if self._written.starts > recorded.starts:
            log.warning("the ledger has lost jobs; none issued up to %s will run", format_time(self._written.newest))
            self.distrust_ledger(self._written)
        elif recorded.starts:
            self._write(recorded)

    def distrust_ledger(self, tally: Tally) -> None:
        """Treat every job issued up to the tally's time as one that may have run."""
        with self._db.transaction():
            # A waiting job may have run since its row was written. Calling it interrupted is safe; running it is not.
            self._db.execute(
                "UPDATE jobs SET state = 'started' WHERE state IN ('received', 'held') AND issued_at <= ?",
                (tally.newest,),
            )
            self.forget_until(tally.newest)
            self._kv.set("tally", tally)

    def hides(self, issued_at: float) -> bool:
        """Whether a job issued at this time may have run and been forgotten."""
        return bool(issued_at <= self._kv.get("horizon", 0))

    def forget_until(self, issued_at: float) -> None:
        self._kv.set("horizon", max(issued_at, self._kv.get("horizon", 0)))

    def note_start(self, issued_at: float) -> None:
        """Count a job's start. Call it in the transaction that marks the job as started."""
        with self._db.transaction():
            before = self._recorded()
            tally = Tally(before.starts + 1, max(before.newest, issued_at))
            self._kv.set("tally", tally)
            self._db.after_commit(lambda: self._write(tally))

    def _recorded(self) -> Tally:
        return Tally(*self._kv.get("tally", ()))

    def _write(self, tally: Tally) -> None:
        """Write the tally in place, which needs no room on the disk.

        Only a newer time is synced, so that a burst shares one sync.
        """
        with self._lock:
            if tally <= self._written:
                return
            try:
                descriptor = fs.open(self._file, os.O_WRONLY)
            except FileNotFoundError:
                write_atomically(self._file, tally.pack())
            else:
                try:
                    os.write(descriptor, tally.pack())
                    if tally.newest > self._written.newest:
                        sync(descriptor)
                finally:
                    os.close(descriptor)
            self._written = tally
