"""Parsing mail that anyone may have written, within fixed bounds."""

import email
import email.policy
import re
from collections.abc import Iterator
from contextlib import contextmanager
from email.message import Message
from typing import Any

from homing_pigeon.transports.email.charsets import codec_for

MAX_PARTS = 200
MAX_NESTING = 12
MAX_HEADER_CHARS = 8192
MAX_CONTENT_HEADER_CHARS = 1024  # their parameters are parsed in quadratic time
MAX_REFERENCES = 10

_MESSAGE_ID = re.compile(r"<[!-;=?-~]{1,250}>")
_WORD_CHARSET = re.compile(r"(?<==\?)([\w.:-]{1,40})(?:\*[\w-]{1,20})?(?=\?[bq]\?)", re.I)


class Unreadable(Exception):
    """The message is past a bound, or is broken beyond reading."""


def mail_size_limit(text_bytes: int) -> int:
    """The largest mail for a text of this size: a client may add an HTML copy, and encoding adds a third."""
    return 3 * text_bytes + 65536


class _Policy(email.policy.Compat32):
    """Leaves headers as plain text, which is quick, and cuts those that no honest mail has."""

    def header_source_parse(self, sourcelines: list[str]) -> tuple[str, str]:
        name, value = super().header_source_parse(sourcelines)
        limit = MAX_CONTENT_HEADER_CHARS if name.lower().startswith("content-") else MAX_HEADER_CHARS
        # The open bracket keeps a header that was cut from passing for a whole one in `trust`.
        return name, value if len(value) <= limit else value[:limit] + " ("

    def header_fetch_parse(self, name: str, value: str) -> str:
        return value.encode(errors="surrogateescape").decode(errors="replace").replace("\r\n", "")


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


@contextmanager
def may_be_broken() -> Iterator[None]:
    """Turn what the email package and the codecs raise on malformed mail into Unreadable."""
    try:
        yield
    except (ValueError, LookupError, TypeError) as error:
        raise Unreadable(f"its structure or encoding is broken ({type(error).__name__})") from None


def check_density(count: int, size: int, what: str) -> None:
    """Refuse a text with too many lines or tags. Each costs an object, so megabytes of them take gigabytes."""
    if count > 50_000 + size // 25:
        raise Unreadable(f"it has too many {what} for its size")


def parse_mail(raw: bytes) -> Message:
    check_density(max(raw.count(b"\n"), raw.count(b"\r")), len(raw), "lines")
    with may_be_broken():
        return email.message_from_bytes(raw, policy=_POLICY)


def decode_words(header: str) -> str:
    """A header's text, with its encoded words decoded and its white space made single."""
    with may_be_broken():
        header = _WORD_CHARSET.sub(lambda label: codec_for(label[1]) or "utf-8", header)
        return " ".join((email.policy.default.header_factory("subject", header) if "=?" in header else header).split())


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
