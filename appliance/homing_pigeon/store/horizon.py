"""The time before which the ledger may have forgotten a job. Nothing issued by then can run.

The newest `issued_at` of any job that started is kept twice: in the database and in a file beside it. If the file
is ahead, the database was deleted, rebuilt or restored from a backup, and cannot say what has run.
"""

import logging
import threading

from homing_pigeon.atomic import write_atomically
from homing_pigeon.protocol.fields import format_time
from homing_pigeon.store.database import Database, StoreError
from homing_pigeon.store.marks import Marks

log = logging.getLogger(__name__)

FILE_NAME = "newest-job"


class Horizon:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._marks = Marks(db, "ledger.")
        self._file = db.path.with_name(FILE_NAME)
        self._lock = threading.Lock()
        try:
            self._newest = float(self._file.read_text())
        except FileNotFoundError:
            self._newest = 0
        except ValueError:
            raise StoreError(f"{self._file} is damaged. Run `pigeon recover`.") from None

    def check_ledger(self) -> None:
        if self._newest > self._marks.get("newest", 0):
            log.warning("the ledger has lost jobs; none issued up to %s will run", format_time(self._newest))
            self.forget_until(self._newest)
            self._marks.set("newest", self._newest)

    def hides(self, issued_at: float) -> bool:
        return bool(issued_at <= self._marks.get("horizon", 0))

    def forget_until(self, issued_at: float) -> None:
        self._marks.set("horizon", max(issued_at, self._marks.get("horizon", 0)))

    def note_start(self, issued_at: float) -> None:
        """Call before the job's process exists. It writes only when `issued_at` is the newest yet."""
        with self._lock:
            if issued_at > self._newest:
                self._marks.set("newest", issued_at)
                write_atomically(self._file, repr(issued_at).encode())
                self._newest = issued_at
