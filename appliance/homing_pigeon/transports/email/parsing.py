"""Parsing mail that anyone may have written, within fixed bounds."""

import email
import email.policy
import re
from email.message import Message
from typing import Any

MAX_PARTS = 200
MAX_NESTING = 12
MAX_HEADER_CHARS = 8192
MAX_REFERENCES = 10

_MESSAGE_ID = re.compile(r"<[!-;=?-~]{1,250}>")


class Unreadable(Exception):
    """The message is past a bound, or is broken beyond reading."""


def mail_size_limit(text_bytes: int) -> int:
    """A client may send the text twice, as plain text and as HTML, and its encoding adds a third."""
    return 3 * text_bytes + 65536


class _Policy(email.policy.Compat32):
    """Leaves headers as plain text, which is quick, and cuts those that no honest mail has."""

    def header_source_parse(self, sourcelines: list[str]) -> tuple[str, str]:
        name, value = super().header_source_parse(sourcelines)
        return name, value if len(value) <= MAX_HEADER_CHARS else value[:MAX_HEADER_CHARS] + "("  # never balanced

    def header_fetch_parse(self, name: str, value: str) -> str:
        return "".join(value.encode(errors="surrogateescape").decode(errors="replace").split("\r\n"))


class _Part(Message):
    """Stops the parser as soon as there are too many parts, or they nest too deeply."""

    def __init__(self, policy: Any) -> None:
        super().__init__(policy)
        self._depth = 0
        self._count = [1]  # shared by all the parts of one mail

    def attach(self, payload: Any) -> None:
        payload._depth, payload._count = self._depth + 1, self._count
        self._count[0] += 1
        if payload._depth > MAX_NESTING or self._count[0] > MAX_PARTS:
            raise Unreadable(f"it has more than {MAX_PARTS} parts, or they nest more than {MAX_NESTING} deep")
        super().attach(payload)


_POLICY = _Policy(message_factory=_Part)


def parse_mail(raw: bytes) -> Message:
    # The parser keeps an object for each line, so megabytes of empty lines would take gigabytes.
    if max(raw.count(b"\n"), raw.count(b"\r")) > 50_000 + len(raw) // 40:
        raise Unreadable("it has too many lines")
    try:
        return email.message_from_bytes(raw, policy=_POLICY)
    except (ValueError, LookupError, TypeError) as error:
        raise Unreadable(f"its structure is broken ({type(error).__name__})") from None


def decode_words(header: str) -> str:
    """A header's text, with its encoded words decoded and its white space made single."""
    try:
        return " ".join((email.policy.default.header_factory("subject", header) if "=?" in header else header).split())
    except (ValueError, LookupError):
        raise Unreadable("a header's encoding is broken") from None


def subject_of(mail: Message) -> str:
    return decode_words(mail.get("Subject", ""))


def message_ids(header: str) -> list[str]:
    return _MESSAGE_ID.findall(header)


def thread_of(mail: Message) -> dict[str, str]:
    """The headers that put an answer in this mail's thread. They never say where it goes."""
    if not (own := message_ids(mail.get("Message-ID", ""))[:1]):
        return {}
    earlier = message_ids(mail.get("References", "")) or message_ids(mail.get("In-Reply-To", ""))[:1]
    kept = earlier[:1] + earlier[1:][-MAX_REFERENCES:]
    return {"in-reply-to": own[0], "references": " ".join(kept + own)}
