"""Run paging, chat and the memory's index in the runner. A channel that is not set up costs no thread or import."""

import logging
import threading
import time
from typing import TYPE_CHECKING

from homing_pigeon.config.loading import Loaded
from homing_pigeon.config.settings import Settings
from homing_pigeon.context import AppContext
from homing_pigeon.events import ChangesWaiting, JobHeld
from homing_pigeon.jobs.service import Jobs
from homing_pigeon.llm.client import LocalModel
from homing_pigeon.owner import channels, notifications
from homing_pigeon.owner.channels import EMAIL, TELEGRAM
from homing_pigeon.owner.indexer import MemoryIndexer
from homing_pigeon.owner.notices import Notices
from homing_pigeon.owner.notifications import DAY_SEC, NotificationDelivery
from homing_pigeon.owner.triggers import PageTriggers
from homing_pigeon.threads import start_thread

if TYPE_CHECKING:
    from homing_pigeon.owner.conversation import Conversations
    from homing_pigeon.owner.mail import Mailbox
    from homing_pigeon.owner.paging_channels import PagingChannels

log = logging.getLogger(__name__)

_FLUSH_SEC = 2


class OwnerService:
    """Building it checks the settings (ConfigError) and subscribes to events, so build it before any publisher starts.

    The paging channels follow the config: they are closed and opened again whenever `dri` or `chat.telegram` changes.
    """

    def __init__(
        self, context: AppContext, model: LocalModel, mail: "Mailbox | None", jobs: Jobs | None = None
    ) -> None:
        self._context, self._model = context, model
        self._lock = threading.Lock()  # held while channels open or close
        self._running = False
        self._deliveries: dict[str, NotificationDelivery] = {}  # for the channels that carry answers
        self._conversations: Conversations | None = None  # until a channel carries questions
        self._paging: PagingChannels | None = None  # until paging is turned on
        self._paging_settings: tuple[object, ...] = ()  # from which it was built
        settings = context.settings
        if settings.dri.enabled:
            channels.check_channels(settings.dri)
        self._wanted = settings
        self._triggers = PageTriggers(settings.dri.triggers, self._report)
        self._triggers.watch(context.events)
        context.events.subscribe(JobHeld, self._ask_for_approval)
        context.events.subscribe(ChangesWaiting, self._ask_for_review)
        context.config.on_reload(self._on_reload)
        self._indexer = MemoryIndexer(context)
        self._notices = Notices(context, mail.send_notice) if mail else None
        if settings.chat.by_mail and mail:
            from homing_pigeon.owner.mail import chat_by_mail

            self._deliveries[EMAIL] = chat_by_mail(context, mail, self._open_conversations().hear, jobs)
        elif settings.chat.by_mail:
            log.warning("chat.email or chat.proposals is on, but `email` is not among the transports")

    def start(self) -> None:
        if by_mail := self._deliveries.get(EMAIL):
            by_mail.start()
            self._open_conversations().start()
        if self._notices:
            self._notices.start()
        self._indexer.start()
        self._running = True
        self._follow_settings()

    def stop(self) -> None:
        """Send what can be sent in a moment. The rest stays on disk for the next start."""
        self._indexer.stop()
        with self._lock:
            self._running = False
            deadline = time.monotonic() + _FLUSH_SEC
            by_mail = [self._deliveries[EMAIL]] if EMAIL in self._deliveries else []
            by_mail += [self._notices.delivery] if self._notices else []
            paging = self._paging.stop_listening() if self._paging else []
            answering = [self._conversations] if self._conversations else []
            for task in (*answering, *paging, *by_mail):  # those that queue come before those that deliver
                task.finish(deadline - time.monotonic())

    def sweep(self, now: float) -> None:
        before = now - self._context.settings.output_retention_days * DAY_SEC
        notifications.sweep(self._context.db, now, before)
        self._context.db.execute("DELETE FROM turns WHERE asked_at < ?", (min(before, now - DAY_SEC),))
        self._indexer.sweep()

    def _open_conversations(self) -> "Conversations":
        if self._conversations is None:
            from homing_pigeon.owner.conversation import Conversations

            self._conversations = Conversations(self._context, self._model, self._deliveries)
        return self._conversations

    def _on_reload(self, settings: Settings, _loaded: Loaded) -> None:
        before, self._wanted = self._wanted, settings
        self._triggers.follow(settings.dri.triggers)
        if _channel_settings(settings) != _channel_settings(before):
            start_thread("paging settings", self._follow_settings)

    def _follow_settings(self) -> None:
        with self._lock:
            settings, old = self._context.settings, self._paging
            if not self._running or self._paging_settings == _channel_settings(settings):
                return
            if not (old or settings.dri.enabled):
                return
            from homing_pigeon.owner.paging_channels import PagingChannels

            for task in old.stop_listening() if old else ():
                task.cancel(_FLUSH_SEC)
            new = self._paging = PagingChannels(self._context, settings, self._open_conversations)
            self._paging_settings = _channel_settings(settings)
            for name in old.deliveries.keys() - new.deliveries.keys() if old else ():
                notifications.give_up_channel(self._context.db, name)
            if new.telegram:
                self._deliveries[TELEGRAM] = new.telegram.delivery
                if new.telegram.listens:
                    self._open_conversations().start()
            new.start()

    def _report(self, topic: str, detail: str) -> None:
        """Goes by the settings and not by the open channels, so that nothing is lost while those are being opened."""
        if self._wanted.dri.enabled and channels.has_channel(self._wanted.dri):
            from homing_pigeon.owner.pager import record_incident

            record_incident(self._context.db, topic, detail)
            if self._paging:
                self._paging.pager.wake()

    def _ask_for_review(self, waiting: ChangesWaiting) -> None:
        if self._paging and self._paging.telegram:
            self._paging.telegram.review_cards.note_changes(waiting.folder)

    def _ask_for_approval(self, _held: JobHeld) -> None:
        if self._paging:
            self._paging.ask_for_approvals()


def _channel_settings(settings: Settings) -> tuple[object, ...]:
    """The settings that the channels and their tasks are built from."""
    return *(value for name, value in settings.dri if name != "triggers"), settings.chat.telegram
