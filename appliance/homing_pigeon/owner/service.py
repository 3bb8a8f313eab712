"""The owner's line as the runner starts it. What is not set up costs no thread and no import."""

import logging
import threading
import time
from typing import TYPE_CHECKING

from homing_pigeon.config.sections import Paging
from homing_pigeon.context import AppContext
from homing_pigeon.events import JobHeld
from homing_pigeon.llm.client import LocalModel
from homing_pigeon.owner import channels, conversation, memory, notifications
from homing_pigeon.owner.conversation import Conversations
from homing_pigeon.owner.mail import EMAIL, Mailbox, chat_by_mail
from homing_pigeon.owner.notifications import DAY_SEC, NotificationDelivery
from homing_pigeon.owner.pager import APPROVAL, Pager
from homing_pigeon.owner.triggers import PageTriggers
from homing_pigeon.periodic import PeriodicTask
from homing_pigeon.threads import start_thread

if TYPE_CHECKING:
    from homing_pigeon.owner.telegram import TelegramChat

log = logging.getLogger(__name__)

_FLUSH_SEC = 2


class OwnerService:
    """Building it checks the settings (ConfigError) and subscribes, so build it before anything that publishes."""

    def __init__(self, context: AppContext, model: LocalModel, mail: Mailbox | None) -> None:
        self._context = context
        self._stop = threading.Event()
        self._tasks: list[PeriodicTask] = []
        self._deliveries: dict[str, NotificationDelivery] = {}
        self._conversations = Conversations(context, model, self._deliveries)
        self._telegram: TelegramChat | None = None
        settings = context.settings
        if settings.dri.enabled:
            self._set_up_paging(settings.dri)
        if settings.chat.email and mail:
            self._deliveries[EMAIL] = chat_by_mail(context, mail, self._conversations.hear)
        elif settings.chat.email:
            log.warning("chat.email is on, but `email` is not among the transports, so no mail is answered")
        if EMAIL in self._deliveries or (self._telegram and self._telegram.listens):
            self._tasks.append(self._conversations)
        self._tasks += self._deliveries.values()

    def start(self) -> None:
        for task in self._tasks:
            task.start()
        if telegram := self._telegram:
            telegram.queue_cards()
            if telegram.listens:
                start_thread("telegram", lambda: telegram.listen(self._stop), retry_until=self._stop)

    def stop(self) -> None:
        """What is unsent stays on disk for the next start."""
        self._stop.set()
        deadline = time.monotonic() + _FLUSH_SEC
        for task in self._tasks:  # those that write letters come before those that carry them
            task.finish(deadline - time.monotonic())

    def sweep(self, now: float) -> None:
        before = now - self._context.settings.output_retention_days * DAY_SEC
        notifications.sweep(self._context.db, now, before)
        conversation.sweep(self._context.db, now, before)
        memory.forget_expired(self._context.db)

    def _set_up_paging(self, dri: Paging) -> None:
        context = self._context
        self._deliveries |= {
            name: NotificationDelivery(context, name, send) for name, send in channels.url_channels(dri).items()
        }
        if bot := channels.telegram_bot(dri):
            from homing_pigeon.owner.telegram import TelegramChat

            self._telegram = TelegramChat(context, bot, self._conversations.hear)
            self._deliveries[channels.TELEGRAM] = self._telegram.delivery
        if not self._deliveries:
            log.warning("dri.enabled is on, but nobody can be paged: set up Telegram or dri.urls (docs/paging.md)")
            return
        pager = Pager(context, dict(self._deliveries))
        self._tasks.append(pager)
        PageTriggers(dri.triggers, pager.report).watch(context.events)
        context.events.subscribe(JobHeld, lambda held: self._ask_about(held.job_id, pager))

    def _ask_about(self, job_id: str, pager: Pager) -> None:
        if self._telegram:
            self._telegram.queue_cards()
        else:
            pager.report(APPROVAL, f"Job {job_id} waits for you. On the box: pigeon approve {job_id} --show")
