"""Turn incidents into few pages. The first is sent at once, and those that follow it are gathered in a digest."""

import json
import logging
import socket
import sqlite3
from collections.abc import Mapping

from homing_pigeon.config.settings import Settings
from homing_pigeon.context import AppContext
from homing_pigeon.disclosure.redaction import redactor_for
from homing_pigeon.owner import notifications
from homing_pigeon.owner.notifications import DAY_SEC, Notification, NotificationDelivery
from homing_pigeon.owner.wording import shareable, shorten
from homing_pigeon.periodic import PeriodicTask
from homing_pigeon.store.database import Database, StoreError

log = logging.getLogger(__name__)

MOST_DETAILS = 5
_DETAIL_CHARS = 2000
_PAGE_CHARS = 4000
_KEEP_TRYING_SEC = 7 * DAY_SEC


def heading(settings: Settings) -> str:
    return f"Homing Pigeon on {settings.runner_id or socket.gethostname()}"


def record_incident(db: Database, topic: str, detail: str) -> None:
    """Store an incident for the pager. This runs in a job's thread, so it makes one unsynced write and never raises."""
    try:
        with db.transaction(synced=False):
            known = json.loads(db.value("SELECT details FROM incidents WHERE topic = ?", (topic,)) or "[]")
            details = json.dumps(list(dict.fromkeys([*known, detail]))[:MOST_DETAILS])
            db.execute(
                "INSERT INTO incidents (topic, count, details) VALUES (?, 1, ?)"
                " ON CONFLICT (topic) DO UPDATE SET count = count + 1, details = excluded.details",
                (topic, details),
            )
    except StoreError as error:
        log.error("could not record a page about %s: %s", topic, error)


class Pager(PeriodicTask):
    """Queues a page on every channel for the stored incidents that are due."""

    def __init__(self, context: AppContext, deliveries: Mapping[str, NotificationDelivery]) -> None:
        super().__init__("pager", self.page_what_is_due)
        self._context = context
        self._db = context.db
        self._deliveries = deliveries

    def page_what_is_due(self, now: float) -> float | None:
        if not self._db.value("SELECT 1 FROM incidents WHERE count"):
            return None
        settings = self._context.settings
        redactor_for(settings)  # built here, since that is too slow for a transaction
        with self._db.transaction(synced=False):
            # A page that lies in the future means that the clock was set back.
            self._db.execute("UPDATE incidents SET paged_at = :now WHERE paged_at > :now", {"now": now})
            rows = self._db.rows("SELECT * FROM incidents")
            quiet_until = max((row["paged_at"] for row in rows), default=0) + settings.dri.digest_window_sec
            waiting = [
                (max(quiet_until, row["paged_at"] + settings.dri.cooldown_sec), row) for row in rows if row["count"]
            ]
            due = [row for due_at, row in waiting if due_at <= now]
            if not due:
                return min((due_at for due_at, _ in waiting), default=None)
            page = Notification("page", _compose(due, settings), {})
            for channel in self._deliveries:
                notifications.queue(self._db, channel, page, now, now + _KEEP_TRYING_SEC)
            for row in due:
                sql = "UPDATE incidents SET count = 0, details = '[]', paged_at = ? WHERE topic = ?"
                self._db.execute(sql, (now, row["topic"]))
        log.info("paging the owner: %s", ", ".join(row["topic"] for row in due))
        for delivery in self._deliveries.values():
            delivery.wake()
        return now


def _compose(incidents: list[sqlite3.Row], settings: Settings) -> str:
    """One message, with an equal share for each topic. Text is cut after redaction, so no part of a secret stays."""
    share = (_PAGE_CHARS - 300) // len(incidents)
    sections = []
    for incident in incidents:
        details, count = json.loads(incident["details"]), incident["count"]
        room = min(_DETAIL_CHARS, max(40, share // len(details) - 20))
        lines = [shareable(settings, incident["topic"]) + (f", {count} times:" if count > 1 else ":")]
        lines += ["- " + shorten(shareable(settings, detail).replace("\n", "\n  "), room) for detail in details]
        sections.append(shorten("\n".join(lines), share))
    return shorten("\n\n".join([heading(settings), *sections]), _PAGE_CHARS)
