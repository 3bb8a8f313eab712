"""Take secrets out of what a server sends back, however it is divided into chunks or compressed."""

import base64
import html
import json
import zlib
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

_PIECE_BYTES = 64 * 1024
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class UnreadableBody(Exception):
    """A body cannot be searched for secrets, and so is not passed on."""


def echo_spellings(value: str) -> set[bytes]:
    """The ways that servers commonly write a value back: as it is, escaped, in hex, or anywhere inside base64."""
    raw, in_json = value.encode(), json.dumps(value)[1:-1]
    texts = {value, in_json, in_json.replace("/", "\\/"), repr(value)[1:-1], html.escape(value), raw.hex()}
    texts |= {quote(value), quote(value, safe=""), quote_plus(value)}
    for specials in ("<>&", "<>&'+", "<>&'="):  # what the JSON writers of Go, .NET and Gson escape
        texts.add("".join(f"\\u{ord(letter):04x}" if letter in specials else letter for letter in in_json))
    spellings = {text.encode() for text in texts}
    for offset in range(3):
        own_letters = slice((offset * 8 + 5) // 6, (offset + len(raw)) * 8 // 6)  # the rest mix in its neighbours
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            spellings.add(encode(bytes(offset) + raw)[own_letters])
    return spellings


class EchoMask:
    """Overwrites each spelling, in any letter case, with as many asterisks. So all lengths in a message stay true."""

    def __init__(self, spellings: Iterable[bytes]) -> None:
        self._spellings = {spelling.lower() for spelling in spellings}
        self._longest = max(map(len, self._spellings), default=1)

    def whole(self, data: bytes) -> bytes:
        return b"".join(self.stream([data]))

    def stream(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Mask a body as it comes. No spelling holds a line break, so each whole line is passed on at once.

        The end of an unfinished line is held back whatever it holds. If only the start of a secret were held, a job
        could guess the secret letter by letter, from what is delayed.
        """
        searched, masked = b"", bytearray()
        for chunk in chunks:
            searched += chunk.lower()
            masked += chunk
            for spelling in self._spellings:
                at = -1
                while (at := searched.find(spelling, at + 1)) >= 0:
                    masked[at : at + len(spelling)] = b"*" * len(spelling)
            if settled := max(searched.rfind(b"\n") + 1, len(searched) - self._longest + 1):
                yield bytes(masked[:settled])
                searched, masked = searched[settled:], masked[settled:]
        if masked:
            yield bytes(masked)


def inflated(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Decompress a gzip or deflate body in pieces of bounded size. Raises UnreadableBody."""
    inflater, is_whole = zlib.decompressobj(_GZIP_OR_ZLIB), True
    for chunk in chunks:
        pending, is_full = chunk, False
        while pending or is_full:
            try:
                piece = inflater.decompress(pending, _PIECE_BYTES)
            except zlib.error:
                raise UnreadableBody from None
            yield piece
            pending, is_whole = inflater.unconsumed_tail, inflater.eof
            is_full = len(piece) == _PIECE_BYTES and not is_whole
            if is_whole:  # another gzip member may follow
                pending, inflater = inflater.unused_data, zlib.decompressobj(_GZIP_OR_ZLIB)
    if not is_whole:
        raise UnreadableBody
