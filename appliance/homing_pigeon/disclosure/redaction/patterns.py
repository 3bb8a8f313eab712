"""All that counts as a secret: one pass to learn which patterns occur at all, then one for each of those."""

import hashlib
import json
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import re2

from homing_pigeon.disclosure.redaction import assignments, private_keys, tokens
from homing_pigeon.disclosure.redaction.formats import FORMATS, Format, spellings
from homing_pigeon.disclosure.redaction.spans import SecretSpan
from homing_pigeon.disclosure.redaction.vendors import BASE64, BY_PREFIX

# Of two secrets that start at one place, the earlier row names the family.
_TABLE = (Format("", tokens.PREFIX), *FORMATS, Format("", private_keys.LANDMARK), Format("", assignments.NAME))


class SecretPatterns:
    def __init__(self, extra: tuple[tuple[str, str], ...], own_secrets: frozenset[str]) -> None:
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
        self.sha384 = hashlib.sha384(json.dumps(rules).encode()).hexdigest()
        # Changes when anything new counts as a secret.
        self.stamp = hashlib.sha384(json.dumps([self.sha384, sorted(own_secrets)]).encode()).hexdigest()[:16]

    def matches(self, data: bytes) -> Iterator[SecretSpan]:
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
