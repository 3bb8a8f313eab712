"""Telegram's Bot API on loopback, held to its documented limits, with a phone to talk to it."""

import contextlib
import email
import email.policy
import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.boxes import wait_for

TOKEN = "1234567890:" + "AAH" + "k3Zr9-pQ" * 4
OWNER = 4242
STRANGER = 666


class Refusal(Exception):
    def __init__(self, status, description, **parameters):
        self.reply = {"ok": False, "error_code": status, "description": description}
        self.reply |= {"parameters": parameters} if parameters else {}


def require(holds, complaint):
    if not holds:
        raise Refusal(400, f"Bad Request: {complaint}")


def units(text):
    return len(text.encode("utf-16-le")) // 2


class Telegram:
    def __init__(self, chat_id=OWNER):
        self.chat_id = chat_id
        self.messages = []  # what the bot sent, as the API was given it
        self.toasts = {}  # the id of a tap: its answer
        self.calls = []
        self.updates = []  # not yet acknowledged
        self.next_update_id = 1000
        self.failure = None  # a Refusal that every call gets
        self._taps = set()
        self._ids = itertools.count(1)
        self._poll = None
        self._changed = threading.Condition()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.telegram = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        self.end_poll()

    def dri(self, **more):
        """The `dri` section for a box that uses this server."""
        where = {"telegram_api_url": self.url, "telegram_bot_token": TOKEN, "telegram_chat_id": str(self.chat_id)}
        return {"enabled": True} | where | more

    # The phone.

    def write(self, text, user=OWNER, chat=None):
        where = {"message_id": next(self._ids), "date": 0, "chat": {"id": chat or self.chat_id}}
        return self.push({"message": where | {"from": {"id": user, "is_bot": False}, "text": text}})

    def tap(self, card, label, user=OWNER, chat=None):
        tap_id = str(next(self._ids))
        self._taps.add(tap_id)
        message = {"message_id": card["message_id"], "date": 0, "chat": {"id": chat or self.chat_id}}
        tap = {"id": tap_id, "from": {"id": user, "is_bot": False}, "message": message, "data": card["buttons"][label]}
        self.push({"callback_query": tap})
        return tap_id

    def push(self, update):
        with self._changed:
            self.updates.append(update | {"update_id": self.next_update_id})
            self.next_update_id += 1
            self._changed.notify_all()
        return update

    def ask(self, text):
        """Write, and return the next message's text."""
        before = len(self.messages)
        self.write(text)
        return wait_for(lambda: self.messages[before:], f"an answer to {text!r}")[0]["text"]

    def message_with(self, words):
        return wait_for(lambda: [one for one in self.messages if words in one["text"]], f"a message with {words!r}")[0]

    def wait_until_read(self):
        wait_for(lambda: not self.updates, "the bot to acknowledge its updates")

    def end_poll(self):
        """As if the waiting `getUpdates` had timed out."""
        with self._changed:
            self._poll = None
            self._changed.notify_all()

    # The API.

    def call(self, path, request):
        _, bot, method = path.split("/")
        self.calls.append(method)
        if bot != f"bot{TOKEN}":
            raise Refusal(401, "Unauthorized")
        if self.failure:
            raise self.failure
        methods = {
            "getUpdates": self._get_updates,
            "sendMessage": lambda request: self._post(request, "text", "entities", 4096),
            "sendDocument": lambda request: self._post(request, "caption", "caption_entities", 1024),
            "answerCallbackQuery": self._answer_tap,
            "editMessageReplyMarkup": self._edit_markup,
        }
        if method not in methods:
            raise Refusal(404, "Not Found")
        return methods[method](request)

    def _get_updates(self, request):
        with self._changed:
            self._poll = request
            self._changed.notify_all()
            self.updates[:] = [update for update in self.updates if update["update_id"] >= request.get("offset", 0)]
            self._changed.wait_for(lambda: self.updates or self._poll is not request, request.get("timeout", 0))
            if self._poll is not None and self._poll is not request:
                raise Refusal(409, "Conflict: terminated by other getUpdates request")
            return self.updates[:100]

    def _post(self, request, text_field, entities_field, limit):
        text = request.get(text_field, "")
        require(str(request["chat_id"]) == str(self.chat_id), "chat not found")
        require(text.strip() or "document" in request, "message text is empty")
        require(units(text) <= limit, "message is too long")
        for entity in request.get(entities_field, ()):
            require(entity["offset"] + entity["length"] <= units(text), "entity ends after the end of the text")
        rows = request.get("reply_markup", {}).get("inline_keyboard", ())
        buttons = {button["text"]: button["callback_data"] for row in rows for button in row}
        require(all(1 <= len(data.encode()) <= 64 for data in buttons.values()), "BUTTON_DATA_INVALID")
        self.messages.append(request | {"message_id": next(self._ids), "text": text, "buttons": buttons})
        return {"message_id": self.messages[-1]["message_id"]}

    def _answer_tap(self, request):
        require(request["callback_query_id"] in self._taps - set(self.toasts), "query ID is invalid")
        require(len(request.get("text", "")) <= 200, "MESSAGE_TOO_LONG")
        self.toasts[request["callback_query_id"]] = request.get("text", "")
        return True

    def _edit_markup(self, request):
        message = next((one for one in self.messages if one["message_id"] == request["message_id"]), None)
        require(message, "message to edit not found")
        require(message.get("reply_markup") != request.get("reply_markup"), "message is not modified")
        message["reply_markup"] = request.get("reply_markup")
        return True


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        try:
            reply = {"ok": True, "result": self.server.telegram.call(self.path, self._request())}
        except Refusal as refusal:
            reply = refusal.reply
        body = json.dumps(reply).encode()
        with contextlib.suppress(ConnectionError):  # the bot was killed during a long poll
            self.send_response(reply.get("error_code", 200))
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def _request(self):
        body, kind = self.rfile.read(int(self.headers["Content-Length"])), self.headers["Content-Type"]
        if kind == "application/json":
            return json.loads(body)
        form = email.message_from_bytes(f"Content-Type: {kind}\r\n\r\n".encode() + body, policy=email.policy.HTTP)
        fields = {
            part.get_param("name", header="Content-Disposition"): part.get_payload(decode=True).decode()
            for part in form.iter_parts()
        }
        return fields | {name: json.loads(fields[name]) for name in {"reply_markup", "caption_entities"} & set(fields)}

    def log_message(self, *_):
        pass
