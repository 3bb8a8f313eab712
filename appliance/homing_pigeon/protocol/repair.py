"""Guess what an unsealed message looked like before a mail client wrapped its lines or curled its quotes.

A guess counts only if the signature matches it, and the box then acts on the guess, never on the text that arrived.
So no repair can make the box do anything that was not signed.
"""

import re
from collections.abc import Iterator
from itertools import product
from urllib.parse import unquote_plus

from homing_pigeon.protocol.signing import Signed, signed_objects

MAX_REPAIRED_CHARS = 256 * 1024
# A line break may stand for a space or for nothing. Every combination is tried only within these bounds.
MAX_SEARCHED_BREAKS = 8
MAX_SEARCHED_BYTES = 2048

# What mail clients add when they wrap, flow or quote: white space, zero-width breaks and quote marks.
ADDED_BY_MAIL = dict.fromkeys([*b" \t\r\n\f\v>", 0xA0, 0xAD, *range(0x2000, 0x200C), 0x2028, 0x2029, 0x202F, 0x3000])

_DOUBLE_QUOTES = dict.fromkeys(map(ord, "\u201c\u201d\u201e\u201f\xab\xbb"), '"')
# An envelope is ASCII with no text of the sender's in it, so this one table undoes all that mail does to it.
ENVELOPE_REPAIRS = ADDED_BY_MAIL | _DOUBLE_QUOTES

_STRAIGHTENED = _DOUBLE_QUOTES | str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u201b", "'") | {"\u2014": "--", "\u2026": "...", "\xa0": " "}
)
_BREAK = re.compile(r"\r?\n(?:>+ ?)*")
_BROKEN_SIGNATURE = re.compile("\n?".join(',"sig":"') + r'[0-9a-fA-F\n]{96,200}"\n?\}')
_KEY_ID = re.compile(r'"key_id":"([A-Za-z0-9._-]{1,128})"')


def repaired_objects(body: str) -> Iterator[Signed]:
    """The signed objects that `body` may have held when it was sent, likeliest first."""
    if len(body) > MAX_REPAIRED_CHARS:
        return
    straight = body.translate(_STRAIGHTENED)
    yield from signed_objects(unquote_plus(straight.translate(ADDED_BY_MAIL)))
    for text in dict.fromkeys((straight, body)):  # the signed text may have had curly quotes of its own
        yield from _unwrapped(text)


def named_key(body: str) -> str | None:
    """The `key_id` in a text that did not verify. Anyone could have written it."""
    ends = body if len(body) <= MAX_REPAIRED_CHARS else body[:MAX_SEARCHED_BYTES] + body[-MAX_SEARCHED_BYTES:]
    found = _KEY_ID.search(ends.translate(_STRAIGHTENED).translate(ADDED_BY_MAIL))
    return found[1] if found else None


def _unwrapped(text: str) -> Iterator[Signed]:
    """Guesses for one line of plain JSON that was broken at spaces, inside words, or both."""
    text = _BREAK.sub("\n", text).replace("\\\n", "\\")
    text = _BROKEN_SIGNATURE.sub(lambda signature: signature[0].replace("\n", ""), text)
    for number, signed in enumerate(signed_objects(text)):
        first, *rest = signed.text.split(b"\n")
        if number == 0 and len(rest) <= MAX_SEARCHED_BREAKS and len(signed.text) <= MAX_SEARCHED_BYTES:
            guesses = list(product((b"", b" "), repeat=len(rest)))
        else:
            guesses = [(b"",) * len(rest), (b" ",) * len(rest)]
        for gaps in guesses:
            yield Signed(first + b"".join(gap + line for gap, line in zip(gaps, rest, strict=True)), signed.signature)
