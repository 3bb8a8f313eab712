"""Building requests and opening replies, with no transport involved."""

import base64
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from homing_pigeon.errors import PigeonError, UsageError
from homing_pigeon.protocol import readable
from homing_pigeon.protocol.errors import Unverified
from homing_pigeon.protocol.fields import format_time
from homing_pigeon.protocol.framing import Subject, is_id
from homing_pigeon.protocol.keys import Key, Keyring
from homing_pigeon.protocol.sealing import open_message, seal
from homing_pigeon.protocol.signing import sign

REPLY_TYPES = {"result": "result", "qresult": "qresult", "state": "state", "cancelled": "cancel_ack"}


class BadReply(PigeonError):
    """It is not a reply that the box signed for this request."""

    exit_code = 65  # EX_DATAERR


def inline_file(name: str, content: bytes | str) -> dict[str, str]:
    """An entry for a job's `files`."""
    raw = content.encode() if isinstance(content, str) else content
    return {"name": name, "content_b64": base64.b64encode(raw).decode()}


def checked_id(ident: str) -> str:
    if not is_id(ident):
        raise UsageError(f"{ident!r} cannot be an id: use 1 to 128 characters of A-Z a-z 0-9 . _ -")
    return ident


@dataclass(frozen=True)
class Signer:
    key: Key
    key_id: str = ""
    cleartext: bool = False

    def request(self, verb: str, members: Mapping[str, Any]) -> tuple[Subject, dict[str, Any]]:
        """Fills in the header. Members that are None are left out."""
        own_id = "query_id" if verb == "query" else "job_id"
        payload = {"v": 1, "type": verb, own_id: str(uuid.uuid4()), "issued_at": format_time(time.time())}
        payload |= {name: value for name, value in members.items() if value is not None}
        payload |= {"key_id": self.key_id} if self.key_id else {}
        return Subject(verb, checked_id(str(payload[own_id]))), payload

    def body(self, subject: Subject, payload: Mapping[str, Any]) -> str:
        try:
            if self.cleartext:
                return sign(payload, self.key.secret)
            return seal(payload, self.key.secret, subject.ident, self.key_id)
        except UnicodeEncodeError:
            raise UsageError("A job's text must be valid UTF-8. Send other bytes as a file.") from None


def open_reply(body: str, subject: Subject, keys: Keyring) -> dict[str, Any]:
    try:
        if readable.is_readable(body):
            reply = readable.parse(body, keys)
        else:
            reply = open_message(body, subject.ident, keys, repair=False).payload
    except Unverified as error:
        raise BadReply(f"The reply does not verify: {error}. Check the secret, --key-id and the id.") from None
    own_id = reply.get("query_id" if subject.verb == "qresult" else "job_id")
    if reply.get("type") != REPLY_TYPES.get(subject.verb) or own_id != subject.ident:
        raise BadReply(f"It is signed, but it is not the {subject.verb} for {subject.ident}.")
    return reply
