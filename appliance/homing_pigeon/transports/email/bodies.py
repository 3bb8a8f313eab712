"""Find the parts of a mail that may hold a signed text, and undo what mail clients do to text."""

import base64
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from email.message import Message
from itertools import chain, islice
from typing import cast

from homing_pigeon.protocol.readable import is_readable
from homing_pigeon.transports.email.charsets import decode
from homing_pigeon.transports.email.parsing import MAX_PARTS, Unreadable, check_density, may_be_broken, parse_mail

MAX_BODIES = 6

_LINE_BREAK = re.compile(r"<br\s?/?>", re.I)
_TAG = re.compile(r"<[/!a-zA-Z][^<>]*>")


def candidate_bodies(mail: Message, most_bytes: float = math.inf) -> list[str]:
    """The texts that may hold a signed message, likeliest first. A part over `most_bytes` is passed over."""
    parts = islice(chain(mail.walk(), _packed_parts(mail)), 2 * MAX_PARTS)
    texts = dict.fromkeys(
        text for part in parts for text in _readings(part, most_bytes) if "{" in text or is_readable(text)
    )
    return sorted(texts, key=lambda text: '"sig"' not in text)[:MAX_BODIES]


def _readings(part: Message, most_bytes: float) -> Iterator[str]:
    if part.is_multipart() or part.get_content_maintype() in ("image", "audio", "video"):
        return
    with suppress(Unreadable), may_be_broken():
        if len(_content(part)) > most_bytes:
            return
    with suppress(Unreadable), may_be_broken():
        yield _without_markup(text_of(part)) if part.get_content_type() == "text/html" else text_of(part)
    # What was signed is UTF-8, and may have come through untouched whatever the part calls itself.
    with suppress(Unreadable), may_be_broken():
        yield _content(part).replace(b"\r\n", b"\n").decode(errors="replace")


def _packed_parts(mail: Message) -> Iterator[Message]:
    """The parts of mails that were forwarded as encoded files, which the parser leaves closed."""
    for part in mail.walk():
        with suppress(Unreadable), may_be_broken():
            if part.is_multipart():
                if part.get("Content-Transfer-Encoding", "").strip().lower() == "base64":
                    yield from parse_mail(base64.b64decode(_content(cast(Message, part.get_payload(0))))).walk()
            elif ".eml" in f"{part.get('Content-Type')} {part.get('Content-Disposition')}".lower():
                yield from parse_mail(_content(part)).walk()


def text_of(part: Message) -> str:
    """A part's text in its own character set, with flowed lines joined. Call it within `may_be_broken`."""
    text = decode(_content(part), part.get_content_charset("")).replace("\r\n", "\n")
    parameters = part.get("Content-Type", "").lower().replace('"', "")
    return _unflow(text, delete_space="delsp=yes" in parameters) if "format=flowed" in parameters else text


def _content(part: Message) -> bytes:
    return cast(bytes | None, part.get_payload(decode=True)) or b""


def _unflow(text: str, *, delete_space: bool) -> str:
    """Join flowed lines (RFC 3676): one that ends in a space goes on in the next of the same quote depth."""
    check_density(text.count("\n"), len(text), "lines")
    pieces: list[str] = []
    open_quote = None
    for line in text.split("\n"):
        content = line.lstrip(">")
        quote, content = line[: len(line) - len(content)], content.removeprefix(" ")
        if quote != open_quote:
            pieces.append(f"\n{quote} " if quote else "\n")
        flows = content.endswith(" ") and content != "-- "
        pieces.append(content[:-1] if flows and delete_space else content)
        open_quote = quote if flows else None
    return "".join(pieces)[1:]


def _without_markup(page: str) -> str:
    """The text of an HTML part. No parser is used: 20 kB of misnested tags make a tree of most of a gigabyte."""
    check_density(page.count("<") + page.count("&"), len(page), "tags")
    import html  # its table of entities is large

    return html.unescape(_TAG.sub("", _LINE_BREAK.sub("\n", page))).replace("\xa0", " ")
