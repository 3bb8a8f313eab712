"""Finding the places in a mail where a signed text may be, and undoing what mail clients do to text."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from email.message import Message
from typing import cast

from homing_pigeon.transports.email.parsing import Unreadable

MAX_BODIES = 6
MAX_TAGS = 10_000

_WORD_BREAK = re.compile(r"</?wbr\s?/?>", re.I)
_LINE_BREAK = re.compile(r"<br\s?/?>", re.I)
_BLOCK_EDGE = re.compile(r"(?=<(?:/?(?:p|tr|h[1-6]|pre|blockquote)|div|li|br)\b)", re.I)


def candidate_bodies(mail: Message) -> list[str]:
    """Few texts, likeliest first."""
    texts = dict.fromkeys(text for part in mail.walk() for text in _readings(part) if "{" in text)
    return sorted(texts, key=lambda text: '"sig"' not in text)[:MAX_BODIES]


def _readings(part: Message) -> Iterator[str]:
    if part.is_multipart() or part.get_content_maintype() in ("image", "audio", "video"):
        return
    with suppress(Unreadable):
        yield text_of(part)
    # What was signed is UTF-8, and may have come through untouched whatever the part calls itself.
    with suppress(Unreadable):
        yield _decode(part, "utf-8")


def text_of(part: Message, without: str = "") -> str:
    """A part as its reader would see it. In HTML, elements that match the CSS selector `without` are dropped."""
    text = _decode(part)
    if part.get_content_type() == "text/html":
        return _html_text(text, without)
    marks = part.get("Content-Type", "").lower().replace('"', "")
    return _unflow(text, delete_space="delsp=yes" in marks) if "format=flowed" in marks else text


def _decode(part: Message, charset: str | None = None) -> str:
    try:
        codec = codecs.lookup(charset or part.get_content_charset("utf-8")).name
        if codec in ("punycode", "idna"):  # no mail uses them, and they take quadratic time
            raise LookupError(codec)
        return cast(bytes, part.get_payload(decode=True)).decode(codec, "replace").replace("\r\n", "\n")
    except (LookupError, ValueError, TypeError):
        raise Unreadable("its character set is unknown") from None


def _unflow(text: str, *, delete_space: bool) -> str:
    """RFC 3676: a line that ends in a space goes on in the next one of the same quote depth."""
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


def _html_text(html: str, without: str) -> str:
    from selectolax.lexbor import LexborHTMLParser

    html = _LINE_BREAK.sub("\n", _WORD_BREAK.sub("", html))
    if html.count("<") > MAX_TAGS:
        raise Unreadable(f"its HTML has more than {MAX_TAGS} tags")
    page = LexborHTMLParser(_BLOCK_EDGE.sub("\n", html))
    for node in reversed(page.css(", ".join(filter(None, ("script, style, title", without))))):
        node.decompose(recursive=False)
    return page.body.text().replace("\xa0", " ") if page.body else ""
