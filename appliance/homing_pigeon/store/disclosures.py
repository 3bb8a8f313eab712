"""What is remembered about a job's disclosure, and the budgets that its queries draw on."""

from typing import NamedTuple

from homing_pigeon.protocol.fields import View
from homing_pigeon.store.database import Database

HOUR = 3600


class DisclosureRecord(NamedTuple):
    seq: int
    view: View
    digest: str
    salt: str | None
    budget: int
    spent: int
    exit_code: int
    withheld: bool
    confinement: str
    partly_watched: bool


class DisclosureRecords:
    def __init__(self, db: Database) -> None:
        self._db = db

    def open(self, disclosed: DisclosureRecord) -> None:
        # It is synced together with the job's outcome.
        self._db.execute("REPLACE INTO disclosures VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", disclosed, synced=False)

    def find(self, seq: int) -> DisclosureRecord | None:
        row = self._db.row("SELECT * FROM disclosures WHERE seq = ?", (seq,))
        return None if row is None else DisclosureRecord(*row)

    def add_salt(self, seq: int, digest: str, salt: str) -> str:
        """Replace a plain digest with a salted one. Returns the salted digest that is in force."""
        self._db.execute(
            "UPDATE disclosures SET digest = ?, salt = ? WHERE seq = ? AND salt IS NULL", (digest, salt, seq)
        )
        return str(self._db.value("SELECT digest FROM disclosures WHERE seq = ?", (seq,)) or digest)

    def spend(self, seq: int, queries: int, ceiling: int) -> int:
        """Charge queries to a job's budget, and return what was left before.

        The charge is on disk before any answer exists, so a crash refunds nothing.
        """
        with self._db.transaction():
            left = self._db.value(
                "SELECT max(0, min(budget, ?) - spent) FROM disclosures WHERE seq = ?", (ceiling, seq)
            )
            self._db.execute("UPDATE disclosures SET spent = spent + ? WHERE seq = ?", (min(queries, left or 0), seq))
        return int(left or 0)

    def admit(self, key: str, hourly_limit: int, now: float) -> bool:
        """Count one follow-up against the key's hourly limit. Return False if the limit is reached."""
        with self._db.transaction():
            used = self._db.value("SELECT count(*) FROM follow_ups WHERE key = ? AND at > ?", (key, now - HOUR))
            if used >= hourly_limit:
                return False
            self._db.execute("INSERT INTO follow_ups VALUES (?, ?)", (key, now))
        return True

    def sweep(self, now: float) -> None:
        with self._db.transaction(synced=False):
            self._db.execute("DELETE FROM follow_ups WHERE at <= ?", (now - HOUR,))
            self._db.execute("DELETE FROM disclosures WHERE (SELECT swept FROM jobs WHERE seq = disclosures.seq)")
