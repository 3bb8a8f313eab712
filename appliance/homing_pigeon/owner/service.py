"""The owner's line as the runner starts it. What is not set up costs no thread and no import."""

import logging
import threading
import time
from typing import TYPE_CHECKING

from homing_pigeon.config.sections import Paging
from homing_pigeon.context import Box
from homing_pigeon.events import JobHeld
from homing_pigeon.llm.client import LocalModel
from homing_pigeon.owner import channels, conversation, memory, notifications
from homing_pigeon.owner.conversation import Conversations
from homing_pigeon.owner.mail import EMAIL, Mailbox, chat_by_mail
from homing_pigeon.owner.notifications import DAY_SEC, Courier
from homing_pigeon.owner.pager import APPROVAL, Pager
from homing_pigeon.owner.triggers import Lookout
from homing_pigeon.periodic import Chore
from homing_pigeon.threads import supervise

if TYPE_CHECKING:
    from homing_pigeon.owner.telegram import TelegramChat

log = logging.getLogger(__name__)

_LAST_LETTERS_SEC = 2


class OwnerLine:
    """Building it checks the settings (ConfigError) and subscribes, so build it before anything that publishes."""

    def __init__(self, box: Box, model: LocalModel, mail: Mailbox | None) -> None:
        self._box = box
        self._stop = threading.Event()
        self._chores: list[Chore] = []
        self._couriers: dict[str, Courier] = {}
        self._conversations = Conversations(box, model, self._couriers)
        self._telegram: TelegramChat | None = None
        settings = box.settings
        if settings.dri.enabled:
            self._set_up_paging(settings.dri)
        if settings.chat.email and mail:
            self._couriers[EMAIL] = chat_by_mail(box, mail, self._conversations.hear)
        elif settings.chat.email:
            log.warning("chat.email is on, but `email` is not among the transports, so no mail is answered")
        if EMAIL in self._couriers or (self._telegram and self._telegram.listens):
            self._chores.append(self._conversations)
        self._chores += self._couriers.values()

    def start(self) -> None:
        for chore in self._chores:
            chore.start()
        if telegram := self._telegram:
            telegram.queue_cards()
            if telegram.listens:
                supervise("telegram", lambda: telegram.listen(self._stop), self._stop)

    def stop(self) -> None:
        """What is unsent stays on disk for the next start."""
        self._stop.set()
        deadline = time.monotonic() + _LAST_LETTERS_SEC
        for chore in self._chores:  # those that write letters come before those that carry them
            chore.finish(deadline - time.monotonic())

    def sweep(self, now: float) -> None:
        before = now - self._box.settings.output_retention_days * DAY_SEC
        notifications.sweep(self._box.db, now, before)
        conversation.sweep(self._box.db, now, before)
        memory.forget_expired(self._box.db)

    def _set_up_paging(self, dri: Paging) -> None:
        box = self._box
        self._couriers |= {name: Courier(box, name, send) for name, send in channels.url_channels(dri).items()}
        if bot := channels.telegram_bot(dri):
            from homing_pigeon.owner.telegram import TelegramChat

            self._telegram = TelegramChat(box, bot, self._conversations.hear)
            self._couriers[channels.TELEGRAM] = self._telegram.courier
        if not self._couriers:
            log.warning("dri.enabled is on, but nobody can be paged: set up Telegram or dri.urls (docs/paging.md)")
            return
        pager = Pager(box, dict(self._couriers))
        self._chores.append(pager)
        Lookout(dri.triggers, pager.report).watch(box.events)
        box.events.subscribe(JobHeld, lambda held: self._ask_about(held.job_id, pager))

    def _ask_about(self, job_id: str, pager: Pager) -> None:
        if self._telegram:
            self._telegram.queue_cards()
        else:
            pager.report(APPROVAL, f"Job {job_id} waits for you. On the box: pigeon approve {job_id} --show")
