"""Send one transport's replies from the outbox, and retry with back-off."""

import logging
import math
import threading
import time

from homing_pigeon.context import AppContext
from homing_pigeon.events import OwnerNeeded, ResultDelivered
from homing_pigeon.jobs.replies import Replies
from homing_pigeon.store.outbox import Outbox, QueuedReply
from homing_pigeon.transports.interface import BulkTransport, Outgoing, Transport, TransportError, Undeliverable

log = logging.getLogger(__name__)

LONGEST_BACKOFF_SEC = 3600
# A clock that jumps a day ahead must not end the tries by itself.
_LEAST_ATTEMPTS = 3
_BATCH_REPLIES = 16
_BATCH_PAUSE_SEC = 0.04  # in a burst, for the next batch to gather


class Delivery:
    def __init__(self, context: AppContext, name: str, transport: Transport, replies: Replies) -> None:
        self._context, self._name, self._transport, self._replies = context, name, transport, replies
        self._outbox = Outbox(context.db)
        self._waiting = replies.waiting[name]
        self._sent: list[QueuedReply] = []  # but still in the outbox, as on a full disk

    def work(self, stop: threading.Event) -> None:
        """Send replies as they fall due. Once `stop` is set and `wake` is called, send what is due one last time."""
        self._remove_sent()
        offset, batching = math.inf, False
        while True:
            self._waiting.clear()
            last_round = stop.is_set()
            offset, offset_before = time.time() - time.monotonic(), offset
            if offset < offset_before - 1:  # at the start, and when the clock is set back: due times mean nothing then
                self._outbox.hasten(self._name)
            # One more batch follows the end of a burst, for what gathered during the last pause.
            batching = (batching or self._context.in_burst.is_set()) and not last_round and self._deliver_batch()
            if batching:
                if batching := self._context.in_burst.is_set():
                    stop.wait(_BATCH_PAUSE_SEC)
                continue
            while reply := self._outbox.next_due(self._name, time.time()):
                self._replies.sync()
                self._deliver(reply)
            if last_round:
                return
            due_at = self._outbox.next_due_at(self._name)
            now = max(time.time(), time.monotonic() + offset)  # it may have been set back during this very round
            self._waiting.wait(None if due_at is None else due_at - now)

    def wake(self) -> None:
        self._waiting.set()

    def hasten(self) -> None:
        self._outbox.hasten(self._name)
        self.wake()

    def _deliver_batch(self) -> bool:
        """Send the next small replies together. If it returns False, whatever is due must go one at a time."""
        if not isinstance(self._transport, BulkTransport):
            return False
        while replies := self._outbox.small_due(self._name, time.time(), _BATCH_REPLIES):
            self._replies.sync()
            try:
                messages = list(filter(None, map(self._outgoing, replies)))
                if len(messages) < len(replies):
                    return False
                self._transport.send_all(messages)
            except Exception:  # noqa: BLE001 - sent alone, the reply that caused it fails again, and is dealt with
                return False
            self._note_sent(replies)
            if len(replies) < _BATCH_REPLIES:
                return True
        return False

    def _outgoing(self, reply: QueuedReply) -> Outgoing | None:
        """The message to send now. None if its key has been removed or revoked."""
        body = self._replies.body(reply)
        return None if body is None else Outgoing(reply.subject, body, reply.origin.route, reply.origin.reply_to)

    def _deliver(self, reply: QueuedReply) -> None:
        what = f"{reply.subject.verb} {reply.subject.ident}"
        try:
            if (message := self._outgoing(reply)) is None:
                log.warning("%s is not sent: its key was removed or revoked", what)
                self._outbox.remove(reply)
                return
            self._transport.send(message)
        except Undeliverable as error:
            if not reply.shortened:
                log.warning("%s was refused for good (%s); sending a short one in its place", what, error)
                self._outbox.shorten(reply, str(error))
            else:
                self._give_up(reply, what, str(error))
        except Exception as error:  # one reply that a library chokes on must not hold up those behind it
            if not isinstance(error, TransportError):
                log.exception("%s: unexpected fault while sending", what)
            self._try_later(reply, what, str(error))
        else:
            self._note_sent([reply])

    def _note_sent(self, replies: list[QueuedReply]) -> None:
        self._sent = replies
        self._remove_sent()
        for reply in replies:
            log.info("%s %s sent by %s", reply.subject.verb, reply.subject.ident, self._name)
            if reply.arrived_at is not None:
                self._context.events.publish(ResultDelivered(max(0, time.time() - reply.arrived_at)))

    def _remove_sent(self) -> None:
        if self._sent:
            self._outbox.remove(*self._sent)
            self._sent = []

    def _try_later(self, reply: QueuedReply, what: str, error: str) -> None:
        settings, now = self._context.settings, time.time()
        if now - reply.queued_at >= settings.result_stash_retention_sec and reply.attempts + 1 >= _LEAST_ATTEMPTS:
            self._give_up(reply, what, error)
            return
        first = settings.result_resend_backoff_sec
        pause = min(first * 2 ** min(reply.attempts, 20), max(LONGEST_BACKOFF_SEC, first))
        log.warning("%s not sent: %s (trying again in %g s)", what, error, pause)
        self._outbox.postpone(reply, error, now + pause)

    def _give_up(self, reply: QueuedReply, what: str, error: str) -> None:
        advice = f"{what} was given up: {error}. See `pigeon inspect outbox`, which can also retry it."
        log.error("%s", advice)
        self._outbox.postpone(reply, error, None)
        self._context.events.publish(OwnerNeeded("outbox", advice))
