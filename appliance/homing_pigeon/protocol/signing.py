"""HMAC-SHA-384 over the text of a JSON object, and finding such an object in a larger text."""

import hashlib
import hmac
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

MAX_NESTING = 64
MAX_BRACES = 20_000
MAX_CANDIDATES = 4

_MARKER = ',"sig":"'
# Both patterns read the text backwards, because only the object's end is recognizable.
# Inside a string, a quote that a backslash follows is an escaped one.
_SIGNATURE = re.compile(r'\}"([0-9a-fA-F]{96})":"gis",')
_NEXT_BRACE = re.compile(r'(?:[^"{}]++|"[^"]*+(?:"\\[^"]*+)*+")*+([{}])')


@dataclass(frozen=True)
class Signed:
    """An object's text without its `sig` member, and the signature that it claims."""

    text: bytes
    signature: str

    def made_with(self, secret: str) -> bool:
        return hmac.compare_digest(mac(self.text, secret), self.signature.lower())


def compact(payload: Mapping[str, Any], *, sort_keys: bool = False) -> str:
    return json.dumps(payload, separators=(",", ":"), ensure_ascii=False, sort_keys=sort_keys)


def payload_digest(payload: Mapping[str, Any]) -> str:
    """The SHA-384 of a message as sorted, compact JSON. This is the protocol's `received_digest`."""
    return hashlib.sha384(compact(payload, sort_keys=True).encode()).hexdigest()


def sign(payload: Mapping[str, Any], secret: str) -> str:
    text = compact(payload)
    return f'{text[:-1]}{_MARKER}{mac(text.encode(), secret)}"}}'


def signed_objects(body: str) -> Iterator[Signed]:
    """The signed objects in a text, last first: a mail may quote earlier ones. Linear in the text's size."""
    backwards = body[::-1]
    position = 0
    for _ in range(MAX_CANDIDATES):
        if not (signature := _SIGNATURE.search(backwards, position)):
            return
        if (opening := _opening_brace(backwards, signature.end())) is None:
            return
        text = body[len(body) - opening : len(body) - signature.end()] + "}"
        yield Signed(text.encode(errors="replace").replace(b"\r\n", b"\n"), signature[1][::-1])
        position = opening


def _opening_brace(backwards: str, position: int) -> int | None:
    depth = 1
    for _ in range(MAX_BRACES):
        if depth > MAX_NESTING or not (brace := _NEXT_BRACE.match(backwards, position)):
            return None
        position = brace.end()
        depth += 1 if brace[1] == "}" else -1
        if depth == 0:
            return position
    return None


def mac(text: bytes, secret: str) -> str:
    """The HMAC-SHA-384 of a text, in hex."""
    return hmac.digest(secret.encode(), text, "sha384").hex()
