"""Page the owner about held jobs, on channels that cannot show a card."""

import logging
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace

from homing_pigeon.config.settings import Settings
from homing_pigeon.context import AppContext
from homing_pigeon.jobs.approval import Approvals, PendingApproval
from homing_pigeon.owner import notifications
from homing_pigeon.owner.notifications import Notification, NotificationDelivery, Obsolete, Send
from homing_pigeon.owner.pager import MOST_DETAILS, heading
from homing_pigeon.owner.wording import shareable
from homing_pigeon.periodic import PeriodicTask
from homing_pigeon.store.kv import KeyValueStore

log = logging.getLogger(__name__)

BURST = 10  # pages in one digest window; after that, held jobs share a page


class HeldJobPager(PeriodicTask):
    """Pages about each held job once and at once. A held job expires, so no cooldown applies to it."""

    def __init__(self, context: AppContext, deliveries: Mapping[str, NotificationDelivery]) -> None:
        super().__init__("pages about held jobs", self.page_new_jobs)
        self._context = context
        self._deliveries = deliveries
        self._kv = KeyValueStore(context.db, "paging.")
        self._latest: deque[float] = deque(maxlen=BURST)

    def page_new_jobs(self, now: float) -> float | None:
        waiting, paged = Approvals(self._context).waiting(), set(self._kv.get("held", ()))
        if not (new := [request for request in waiting if request.token not in paged]):
            return None
        settings = self._context.settings
        if len(self._latest) == BURST and 0 <= now - self._latest[0] < settings.dri.digest_window_sec:
            return self._latest[0] + settings.dri.digest_window_sec
        page = Notification("page", _compose(new, settings), {"tokens": [request.token for request in new]})
        with self._context.db.transaction(synced=False):
            for channel in self._deliveries:
                notifications.queue(self._context.db, channel, page, now, max(request.expires_at for request in new))
            self._kv.set("held", [request.token for request in waiting])
        self._latest.append(now)
        log.info("paging the owner: approval")
        for delivery in self._deliveries.values():
            delivery.wake()
        return now


def without_decided_jobs(context: AppContext, send: Send) -> Send:
    """Wrap a channel, so that a page about held jobs names only those that still wait when it is sent."""

    def send_current(notification: Notification) -> object:
        if tokens := set(notification.route.get("tokens", ())):
            if not (waiting := [request for request in Approvals(context).waiting() if request.token in tokens]):
                raise Obsolete
            notification = replace(notification, text=_compose(waiting, context.settings))
        return send(notification)

    return send_current


def _compose(requests: Sequence[PendingApproval], settings: Settings) -> str:
    lines = [
        f"- Job {request.job_id} waits for you. On the box: pigeon approve {request.job_id} --show"
        for request in requests[:MOST_DETAILS]
    ]
    if len(requests) > MOST_DETAILS:
        lines.append(f"- And {len(requests) - MOST_DETAILS} more. `pigeon approve` lists them.")
    return "\n".join([heading(settings), "", "approval:", *(shareable(settings, line) for line in lines)])
