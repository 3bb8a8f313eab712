"""Opening the database, migrating it forward, and transactions that threads can share."""

import json
import sqlite3
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NoReturn

from homing_pigeon.errors import Unavailable
from homing_pigeon.store.lock import holds_runner_lock, sole_runner

FILE_NAME = "pigeon.db"
MIGRATIONS = Path(__file__).with_name("migrations")

Parameters = Sequence[Any] | Mapping[str, Any]

_ADVICE = {
    "SQLITE_FULL": "Free some disk space; nothing that was acknowledged is lost.",
    "SQLITE_IOERR": "Check that the disk has room and is healthy.",
    "SQLITE_READONLY": "Make the state folder writable by this user, or change base_dir.",
    "SQLITE_CANTOPEN": "Make the state folder writable by this user, or change base_dir.",
    "SQLITE_BUSY": "Another program holds it; close that program.",
    "SQLITE_CORRUPT": "It is damaged. Stop the runner and run `pigeon recover`.",
    "SQLITE_NOTADB": "It is damaged. Stop the runner and run `pigeon recover`.",
}


class StoreError(Unavailable):
    """The database cannot be read or written now."""


class Database:
    """One connection behind one lock. A statement outside a transaction commits alone, and is synced."""

    def __init__(self, base_dir: Path) -> None:
        self.path = base_dir.resolve() / FILE_NAME
        self._lock = threading.RLock()
        self._after_commit: list[Callable[[], object]] = []
        self._synced = True  # as the connection is set now
        try:
            base_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self.path.exists():  # closing any descriptor of an open database would drop SQLite's locks
                self.path.touch(mode=0o600)
        except OSError as error:
            advice = _ADVICE["SQLITE_READONLY"]
            raise StoreError(f"Cannot use the state folder {base_dir}: {error.strerror}. {advice}") from None
        try:
            self._connection = sqlite3.connect(self.path, timeout=10, isolation_level=None, check_same_thread=False)
            self._connection.row_factory = sqlite3.Row
            self._connection.create_function("is_json", 1, _is_json)
            self._connection.executescript(
                "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                "PRAGMA fullfsync = ON;"  # only macOS needs it
                "PRAGMA foreign_keys = ON; PRAGMA cache_size = -512; PRAGMA journal_size_limit = 8388608"
            )
        except sqlite3.DatabaseError as error:
            self._explain(error)
        self._migrate()

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def rows(self, sql: str, parameters: Parameters = ()) -> list[sqlite3.Row]:
        try:
            with self._lock:
                if not sql.startswith("SELECT"):
                    self._set_synced(True)
                return self._connection.execute(sql, parameters).fetchall()
        except sqlite3.DatabaseError as error:
            self._explain(error)

    def row(self, sql: str, parameters: Parameters = ()) -> sqlite3.Row | None:
        return next(iter(self.rows(sql, parameters)), None)

    def value(self, sql: str, parameters: Parameters = ()) -> Any:
        """The first column of the first row, or None."""
        row = self.row(sql, parameters)
        return None if row is None else row[0]

    def execute(self, sql: str, parameters: Parameters = (), *, synced: bool = True) -> int:
        """Run a statement, and return the number of rows that it changed. `synced` is as for `transaction`."""
        try:
            with self._lock:
                self._set_synced(synced)
                return self._connection.execute(sql, parameters).rowcount
        except sqlite3.DatabaseError as error:
            self._explain(error)

    @contextmanager
    def transaction(self, *, synced: bool = True) -> Iterator[None]:
        """Run the block in a transaction, or in the caller's if there is one.

        Unsynced work can be lost to a power cut, but not to a crash.
        """
        with self._lock:
            if self._connection.in_transaction:
                yield
                return
            try:
                self.execute("BEGIN IMMEDIATE", synced=synced)
                yield
                self.execute("COMMIT")
            finally:
                committed, self._after_commit = self._after_commit, []
                self._connection.rollback()
        with ExitStack() as actions:  # all run, in order, even if one fails
            for action in reversed(committed):
                actions.callback(action)

    @property
    def is_synced(self) -> bool:
        """Whether the current transaction will be synced. One that is inside another has no say in that."""
        return self._synced

    def after_commit(self, action: Callable[[], object]) -> None:
        """Run an action once the current transaction has committed, outside the lock.

        After a rollback it never runs.
        """
        self._after_commit.append(action)

    def _set_synced(self, synced: bool) -> None:
        """Choose how the next commit is made. Within a transaction, the choice of its start holds."""
        if synced != self._synced and not self._connection.in_transaction:
            self._connection.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
            self._synced = synced

    def _version(self, newest: int) -> int:
        if (version := int(self.value("PRAGMA user_version"))) > newest:
            raise StoreError(f"{self.path} was written by a newer Homing Pigeon. Upgrade this one.")
        return version

    def _migrate(self) -> None:
        """Bring the schema up to date.

        Only the holder of the runner's lock migrates, so the schema never changes under a running runner.
        """
        steps = {int(path.name.partition("_")[0]): path for path in sorted(MIGRATIONS.glob("*.sql"))}
        if self._version(max(steps)) == max(steps):
            return
        with ExitStack() as stack:
            try:
                if not holds_runner_lock(self.path.parent):
                    stack.enter_context(sole_runner(self.path.parent))
            except Unavailable:
                if self._version(max(steps)) == max(steps):  # the lock's holder has just done it
                    return
                raise StoreError(
                    f"An older Homing Pigeon is running on {self.path.parent}, and this command would change its"
                    " database under it. Nothing was done. Restart the runner to upgrade it, or stop it."
                ) from None
            stack.enter_context(self.transaction())
            version = self._version(max(steps))
            for number, path in steps.items():
                for statement in _statements(path.read_text("utf-8")) if number > version else ():
                    self.execute(statement)
            self.execute(f"PRAGMA user_version = {max(steps)}")

    def _explain(self, error: sqlite3.DatabaseError) -> NoReturn:
        family = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
        if str(error).startswith("Could not decode to UTF-8"):  # its message quotes the text, and has no code
            raise StoreError(f"Cannot use {self.path}: a text is garbled. {_ADVICE['SQLITE_CORRUPT']}") from None
        if family not in _ADVICE:
            raise error
        raise StoreError(f"Cannot use {self.path}: {error}. {_ADVICE[family]}") from None


def _is_json(raw: bytes) -> bool:
    """Whether bytes are valid JSON. SQLite's own `json_valid` passes broken UTF-8, and stops at a NUL."""
    try:
        json.loads(raw.decode())
    except (ValueError, AttributeError):
        return False
    return True


def _statements(script: str) -> Iterator[str]:
    """Split a script into statements. `executescript` would commit, and a migration must be all or nothing."""
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
