"""Daily counts that hold across restarts, and across the processes that share one home."""

from dataclasses import dataclass
from datetime import UTC, datetime

from homing_pigeon.agent.home import AgentHome
from homing_pigeon.errors import Unavailable

_SCHEMA = "CREATE TABLE IF NOT EXISTS spent (name TEXT, day TEXT, count INTEGER NOT NULL, PRIMARY KEY (name, day));"


class DailyLimitReached(Unavailable):
    """Today's allowance is used up."""


@dataclass(frozen=True)
class DailyBudget:
    """At most `limit` of something in a UTC day. `setting` names the limit in agent.json, and identifies the count."""

    home: AgentHome
    setting: str
    limit: int

    def charge(self, amount: int = 1) -> None:
        """Count `amount` before it is used. Past the limit it raises DailyLimitReached, and counts nothing."""
        with self.home.database("budgets.db", _SCHEMA) as db, db:
            (count,) = db.execute(
                "INSERT INTO spent VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET count = count + excluded.count"
                " RETURNING count",
                (self.setting, _today(), amount),
            ).fetchone()
            if count > self.limit:
                raise DailyLimitReached(
                    f"Today's limit of {self.limit} is reached ({self.setting} in agent.json)."
                    " It starts anew at 00:00 UTC."
                )

    def spent(self) -> int:
        with self.home.database("budgets.db", _SCHEMA) as db:
            row = db.execute("SELECT count FROM spent WHERE name = ? AND day = ?", (self.setting, _today())).fetchone()
        return row[0] if row else 0


def _today() -> str:
    return datetime.now(UTC).date().isoformat()
