"""Tell a key's `notify` address when a mail that names the key does not verify.

Anyone can send such a mail. So a notice goes only to the address in the config, quotes nothing from the mail, and is
limited in number.
"""

import time
from collections.abc import Callable

from homing_pigeon.context import AppContext
from homing_pigeon.events import MessageUnverified
from homing_pigeon.owner import notifications
from homing_pigeon.owner.notifications import Notification, NotificationDelivery
from homing_pigeon.protocol.fields import format_time
from homing_pigeon.store.kv import KeyValueStore

CHANNEL = "email notices"
MOST_PER_HOUR = 3
HOUR_SEC = 3600
SUBJECT = "A mail to your Homing Pigeon box did not verify"

_TEXT = """\
At {time} the box got a mail that names the key {key}. It did nothing, because {why}.

If you sent it, sign it again, and send the subject and the body exactly as the code printed them. If you did not, \
ignore this notice: anyone can put a key's name in a mail. At most {most} of these are sent in an hour."""


class Notices:
    def __init__(self, context: AppContext, send: Callable[[str, str, str], None]) -> None:
        """`send` takes an address, a subject and a text."""
        self._context, self._send = context, send
        self._sent_at = KeyValueStore(context.db, "notices.")  # by address, so that a restart does not reset the limit
        self.delivery = NotificationDelivery(context, CHANNEL, self._deliver)
        context.events.subscribe(MessageUnverified, self._queue)

    def start(self) -> None:
        """Start the delivery if any key has a `notify` address. Otherwise the first notice starts it."""
        if any(policy.notify for policy in self._context.settings.key_policies.values()):
            self.delivery.start()

    def _queue(self, event: MessageUnverified) -> None:
        if event.transport != "email" or not (address := self._address_of(event.key_name)):
            return
        now = time.time()
        recent = [sent for sent in self._sent_at.get(address, []) if abs(now - sent) < HOUR_SEC]
        if len(recent) >= MOST_PER_HOUR:
            return
        text = _TEXT.format(time=format_time(now), key=event.key_name, why=event.detail, most=MOST_PER_HOUR)
        with self._context.db.transaction():
            self._sent_at.set(address, [*recent, now])
            notice = Notification("answer", text, {"key": event.key_name})
            notifications.queue(self._context.db, CHANNEL, notice, now, now + HOUR_SEC)
        self.delivery.start()
        self.delivery.wake()

    def _deliver(self, notice: Notification) -> None:
        if address := self._address_of(notice.route["key"]):  # the owner may have changed it since
            self._send(address, SUBJECT, notice.text)

    def _address_of(self, key_name: str) -> str | None:
        settings = self._context.settings
        key = settings.keyring.find(key_name)
        policy = settings.written_policy(key) if key else None
        return policy.notify if policy else None
