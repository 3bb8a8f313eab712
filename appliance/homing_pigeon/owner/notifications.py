"""The stored queue of pages, answers and cards for the owner, and its delivery with retries."""

import json
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from homing_pigeon.context import AppContext
from homing_pigeon.events import PageSent
from homing_pigeon.periodic import PeriodicTask
from homing_pigeon.store.database import Database
from homing_pigeon.transports.interface import TransportError, Undeliverable

log = logging.getLogger(__name__)

DAY_SEC = 86_400
FIRST_RETRY_SEC = 0.5
LONGEST_RETRY_SEC = 300

Kind = Literal["page", "answer", "card"]


@dataclass(frozen=True)
class Notification:
    kind: Kind
    text: str  # already redacted
    route: Mapping[str, Any]


class Obsolete(Exception):
    """A notification is no longer worth sending: its job was decided, cancelled or has expired."""


# Raises TransportError if the channel is down, Undeliverable if it refuses this one notification, or Obsolete.
Send = Callable[[Notification], object]


def queue(db: Database, channel: str, notification: Notification, now: float, give_up_at: float) -> None:
    db.execute(
        "INSERT INTO letters (channel, kind, route, queued_at, due_at, give_up_at, text) VALUES (?, ?, ?, ?, 0, ?, ?)",
        (channel, notification.kind, json.dumps(notification.route), now, give_up_at, notification.text),
    )


def give_up_channel(db: Database, channel: str) -> None:
    sql = "UPDATE letters SET due_at = NULL, last_error = ? WHERE channel = ? AND due_at IS NOT NULL"
    db.execute(sql, ("its channel was removed from the config", channel))


def latest_pages(db: Database, limit: int) -> list[dict[str, Any]]:
    rows = db.rows(
        "SELECT queued_at, channel, CASE WHEN sent_at THEN 'sent' WHEN due_at IS NULL THEN 'given up' ELSE 'waiting'"
        " END AS state, sent_at, last_error, text FROM letters WHERE kind = 'page' ORDER BY id DESC LIMIT ?",
        (limit,),
    )
    return [dict(row) for row in rows]


def sweep(db: Database, now: float, before: float) -> None:
    db.execute("DELETE FROM letters WHERE queued_at < ? AND (due_at IS NULL OR give_up_at <= ?)", (before, now))


class NotificationDelivery(PeriodicTask):
    """Delivers one channel's notifications. Each channel has its own, so that one that is down delays no other."""

    def __init__(self, context: AppContext, channel: str, send: Send) -> None:
        super().__init__(f"notifications by {channel}", self.deliver_next)
        self._context = context
        self._channel = channel
        self._send = send
        self._retry_sec = FIRST_RETRY_SEC
        self._paused_until = 0.0

    def deliver_next(self, now: float) -> float | None:
        if now < self._paused_until:
            return self._paused_until
        row = self._context.db.row(  # a flood of cards must not hold up a page or an answer
            "SELECT * FROM letters WHERE channel = ? AND due_at IS NOT NULL"
            " ORDER BY max(due_at, ?), kind = 'card', id LIMIT 1",
            (self._channel, now),
        )
        if row is None:
            return None
        if row["due_at"] > now:
            return float(row["due_at"])
        if row["give_up_at"] <= now:
            log.error("gave up on a %s by %s: %s", row["kind"], self._channel, row["last_error"] or "it is too old")
            self._context.db.execute("UPDATE letters SET due_at = NULL WHERE id = ?", (row["id"],))
            return now
        try:
            delivered = self._attempt(row["id"], Notification(row["kind"], row["text"], json.loads(row["route"])), now)
        except Obsolete:
            self._context.db.execute("DELETE FROM letters WHERE id = ?", (row["id"],))
        else:
            if row["kind"] == "page":
                self._context.events.publish(PageSent(delivered))
        return now

    def _attempt(self, number: int, notification: Notification, now: float) -> bool:
        try:
            self._send(notification)
        except TransportError as error:
            log.warning("could not send a %s by %s, and will try again: %s", notification.kind, self._channel, error)
            due_at = now + LONGEST_RETRY_SEC if isinstance(error, Undeliverable) else self._back_off(now)
            sql = "UPDATE letters SET due_at = ?, last_error = ? WHERE id = ?"
            self._context.db.execute(sql, (due_at, str(error), number))
            return False
        self._retry_sec = FIRST_RETRY_SEC
        self._context.db.execute("UPDATE letters SET due_at = NULL, sent_at = ? WHERE id = ?", (now, number))
        return True

    def _back_off(self, now: float) -> float:
        """Pause the whole channel. Returns the due time that keeps the notification at the front of the queue."""
        self._paused_until = now + self._retry_sec
        self._retry_sec = min(self._retry_sec * 2, LONGEST_RETRY_SEC)
        return 0
