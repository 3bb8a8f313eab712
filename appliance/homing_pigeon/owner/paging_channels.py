"""Open the channels on which the owner is paged."""

import logging
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from homing_pigeon.config.sections import Paging
from homing_pigeon.config.settings import Settings
from homing_pigeon.context import AppContext
from homing_pigeon.owner import channels
from homing_pigeon.owner.channels import TELEGRAM
from homing_pigeon.owner.held_pages import HeldJobPager, without_decided_jobs
from homing_pigeon.owner.notifications import NotificationDelivery
from homing_pigeon.owner.pager import Pager
from homing_pigeon.periodic import PeriodicTask
from homing_pigeon.threads import start_thread

if TYPE_CHECKING:
    from homing_pigeon.owner.conversation import Conversations
    from homing_pigeon.owner.telegram import TelegramChat

log = logging.getLogger(__name__)


class PagingChannels:
    """The channels that one version of `dri` sets up, and the tasks that feed them."""

    def __init__(self, context: AppContext, settings: Settings, conversations: Callable[[], "Conversations"]) -> None:
        self.telegram: TelegramChat | None = None
        self._stop = threading.Event()
        dri = settings.dri if settings.dri.enabled else Paging.model_construct()
        self.deliveries = {
            name: NotificationDelivery(context, name, without_decided_jobs(context, send))
            for name, send in channels.url_channels(dri).items()
        }
        if bot := channels.telegram_bot(dri):
            from homing_pigeon.owner import telegram

            self.telegram = telegram.TelegramChat(context, bot, conversations().hear)
            self.deliveries[TELEGRAM] = self.telegram.delivery
        if dri.enabled and not self.deliveries:
            log.warning("dri.enabled is on, but nobody can be paged: set up Telegram or dri.urls (docs/owner.md)")
        self.pager, self._held_pager = Pager(context, self.deliveries), HeldJobPager(context, self.deliveries)
        pagers = [self.pager] if self.telegram else [self.pager, self._held_pager]
        self._tasks: list[PeriodicTask] = [*pagers, *self.deliveries.values()] if self.deliveries else []

    def start(self) -> None:
        for task in self._tasks:
            task.start()
        self.ask_for_approvals()
        if (chat := self.telegram) and chat.listens:
            start_thread("telegram", lambda: chat.listen(self._stop), retry_until=self._stop)

    def ask_for_approvals(self) -> None:
        if self.telegram:
            self.telegram.queue_cards()
        else:
            self._held_pager.wake()

    def stop_listening(self) -> list[PeriodicTask]:
        """Returns the tasks, which the caller then ends."""
        self._stop.set()
        return [self.telegram.review_cards, *self._tasks] if self.telegram else self._tasks
