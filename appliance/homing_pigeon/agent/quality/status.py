"""What has been scored and spent so far. Nothing here loads a model's library, so `status` answers at once."""

import hashlib
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from homing_pigeon.agent.budget import DailyBudget
from homing_pigeon.agent.home import AgentHome
from homing_pigeon.agent.quality.store import open_store


def quality_status(home: AgentHome, limit: int) -> dict[str, Any]:
    requests, repairs = quality_budgets(home)
    with open_store(home) as store:
        return {
            **store.counts(),
            "requests_today": f"{requests.spent()} of {requests.limit}",
            "repairs_today": f"{repairs.spent()} of {repairs.limit}" if home.settings.quality.repair.folder else "off",
            "reviews": store.reviews(limit),
        }


def review_of(home: AgentHome, prefix: str) -> dict[str, Any]:
    with open_store(home) as store:
        (review,) = store.reviews(turn=store.find_turn(prefix))
    folder = candidate_folder(home, review["turn"])
    return review | {"repair_folder": str(folder) if folder.exists() else None}


def history_state(home: AgentHome) -> set[object]:
    """A value that changes whenever a pass could find new work: with a new turn or a new day."""
    state: set[object] = {time.gmtime()[:3]}
    for path in home.conversations.rglob("*.jsonl"):
        with suppress(FileNotFoundError):
            state.add((path, (status := path.stat()).st_mtime_ns, status.st_size))
    return state


def candidate_folder(home: AgentHome, turn: str) -> Path:
    return home.path / "repairs" / short_hash(turn)


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def quality_budgets(home: AgentHome) -> tuple[DailyBudget, DailyBudget]:
    """The budgets of requests and of repairs. They are apart from the assistant's, which they so cannot use up."""
    quality = home.settings.quality
    return (
        DailyBudget(home, "quality.requests_per_day", quality.requests_per_day),
        DailyBudget(home, "quality.repair.per_day", quality.repair.per_day),
    )


def summary(review: dict[str, Any]) -> str:
    """A review's scores in a few words, or why it has none."""
    scores = ((name, each["score"]) for name, each in review["scores"].items())
    words = (f"{name} {'-' if score is None else format(score, '.2f')}" for name, score in scores)
    return ", ".join(words) or review["note"] or ""
