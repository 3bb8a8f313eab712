"""The redactor: it puts a mark in the place of each secret, in a text or in a stream."""

import re
from collections.abc import Iterable, Iterator

from homing_pigeon.disclosure.redaction.colours import find_without_colours
from homing_pigeon.disclosure.redaction.spans import LONGEST_KEY, SecretSpan

REACH = LONGEST_KEY  # a stream holds back this much, so any shorter secret is seen whole
_WINDOW = 4 * REACH
MARK = re.compile(rb"\[REDACTED:[\w.-]+\]")


class Redactor:
    def __init__(self, extra: tuple[tuple[str, str], ...] = (), own_secrets: frozenset[str] = frozenset()) -> None:
        from homing_pigeon.disclosure.redaction.patterns import SecretPatterns  # large, and the full view needs none

        patterns = SecretPatterns(extra, own_secrets)
        self._matches, self.patterns_sha384, self.stamp = patterns.matches, patterns.sha384, patterns.stamp

    def text(self, text: str) -> str:
        return b"".join(self.stream([text.encode(errors="replace")], set())).decode(errors="replace")

    def is_clean(self, text: str) -> bool:
        """Whether the text holds no secret. Marks from an earlier redaction are not secrets."""
        data = text.encode(errors="replace")
        return all(MARK.fullmatch(data, found.start, found.end) for found in self.find(data))

    def stream(self, chunks: Iterable[bytes], families: set[str], *, keep_lines: bool = False) -> Iterator[bytes]:
        """Redact in bounded memory, with the same result however the input is divided. It adds to `families`.

        With `keep_lines`, a secret's line breaks follow its mark, so that later lines keep their numbers.
        """
        held = bytearray()
        for piece in (chunk[at : at + REACH] for chunk in chunks for at in range(0, len(chunk), REACH)):
            held += piece
            while len(held) >= _WINDOW:
                settled, held[:_WINDOW] = self._redact_prefix(bytes(held[:_WINDOW]), families, keep_lines)
                yield settled
        if data := bytes(held):
            yield _replace(data, self.find(data), families, keep_lines)

    def _redact_prefix(self, data: bytes, families: set[str], keep_lines: bool) -> tuple[bytes, bytes]:
        """Redact the part of `data` that later input cannot change. Return it, and the bytes to read again."""
        found = self.find(data)
        cut, carried = _split_point(data, found)
        return _replace(data[:cut], [secret for secret in found if secret.end <= cut], families, keep_lines), carried

    def find(self, data: bytes) -> list[SecretSpan]:
        """The secrets in `data`, in order, with those that overlap made one under the first one's family."""
        merged: list[SecretSpan] = []
        matches = [*find_without_colours(data, self._matches), *self._matches(data)]
        for found in sorted(matches, key=lambda found: found.start):
            if merged and found.start < merged[-1].end:
                last = merged[-1]
                merged[-1] = last._replace(end=max(last.end, found.end), context=min(last.context, found.context))
            elif found.end > found.start:
                merged.append(found)
        return merged


def _split_point(data: bytes, found: list[SecretSpan]) -> tuple[int, bytes]:
    """Where to stop for now, and what to read again with the next chunk. No secret is parted from its context."""
    limit = len(data) - REACH
    cut = limit = data.rfind(b"\n", limit - REACH, limit) + 1 or limit
    for secret in reversed(found):
        if secret.context < cut < secret.end:
            cut = secret.context
    if limit - cut > 2 * REACH:  # one endless secret: its middle will never be shown, so it need not be kept
        return cut, data[cut : cut + REACH] + data[limit:]
    return cut, data[cut:]


def _replace(data: bytes, found: list[SecretSpan], families: set[str], keep_lines: bool) -> bytes:
    parts, position = [], 0
    for secret in found:
        parts += [data[position : secret.start], f"[REDACTED:{secret.family}]".encode()]
        if keep_lines:
            parts.append(b"\n" * data.count(b"\n", secret.start, secret.end))
        position = secret.end
        families.add(secret.family)
    return b"".join([*parts, data[position:]])
