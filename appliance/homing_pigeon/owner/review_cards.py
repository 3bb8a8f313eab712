"""Ask the owner on Telegram to apply or discard the changes that wait in a folder under review."""

import logging
import secrets
import threading
import time
from collections.abc import Callable

from homing_pigeon.context import AppContext
from homing_pigeon.control.operations import changes
from homing_pigeon.control.registry import Control
from homing_pigeon.errors import PigeonError
from homing_pigeon.owner import notifications
from homing_pigeon.owner.bot import Bot, fits
from homing_pigeon.owner.channels import TELEGRAM
from homing_pigeon.owner.notifications import DAY_SEC, Notification, Obsolete
from homing_pigeon.periodic import PeriodicTask
from homing_pigeon.store.kv import KeyValueStore
from homing_pigeon.text import printable

log = logging.getLogger(__name__)

QUIET_SEC = 3  # an assistant's edits come in bursts, and one card should show them all
CARD_EVERY_SEC = 60
VERBS = ("apply", "discard")


class ReviewCards(PeriodicTask):
    """A card's buttons hold a token that stands for the digest of what it showed. Only a folder's latest one works."""

    def __init__(self, context: AppContext, bot: Bot, wake_delivery: Callable[[], object], *, listens: bool) -> None:
        super().__init__("review cards", self._queue_due)
        self._context, self._bot, self._wake_delivery, self._listens = context, bot, wake_delivery, listens
        self._control = Control(context, TELEGRAM)
        self._latest = KeyValueStore(context.db, "review card.")  # folder: {token, digest, verbs}
        self._lock = threading.Lock()
        self._due: dict[str, float] = {}
        self._queued_at: dict[str, float] = {}

    def note_changes(self, folder: str) -> None:
        with self._lock:
            self._due[folder] = max(time.time() + QUIET_SEC, self._queued_at.get(folder, 0) + CARD_EVERY_SEC)
        self.start()
        self.wake()

    def send(self, folder: str) -> None:
        """Send a card for what waits now. Raises Obsolete if nothing does, or if the latest card shows just that."""
        try:
            review = changes.diff(self._control, folder, redacted=True)
        except PigeonError as error:
            log.warning("no card is sent for the folder %s: %s", folder, error)
            raise Obsolete from None
        report = review.report
        if report.is_empty or self._latest.get(folder, {}).get("digest") == review.digest:
            raise Obsolete
        on_the_box = f"On the box: pigeon workspace apply {folder}"
        verbs, advice = list(VERBS), ""
        if any(file.conflict for file in report.files):
            verbs, advice = ["discard"], f"Some of this cannot be applied. {on_the_box}\n"
        elif report.hides_new_text or report.truncated:
            verbs, advice = ["discard"], f"Redaction or its length hides part of this. {on_the_box}\n"
        if not self._listens:
            verbs, advice = [], f"{on_the_box}\n"
        token = secrets.token_hex(16)
        buttons = {verb.capitalize(): f"{verb}:{token}" for verb in verbs}
        head = printable(f"Changes wait for review in {folder}: {report.overview()}\n{advice}")
        # The token is stored first, so that a quick tap finds it. The digest marks the card as sent.
        self._latest.set(folder, card := {"token": token, "shown": review.digest, "verbs": verbs})
        if fits(text := f"{head}\n{printable(report.diff())}"):
            self._bot.say(text, buttons)
        else:
            self._bot.send_file("changes.diff", text, f"Too long to show: read the file.\n\n{head}", buttons)
        with self._context.db.transaction():
            if self._latest.get(folder) == card:
                self._latest.set(folder, card | {"digest": review.digest})

    def decide(self, verb: str, token: str) -> str:
        """Act on a tap, and return what to tell the owner."""
        cards = {folder: self._latest.get(folder, {}) for folder in changes.folders_under_review(self._control)}
        folder = next((name for name, card in cards.items() if card.get("token") == token), None)
        if folder is None or verb not in cards[folder]["verbs"]:
            return "This card was used already, or a newer one has replaced it. Nothing was changed."
        self._latest.clear(folder)
        with self._lock:
            self._queued_at.pop(folder, None)
        try:
            if verb == "discard":
                changes.discard(self._control, folder, digest=cards[folder]["shown"])
                return f"The changes to {folder} are discarded."
            count = changes.apply(self._control, folder, cards[folder]["shown"])
        except PigeonError as error:
            self.note_changes(folder)
            return f"{error} A new card follows if changes still wait."
        applied = f"Applied to {folder}: {count:,} changed path{'s' * (count != 1)}."
        return applied if count else f"Nothing waits in {folder} any more."

    def _queue_due(self, now: float) -> float | None:
        with self._lock:
            ready = [folder for folder, due_at in self._due.items() if due_at <= now]
            for folder in ready:
                del self._due[folder]
                self._queued_at[folder] = now
            again_at = min(self._due.values(), default=None)
        for folder in ready:
            card = Notification("card", "", {"folder": folder})
            notifications.queue(self._context.db, TELEGRAM, card, now, now + DAY_SEC)
            self._wake_delivery()
        return again_at
