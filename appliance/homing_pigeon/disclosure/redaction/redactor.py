"""The redactor: one pass to learn which patterns occur at all, then one for each of those."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import Any

from homing_pigeon.disclosure.redaction import assignments, private_keys, tokens
from homing_pigeon.disclosure.redaction.colours import find_without_colours
from homing_pigeon.disclosure.redaction.formats import FORMATS, Format, spellings
from homing_pigeon.disclosure.redaction.spans import SecretSpan
from homing_pigeon.disclosure.redaction.vendors import BASE64, BY_PREFIX

REACH = private_keys.LONGEST_KEY  # a stream holds back this much, so any shorter secret is seen whole
_WINDOW = 4 * REACH
MARK = re.compile(rb"\[REDACTED:[\w.-]+\]")

# Of two secrets that start at one place, the earlier row names the family.
_TABLE = (Format("", tokens.PREFIX), *FORMATS, Format("", private_keys.LANDMARK), Format("", assignments.NAME))


class Redactor:
    def __init__(self, extra: tuple[tuple[str, str], ...] = (), own_secrets: frozenset[str] = frozenset()) -> None:
        import re2

        options, owners_options = re2.Options(), re2.Options()  # ours read bytes; the owner's read UTF-8
        options.encoding = re2.Options.Encoding.LATIN1
        options.log_errors = owners_options.log_errors = False
        own = [Format("runner_secret", pattern) for secret in sorted(own_secrets) for pattern in spellings(secret)]
        self._table = [*own, *_TABLE]
        self._regex = cache(partial(re2.compile, options=options))
        self._extra = [(family, re2.compile(f"(?m){pattern}".encode(), owners_options)) for family, pattern in extra]
        self._screen = re2.Set.SearchSet(options)
        for pattern in (*(row.clue or row.pattern for row in self._table), "$"):
            self._screen.Add(pattern.encode())
        self._screen.Compile()
        # Names the table that `no_secrets` was checked against. The runner's own secrets stay out of it.
        rules = [[row[:2] for row in _TABLE], list(BY_PREFIX.values()), extra]
        self.patterns_sha384 = hashlib.sha384(json.dumps(rules).encode()).hexdigest()
        # Changes when anything new counts as a secret.
        self.stamp = hashlib.sha384(json.dumps([self.patterns_sha384, sorted(own_secrets)]).encode()).hexdigest()[:16]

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

    def _matches(self, data: bytes) -> Iterator[SecretSpan]:
        # `$` always occurs, so no answer means that RE2 ran out of memory, and then every pattern is tried.
        occurring = self._screen.Match(data) or range(len(self._table) + 1)
        for index in sorted(occurring)[:-1]:
            row = self._table[index]
            regex = self._regex(row.pattern.encode())
            if row.pattern == tokens.PREFIX:
                yield from tokens.find_tokens(data, (match.span() for match in regex.finditer(data)))
            elif row.pattern == assignments.NAME:
                yield from assignments.find_assignments(data, regex.search)
            elif row.pattern == private_keys.LANDMARK:
                landmarks = [(*match.span(), match.lastindex) for match in regex.finditer(data)]
                for start, end in private_keys.extents(data, landmarks):
                    yield SecretSpan(start, end, "private_key", start)
            else:
                yield from _spans_of(regex, data, row)
        for family, regex in self._extra:
            yield from (SecretSpan(match.start(), match.end(), family, match.start()) for match in regex.finditer(data))


def _spans_of(regex: Any, data: bytes, row: Format) -> Iterator[SecretSpan]:
    covered = 0
    for match in regex.finditer(data):
        start, end = match.span(regex.groups)
        if end > covered and row.accepts(data[start:end]):
            covered = end
            if row.family in ("bearer_token", "authorization", "aws_key", "secret"):  # long enough to be wrapped
                covered = tokens.wrapped_end(data, end, BASE64, shortest_piece=6)
            yield SecretSpan(start, covered, row.family, match.start())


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
