"""Turning incidents into few pages: the first goes at once, and what follows it waits for a digest."""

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
from homing_pigeon.store.database import StoreError

log = logging.getLogger(__name__)

APPROVAL = "approval"  # a held job expires, so it does not wait out a cooldown
MOST_DETAILS = 5
_DETAIL_CHARS = 2000
_PAGE_CHARS = 4000
_KEEP_TRYING_SEC = 7 * DAY_SEC


def heading(settings: Settings) -> str:
    return f"Homing Pigeon on {settings.runner_id or socket.gethostname()}"


class Pager(PeriodicTask):
    def __init__(self, context: AppContext, deliveries: Mapping[str, NotificationDelivery]) -> None:
        super().__init__("pager", self.page_what_is_due)
        self._context = context
        self._db = context.db
        self._deliveries = deliveries

    def report(self, topic: str, detail: str) -> None:
        """Runs in a job's thread, so it costs one unsynced write, and never fails the job."""
        try:
            with self._db.transaction(synced=False):
                known = json.loads(self._db.value("SELECT details FROM incidents WHERE topic = ?", (topic,)) or "[]")
                details = json.dumps(list(dict.fromkeys([*known, detail]))[:MOST_DETAILS])
                self._db.execute(
                    "INSERT INTO incidents (topic, count, details) VALUES (?, 1, ?)"
                    " ON CONFLICT (topic) DO UPDATE SET count = count + 1, details = excluded.details",
                    (topic, details),
                )
        except StoreError as error:
            log.error("could not record a page about %s: %s", topic, error)
        self.wake()

    def page_what_is_due(self, now: float) -> float | None:
        if not self._db.value("SELECT 1 FROM incidents WHERE count"):
            return None
        settings = self._context.settings
        redactor_for(settings)  # built here, since that is too slow for a transaction
        with self._db.transaction(synced=False):
            self._db.execute("UPDATE incidents SET paged_at = :now WHERE paged_at > :now", {"now": now})  # clock reset
            rows = self._db.rows("SELECT * FROM incidents")
            quiet_until = max((row["paged_at"] for row in rows), default=0) + settings.dri.digest_window_sec
            waiting = [(max(quiet_until, _cools_at(row, settings)), row) for row in rows if row["count"]]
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


def _cools_at(incident: sqlite3.Row, settings: Settings) -> float:
    return 0 if incident["topic"] == APPROVAL else float(incident["paged_at"] + settings.dri.cooldown_sec)


def _compose(incidents: list[sqlite3.Row], settings: Settings) -> str:
    """Each topic gets an equal share of one message. Text is cut after redaction, so no half secret slips by."""
    share = (_PAGE_CHARS - 300) // len(incidents)
    sections = []
    for incident in incidents:
        details, count = json.loads(incident["details"]), incident["count"]
        room = min(_DETAIL_CHARS, max(40, share // len(details) - 20))
        lines = [shareable(settings, incident["topic"]) + (f", {count} times:" if count > 1 else ":")]
        lines += ["- " + shorten(shareable(settings, detail).replace("\n", "\n  "), room) for detail in details]
        sections.append(shorten("\n".join(lines), share))
    return shorten("\n\n".join([heading(settings), *sections]), _PAGE_CHARS)
