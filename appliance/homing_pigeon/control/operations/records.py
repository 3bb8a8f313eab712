"""Read the box's records other than jobs and alerts: the Oracle's scores, refusals, the outbox and quarantine."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from homing_pigeon.control.ids import whole_id
from homing_pigeon.control.registry import Control, Limit, operation_without_settings
from homing_pigeon.errors import UsageError
from homing_pigeon.store import audit, learning
from homing_pigeon.store.outbox import Outbox

Row = dict[str, Any]

_FILES_NAMED = 200


@dataclass(frozen=True)
class OracleRecord:
    """How good the Oracle's predictions have been."""

    tally: Row
    accuracy: float | None  # None until a prediction has been scored
    misses: list[Row]
    lessons: list[Row]


@operation_without_settings
def oracle(control: Control, limit: Limit = 10) -> OracleRecord:
    tally = learning.tally(control.db)
    scored = tally["correct"] + tally["wrong"]
    accuracy = tally["correct"] / scored if scored else None
    return OracleRecord(tally, accuracy, learning.misses(control.db, limit), learning.lessons(control.db)[:limit])


@operation_without_settings
def predictions(control: Control) -> list[Row]:
    """Every prediction that is still kept."""
    return list(learning.calls(control.db))


@operation_without_settings
def refusals(control: Control, limit: Limit = 50) -> list[Row]:
    """Refused messages and the owner's own acts, newest first."""
    return audit.latest(control.db, limit)


@operation_without_settings
def outbox(control: Control) -> list[Row]:
    """The replies that wait to be sent, and those that were given up."""
    return Outbox(control.db).listing()


@operation_without_settings
def retry_replies(control: Control, job_id: str | None = None) -> int:
    """Send one job's unsent replies again now, or everyone's. Returns how many."""
    count = Outbox(control.db).retry(job_id and whole_id(control.db, job_id))
    if job_id and not count:
        raise UsageError(f"No reply for {job_id} is in the outbox. See `pigeon inspect outbox`.")
    control.apply()
    return count


@operation_without_settings
def quarantined(control: Control, limit: Limit = 50) -> list[Row]:
    """The jobs that crossed a tripwire, newest first."""
    from homing_pigeon.oracle.watch.quarantine import Quarantine

    return Quarantine(control.db).entries(limit)


@operation_without_settings
def quarantine_entry(control: Control, job_id: str) -> Row:
    """What one such job did, with the names of the files that were kept."""
    from homing_pigeon.oracle.watch.quarantine import Quarantine
    from homing_pigeon.workspaces.trees import walk

    entry = Quarantine(control.db).entry(whole_id(control.db, job_id))
    if entry["state"] == "kept":
        files = (found for found in walk(entry["path"]) if not found.is_dir(follow_symlinks=False))
        entry["files"] = sorted(str(Path(file.path).relative_to(entry["path"])) for file in islice(files, _FILES_NAMED))
    return entry


@operation_without_settings
def release(control: Control, job_id: str, into: Path) -> Path:
    """Move a job's outputs out of quarantine, into a folder that is given as an absolute path. Returns their place."""
    from homing_pigeon.oracle.watch.quarantine import Quarantine

    if not into.is_absolute():
        raise UsageError("Give the folder as an absolute path.")
    job_id = whole_id(control.db, job_id)
    target = Quarantine(control.db).release(job_id, into)
    control.audit("released", job_id, f"to {target}")
    return target
