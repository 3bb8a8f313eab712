"""Counts over the stored records, for the exporter's gauges."""

from collections.abc import Iterator

from homing_pigeon.store.database import Database

_OPEN_JOBS = "SELECT count(*) FROM jobs WHERE state != 'finished' AND state"  # so worded, it uses the partial index

# name: (help, query)
_STORED = {
    "paused": ("1 while the owner has paused the box.", "SELECT count(*) FROM marks WHERE name = 'paused_at'"),
    "jobs_running": ("Jobs running now.", f"{_OPEN_JOBS} = 'started'"),
    "jobs_queued": ("Jobs waiting for a worker.", f"{_OPEN_JOBS} = 'received'"),
    "jobs_held": ("Jobs waiting for the owner's approval.", f"{_OPEN_JOBS} = 'held'"),
    "outbox_waiting": ("Replies waiting to be sent.", "SELECT count(*) FROM outbox WHERE due_at IS NOT NULL"),
    "outbox_given_up": ("Replies that are no longer retried.", "SELECT count(*) FROM outbox WHERE due_at IS NULL"),
    "outbox_oldest_age_seconds": (
        "How long the oldest waiting reply has waited.",
        "SELECT max(0, :now - min(queued_at)) FROM outbox WHERE due_at IS NOT NULL",
    ),
    "quarantine_jobs": ("Jobs in quarantine.", "SELECT count(*) FROM quarantine WHERE state = 'kept'"),
    "quarantine_bytes": ("Their size.", "SELECT sum(bytes) FROM quarantine WHERE state = 'kept'"),
    "oracle_lessons": ("Lessons in force.", "SELECT count(*) FROM lessons WHERE status NOT IN ('retired', 'lapsed')"),
}


def statistics(db: Database, now: float) -> Iterator[tuple[str, str, float]]:
    """Yield the name, meaning and current value of each count."""
    for name, (meaning, query) in _STORED.items():
        yield name, meaning, db.value(query, {"now": now}) or 0
