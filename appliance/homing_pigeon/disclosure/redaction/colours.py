"""Finding secrets in text that has a terminal's colour codes inside them, as `grep --color` leaves it."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate

from homing_pigeon.disclosure.redaction.spans import SecretSpan

_CODE = re.compile(rb"(\x1b(?:\[[0-9;:?]{0,64}[A-Za-z]|\(B)|\\u001[bB]\[[0-9;]{0,64}[mK])")  # raw, or in JSON


def find_without_colours(data: bytes, find: Callable[[bytes], Iterable[SecretSpan]]) -> Iterator[SecretSpan]:
    """Yield what `find` sees once the codes are taken out, with positions in `data`. Nothing if it has no codes."""
    if b"\x1b" not in data and not (b"\\" in data and b"\\u001" in data):
        return
    parts = _CODE.split(data)
    if len(parts) == 1 or not (found := list(find(b"".join(parts[::2])))):
        return
    places = list(accumulate(map(len, parts[:-1:2])))  # where each code stood in the plain text
    removed = [0, *accumulate(map(len, parts[1::2]))]
    for start, end, family, context in found:
        yield SecretSpan(
            start + removed[bisect_right(places, start)],
            end + removed[bisect_left(places, end)],
            family,
            context + removed[bisect_left(places, context)],
        )
