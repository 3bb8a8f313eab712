"""Summaries for a client that stays open and shows the whole box, such as the console."""

import time
from dataclasses import dataclass
from typing import Any

from homing_pigeon.control.ids import find_job
from homing_pigeon.control.key_powers import Power, powers_of
from homing_pigeon.control.operations import box, grants, keys
from homing_pigeon.control.registry import Control, operation, operation_without_settings
from homing_pigeon.store import overview

_MOST_WORKSPACES = 200
_MOST_PERIODS = 45
_PERIODS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 7 * 86_400}


@dataclass(frozen=True)
class BoxOverview:
    status: box.BoxStatus
    activity: str  # changes whenever the records do


@dataclass(frozen=True)
class JobFilters:
    """The values that the kept jobs can be filtered by."""

    keys: list[str]
    workspaces: list[str]


@dataclass(frozen=True)
class KeyHolder:
    key: keys.KeyEntry
    powers: list[Power]  # empty unless the key is active
    jobs: int  # how many the ledger holds
    last_job_at: float | None


@dataclass(frozen=True)
class AccuracyHistory:
    period: str  # such as "day"
    scores: list[tuple[float, int, int]]  # a period's start, and how many predictions in it were right and wrong


@operation_without_settings
def current(control: Control) -> BoxOverview:
    return BoxOverview(box.status(control), overview.activity_stamp(control.db))


@operation_without_settings
def job_filters(control: Control) -> JobFilters:
    return JobFilters(overview.key_names(control.db), overview.recent_workspaces(control.db, _MOST_WORKSPACES))


@operation_without_settings
def prediction(control: Control, job_id: str) -> dict[str, Any] | None:
    """What the Oracle predicted for a job, also where its sender was not told."""
    return overview.prediction_for(control.db, find_job(control.db, job_id).seq)


@operation
def key_holders(control: Control) -> list[KeyHolder]:
    """Every key, with what it may do in plain words, and its last use."""
    entries, settings = keys.list_keys(control).keys, control.settings
    use, ids = overview.use_by_principal(control.db), overview.principal_ids(control.db)
    in_force = {key.fingerprint: key for key in settings.keyring}
    all_grants, holders = grants.list_grants(control), []
    for entry in entries:
        key = in_force.get(entry.key_id) if entry.state == "active" else None
        jobs, last_job_at = use.get(ids.get(entry.key_id, entry.key_id), (0, None))
        granted = [f"{grant.host} (granted {grant.term})" for grant in all_grants if grant.key_name == entry.name]
        holders.append(KeyHolder(entry, list(powers_of(key, settings, granted)) if key else [], jobs, last_job_at))
    return holders


@operation_without_settings
def accuracy_history(control: Control) -> AccuracyHistory:
    """The Oracle's scores over time, in the shortest period that gives few enough points for a chart."""
    span = overview.scored_span(control.db)
    period = next((name for name, seconds in _PERIODS.items() if span < seconds * _MOST_PERIODS), "week")
    scores = overview.scores_by_period(control.db, _PERIODS[period], time.localtime().tm_gmtoff)
    return AccuracyHistory(period, scores)
