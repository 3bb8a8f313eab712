"""A client for the few calls of Telegram's Bot API that we use. Its URLs hold the token, so no error quotes one."""

import json
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

import requests

from homing_pigeon.owner.wording import shorten
from homing_pigeon.store.kv import KeyValueStore
from homing_pigeon.text import one_line
from homing_pigeon.transports.interface import TransportError, Undeliverable

MESSAGE_UNITS = 4096
CAPTION_UNITS = 1024
LONG_POLL_SEC = 50
_PACE_SEC = 1.0  # Telegram asks for about one message a second in a chat, and allows short bursts
_BURST = 10
_ADVICE = {
    400: "Check dri.telegram_chat_id, and send the bot a first message",
    401: "Check dri.telegram_bot_token",
    403: "Unblock the bot, or add it to the chat",
    404: "Check dri.telegram_bot_token",
    409: "Another program reads this bot's messages. Give each box its own bot, or set chat.telegram to false",
}

Buttons = Mapping[str, str]  # label: callback data


def fits(text: str) -> bool:
    return _units(text) <= MESSAGE_UNITS


class Bot:
    """One bot in one chat. One thread may send messages while another polls."""

    def __init__(self, api_url: str, token: str, chat_id: str, advice: Mapping[int, str] = _ADVICE) -> None:
        """`advice` says, for each HTTP status, what the owner should do about it."""
        self.id = token.partition(":")[0]
        self.chat_id = chat_id
        self._token, self._advice = token, advice
        self._base = api_url.strip().rstrip("/")
        self._free_at = 0.0  # when the next message may go
        self._banned_until = 0.0

    def say(self, text: str, buttons: Buttons | None = None) -> None:
        """Send text as one code block, so that nothing in it is markup, a link or a command to tap."""
        if not fits(text):
            self.send_file("message.txt", text, "This is too long for a message.", buttons)
            return
        self._pace()
        message = {"text": text, "entities": _code_block(text), "link_preview_options": {"is_disabled": True}}
        self._call("sendMessage", json={"chat_id": self.chat_id} | message | _keyboard(buttons))

    def send_file(self, name: str, content: str, caption: str, buttons: Buttons | None = None) -> None:
        self._pace()
        caption = shorten(caption, CAPTION_UNITS // 2)  # a character is at most two units
        nested = {"caption_entities": _code_block(caption)} | _keyboard(buttons)
        fields = {"chat_id": self.chat_id, "caption": caption} | {key: json.dumps(nested[key]) for key in nested}
        self._call("sendDocument", data=fields, files={"document": (name, content.encode(), "text/plain")})

    def updates(self, offset: int | None, wait_sec: int = LONG_POLL_SEC) -> list[dict[str, Any]]:
        """Wait for new messages and button presses. Passing an offset acknowledges every update before it."""
        query = {"offset": offset or 0, "timeout": wait_sec, "allowed_updates": ["message", "callback_query"]}
        return list(self._call("getUpdates", json=query))

    def follow(
        self, kv: KeyValueStore, mark: str, take: Callable[[dict[str, Any]], None], stop: threading.Event
    ) -> None:
        """Pass each update to `take` until `stop`, and acknowledge it afterwards. The offset is kept under `mark`."""
        while not stop.is_set():
            offset = kv.get(mark)
            updates = self.updates(offset)
            if offset and not updates and not stop.is_set():
                kv.clear(mark)  # after a quiet week Telegram numbers afresh, perhaps lower
            for update in updates:
                if stop.is_set():
                    return
                take(update)
                kv.set(mark, update["update_id"] + 1)

    def close_buttons(self, press_id: str, message_id: int, notice: str) -> None:
        self._call("answerCallbackQuery", json={"callback_query_id": press_id, "text": shorten(notice, 200)})
        self._call("editMessageReplyMarkup", json={"chat_id": self.chat_id, "message_id": message_id})

    def _pace(self) -> None:
        now = time.monotonic()
        self._free_at = max(self._free_at, now - _BURST * _PACE_SEC) + _PACE_SEC
        time.sleep(max(0, self._free_at - now, self._banned_until - now))

    def _call(self, method: str, **request: Any) -> Any:
        url = f"{self._base}/bot{self._token}/{method}"
        try:
            response = requests.post(url, timeout=(10, LONG_POLL_SEC + 15), allow_redirects=False, **request)
        except requests.RequestException as error:
            raise TransportError(f"cannot reach Telegram ({type(error).__name__}). Check the network") from None
        status = response.status_code
        try:
            reply = dict(response.json())
        except (ValueError, TypeError):
            raise TransportError(f"Telegram answered {status} with something that is not the Bot API's") from None
        if reply.get("ok"):
            return reply["result"]
        if status == 429:
            self._banned_until = time.monotonic() + reply.get("parameters", {}).get("retry_after", 1)
        said = one_line(str(reply.get("description")).replace(self._token, "the token"), 200)
        failure = Undeliverable if status in (400, 413) else TransportError
        raise failure(f"Telegram answered {status}: {said}. {self._advice.get(status, 'This usually passes')}")


def _units(text: str) -> int:
    """The length of a text as Telegram counts it, in UTF-16 code units."""
    return len(text.encode("utf-16-le")) // 2


def _code_block(text: str) -> list[dict[str, object]]:
    return [{"type": "pre", "offset": 0, "length": _units(text)}]


def _keyboard(buttons: Buttons | None) -> dict[str, object]:
    row = [{"text": label, "callback_data": data} for label, data in (buttons or {}).items()]
    return {"reply_markup": {"inline_keyboard": [row]}} if row else {}
