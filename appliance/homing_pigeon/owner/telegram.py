"""The owner's Telegram chat. It sends cards, pages and answers, and receives button presses and questions."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from homing_pigeon.context import AppContext
from homing_pigeon.control.operations import approvals
from homing_pigeon.control.registry import Control
from homing_pigeon.errors import UsageError
from homing_pigeon.jobs.approval import Approvals, Decision, NotWaiting
from homing_pigeon.owner import notifications
from homing_pigeon.owner.bot import Bot, fits
from homing_pigeon.owner.channels import TELEGRAM
from homing_pigeon.owner.conversation import Question
from homing_pigeon.owner.notifications import DAY_SEC, Notification, NotificationDelivery, Obsolete
from homing_pigeon.owner.review_cards import VERBS, ReviewCards
from homing_pigeon.owner.wording import shareable
from homing_pigeon.store.kv import KeyValueStore
from homing_pigeon.transports.interface import TransportError

log = logging.getLogger(__name__)

_DECISIONS: dict[str, Decision] = {"approve": "approved", "keep": "approved", "deny": "denied"}


class TelegramChat:
    def __init__(self, context: AppContext, bot: Bot, hear: Callable[[Question], object]) -> None:
        self._context = context
        self._bot = bot
        self._hear = hear
        self._approvals = Approvals(context)
        self._kv = KeyValueStore(context.db, f"telegram.{bot.id}.")
        settings = context.settings
        # A private chat's id is its user's. A group's is negative, so there it matches nobody.
        self._user_id = settings.dri.telegram_user_id or bot.chat_id
        self.listens = settings.chat.telegram and self._user_id.isdecimal()
        if settings.chat.telegram and not self.listens:
            log.warning("Telegram is not a private chat, so nobody is heard there until dri.telegram_user_id is set")
        self.delivery = NotificationDelivery(context, TELEGRAM, self._send)
        self.review_cards = ReviewCards(context, bot, self.delivery.wake, listens=self.listens)

    def queue_cards(self) -> None:
        now = time.time()
        with self._context.db.transaction(synced=False):
            for token in self._approvals.take_unasked():
                if request := self._approvals.for_token(token):
                    notifications.queue(
                        self._context.db, TELEGRAM, Notification("card", "", {"token": token}), now, request.expires_at
                    )
        self.delivery.wake()

    def listen(self, stop: threading.Event) -> None:
        """Receive updates until `stop`. Each is acknowledged once its effect is on disk, and a repeat has no effect."""
        self._bot.follow(self._kv, "offset", self._take, stop)

    def _take(self, update: dict[str, Any]) -> None:
        press = update.get("callback_query")
        message = (press or update).get("message") or {}
        chat_id, user_id = message.get("chat", {}).get("id"), (press or message).get("from", {}).get("id")
        if (str(chat_id), str(user_id)) != (self._bot.chat_id, self._user_id):
            log.info("ignored Telegram user %s in chat %s", user_id, chat_id)
        elif press:
            self._pressed(press["id"], message["message_id"], press.get("data", ""))
        elif text := message.get("text") or message.get("caption"):
            self._hear(Question(TELEGRAM, str(chat_id), f"{self._bot.id}:{chat_id}:{message['message_id']}", text))

    def _pressed(self, press_id: str, message_id: int, data: str) -> None:
        verb, _, token = data.partition(":")
        if verb in VERBS:
            notice = self.review_cards.decide(verb, token)
        elif verb in _DECISIONS:
            notice = self._decide(token, _DECISIONS[verb], for_good=verb == "keep")
        else:
            return
        notice, now = shareable(self._context.settings, notice), time.time()
        notifications.queue(self._context.db, TELEGRAM, Notification("answer", notice, {}), now, now + DAY_SEC)
        self.delivery.wake()
        try:
            self._bot.close_buttons(press_id, message_id, notice)
        except TransportError as error:  # a tap made while the runner was down is too old to answer
            log.info("could not take the buttons off a card: %s", error)

    def _decide(self, token: str, decision: Decision, *, for_good: bool) -> str:
        try:
            request = approvals.decide(Control(self._context, TELEGRAM), token, decision, for_good)
        except (NotWaiting, UsageError) as error:
            return str(error)
        if request.asks_for_hosts and decision == "approved":
            term = "for good" if for_good else "for an hour"
            return f"Job {request.job_id} is approved {term}. See `pigeon grant list`."
        return f"Job {request.job_id} is {decision}."

    def _send(self, notification: Notification) -> None:
        if folder := notification.route.get("folder"):
            self.review_cards.send(folder)
            return
        if notification.kind != "card":
            self._bot.say(notification.text)
            return
        if (request := self._approvals.for_token(notification.route["token"])) is None:
            raise Obsolete
        card = self._approvals.card(request)
        shown = card.redacted
        verbs = {"For an hour": "approve", "For good": "keep"} if request.asks_for_hosts else {"Approve": "approve"}
        if card.hides_code:
            verbs = {}
            shown = f"Redaction hides part of this job. Read it on the box: pigeon approve ID --show\n\n{shown}"
        buttons = {label: f"{verb}:{request.token}" for label, verb in (verbs | {"Deny": "deny"}).items()}
        if not self.listens:
            buttons, shown = {}, f"Answer on the box: pigeon approve ID, or pigeon deny ID\n\n{shown}"
        if fits(shown):
            self._bot.say(shown, buttons)
        else:
            self._bot.send_file("job.txt", shown + "\n", f"Too long to show: read the file.\n\n{shown}", buttons)
