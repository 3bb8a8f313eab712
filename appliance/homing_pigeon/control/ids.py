"""Let the owner name a job by the start of its id."""

from homing_pigeon.errors import UsageError
from homing_pigeon.protocol.framing import is_id
from homing_pigeon.store import job_lists
from homing_pigeon.store.database import Database
from homing_pigeon.store.jobs import JobRecord, Ledger
from homing_pigeon.text import one_line

_MOST_NAMED = 5


def whole_id(db: Database, typed: str) -> str:
    """The id that is `typed`, or else the only one that starts with it. If none does, the text itself.

    Raises UsageError if several do.
    """
    if not is_id(typed := typed.strip()):
        return one_line(typed, 200)
    ids = job_lists.ids_starting_with(db, typed, _MOST_NAMED + 1)
    if len(ids) > 1 and ids[0] != typed:
        more = " and more" if len(ids) > _MOST_NAMED else ""
        raise UsageError(f"Several jobs start with {typed}: {', '.join(ids[:_MOST_NAMED])}{more}. Give more of the id.")
    return next(iter(ids), typed)


def find_job(db: Database, typed: str) -> JobRecord:
    job_id = whole_id(db, typed)
    if (record := Ledger(db).find(job_id)) is None:
        raise UsageError(f"There is no job {job_id}. See `pigeon jobs`, and `pigeon inspect refusals`.")
    return record
