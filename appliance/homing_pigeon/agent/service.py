"""`pigeon agent run`: hear the owner on each channel, answer one message at a time, and deliver the replies."""

import asyncio
import logging
import signal
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Protocol

from homing_pigeon.agent.assistant import Assistant, open_assistant
from homing_pigeon.agent.commands import command_of, run_command
from homing_pigeon.agent.failures import explain_failure
from homing_pigeon.agent.history import ConversationFile
from homing_pigeon.agent.home import AgentHome
from homing_pigeon.agent.mail import MailTalk
from homing_pigeon.agent.state import PendingMessage, PendingMessages
from homing_pigeon.agent.telegram import TelegramTalk
from homing_pigeon.agent.turns import Turn
from homing_pigeon.owner.wording import shareable
from homing_pigeon.periodic import PeriodicTask
from homing_pigeon.threads import start_thread
from homing_pigeon.transports.interface import Undeliverable

log = logging.getLogger(__name__)

_LAST_SEND_SEC = 5
_INTERRUPTED = (
    "I was restarted while I worked on this, after I had sent work to the box. I did not begin again, so that nothing"
    " runs twice. `pigeon jobs` shows what ran. Say so if I should go on."
)


class TalkChannel(Protocol):
    name: str
    owners: Collection[str]  # who is heard, as `PendingMessage.sender` names them

    def listen(self, hear: Callable[[PendingMessage], None], stop: threading.Event) -> None:
        """Pass on the owner's messages until `stop`. One is acknowledged only after `hear` has returned."""

    def reply(self, pending: PendingMessage) -> None:
        """Raises TransportError if the channel is down, or Undeliverable if it refuses this reply for good."""


class AgentService:
    """Each channel has a thread that listens and one that sends. The turns run in the event loop."""

    def __init__(self, assistant: Assistant) -> None:
        home = assistant.home
        self._assistant, self._home, self._pending = assistant, home, PendingMessages(home)
        self._channels = _open_channels(home)
        self._deliveries = [PeriodicTask(f"{one.name} replies", partial(self._send, one)) for one in self._channels]
        self._loop, self._arrived = asyncio.get_running_loop(), asyncio.Event()

    async def serve(self) -> None:
        """Run until cancelled. A turn that is under way then stays pending for the next start."""
        stop = threading.Event()
        # Whoever was taken out of the settings meanwhile gets no work done, and no reply.
        self._pending.keep_only([owner for channel in self._channels for owner in channel.owners])
        try:
            for channel, delivery in zip(self._channels, self._deliveries, strict=True):
                start_thread(channel.name, partial(channel.listen, self._hear, stop), retry_until=stop)
                delivery.start()
            log.info("ready, on %s", " and ".join(channel.name for channel in self._channels))
            while True:
                self._arrived.clear()
                while pending := self._pending.next_to_answer():
                    try:
                        await self._answer(pending)
                    except OSError as error:  # or this message would end the agent again at every start
                        self._queue_reply(pending, explain_failure(error, self._home))
                await self._arrived.wait()
        finally:
            stop.set()
            for delivery in self._deliveries:
                delivery.cancel(_LAST_SEND_SEC)

    def _hear(self, pending: PendingMessage) -> None:
        if command_of(pending.message) == "stop" and self._assistant.working:
            # It cannot wait behind the turn that it is to end, and that turn's reply is its answer.
            if self._pending.add(replace(pending, stage="sent")):
                self._assistant.stop()
        else:
            self._pending.add(pending)
        self._wake_deliveries()
        self._loop.call_soon_threadsafe(self._arrived.set)

    async def _answer(self, pending: PendingMessage) -> None:
        if (reply := run_command(self._home, pending.message)) is not None:
            self._queue_reply(pending, reply)
            return
        self._assistant.before_change = partial(self._pending.advance, pending, "acted")
        turn = self._turn_before_restart(pending) or await self._assistant.answer(pending.message)
        self._queue_reply(pending, turn.reply)
        if turn.failed:
            log.warning("a turn failed: %s", turn.reply)
        await self._assistant.finish(turn)

    def _turn_before_restart(self, pending: PendingMessage) -> Turn | None:
        """The message's turn, if it had finished or cannot safely run again."""
        message = pending.message
        file = ConversationFile(self._home, message.conversation)
        turn = next((turn for turn in file.read()[1] if turn.id == message.id), None)
        if turn is None and pending.stage == "acted":
            known = {"id": message.id, "conversation": message.conversation, "owner_text": message.text}
            turn = Turn.model_validate(known | {"at": datetime.now(UTC), "reply": _INTERRUPTED, "failed": True})
            file.append(turn)
        return turn

    def _queue_reply(self, pending: PendingMessage, reply: str) -> None:
        # Neither channel is encrypted from end to end, so secrets that a job printed are taken out.
        self._pending.advance(pending, "answered", shareable(self._home.sender, self._home.without_secrets(reply)))
        self._wake_deliveries()

    def _wake_deliveries(self) -> None:
        for delivery in self._deliveries:
            delivery.wake()

    def _send(self, channel: TalkChannel, now: float) -> float | None:
        if (pending := self._pending.next_to_send(channel.name)) is None:
            return None
        try:
            channel.reply(pending)
        except Undeliverable as error:
            log.error("a reply by %s was given up: %s", channel.name, error)
        self._pending.advance(pending, "sent")
        return now


async def serve_until_stopped(home: AgentHome) -> None:
    async with open_assistant(home) as assistant:
        serving = asyncio.create_task(AgentService(assistant).serve())
        with suppress(NotImplementedError):  # Windows sends no SIGTERM
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, serving.cancel)
        with suppress(asyncio.CancelledError):
            await serving


def _open_channels(home: AgentHome) -> Sequence[TalkChannel]:
    telegram, mail = home.settings.telegram, home.settings.mail
    channels: list[TalkChannel] = [TelegramTalk(home, telegram)] if telegram else []
    return [*channels, MailTalk(home, mail)] if mail else channels
