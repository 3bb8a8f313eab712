"""Finding the tokens that start with a vendor's prefix, also where a line wrap falls inside one."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import groupby

from homing_pigeon.disclosure.redaction.spans import START, WRAP, SecretSpan
from homing_pigeon.disclosure.redaction.values import looks_random, share_of_words
from homing_pigeon.disclosure.redaction.vendors import BY_PREFIX, TokenFormat

_JUDGED = 4096  # bytes of a token that are read before it is taken for one
_MOST_WRAPS = 12  # and lines of it
_NARROWEST_WRAP = 40
_WRAP = re.compile(WRAP.encode())
_ASSIGNED = re.compile(rb"(?:[A-Z0-9_]{1,64}+|[a-z_.-]{1,64}+)(?:=[^=\s]|: | = )")
_PLAIN = re.compile(rb"[_./=+-]*(?:(?:[A-Z]?[a-z]+|[A-Z]+|[0-9]+)(?:[_./=-]+|$))*")
_DATE = re.compile(rb"\d{4}-\d\d-\d\d")
_ROUTING = re.compile(rb"\.\w{2}\.\w{9}")  # ends GitLab's newer tokens


def _any_of(prefixes: Iterable[str]) -> str:
    """A pattern for the longest of the prefixes that fits, with a wrap allowed after each letter."""
    ordered = sorted(prefixes)
    branches = [
        f"{re.escape(letter)}(?:{WRAP})?{_any_of(prefix[1:] for prefix in group)}"
        for letter, group in groupby(filter(None, ordered), key=lambda prefix: prefix[0])
    ]
    return f"(?:{'|'.join(branches)}){'?' if '' in ordered else ''}" if branches else ""


def _is_distinctive(prefix: bytes) -> bool:
    """Whether the prefix marks a token even in the middle of a word. The others turn up in base64 and in names."""
    return len(prefix) > 3 and not prefix.isalnum() and prefix not in (b"secret_", b"1//0", b"ico-", b"API-", b"csk-")


_COMMON = tuple(prefix for prefix in BY_PREFIX if not _is_distinctive(prefix))
_ANYWHERE = _any_of(prefix.decode() for prefix in BY_PREFIX if prefix not in _COMMON)
_AFTER_A_GAP = _any_of(prefix.decode() for prefix in BY_PREFIX if prefix.startswith(_COMMON))  # `sk-ant-` with `sk-`
PREFIX = f"{_ANYWHERE}|{START}{_AFTER_A_GAP}"
_PREFIXES = tuple(BY_PREFIX)


def find_tokens(data: bytes, places: Iterable[tuple[int, int]]) -> Iterator[SecretSpan]:
    """Yield the tokens in `data`, given where `PREFIX` matched."""
    covered = 0
    for context, body in places:
        if body <= covered:
            continue
        # The match may include the sign before the prefix, and wraps.
        joined = _WRAP.sub(b"", data[context:body])
        prefix = next((joined[at:] for at in range(len(joined)) if joined[at:] in BY_PREFIX), None)
        if prefix and (end := _token_end(data, body, prefix, BY_PREFIX[prefix])):
            start = body
            for letter in reversed(prefix):
                start = data.rindex(letter, context, start)
            covered = end
            yield SecretSpan(start, end, BY_PREFIX[prefix].family, context)


def wrapped_end(data: bytes, end: int, alphabet: str, *, shortest_piece: int = 1) -> int:
    """Where a secret of unknown length ends, if it reaches `end` and may have been wrapped there."""
    while (wrap := _WRAP.match(data, end)) and _may_be_wrapped(data, end):
        piece = _run(data, wrap.end(), alphabet)
        if len(piece) < shortest_piece or not _is_rest_of_a_token(data, wrap.end(), piece):
            break
        end, shortest_piece = wrap.end() + len(piece), 1
    return end


def _token_end(data: bytes, start: int, prefix: bytes, form: TokenFormat) -> int | None:
    """Where the token ends whose prefix reaches to `start`, or None if what follows the prefix is no token."""
    first = _run(data, start, form.alphabet, _JUDGED)
    body, end = first, start + len(first)
    if whole := _of_usual_length(data, end, first, form):
        body, end = whole
    pieces = _next_lines(data, end, form.alphabet)
    while not _is_whole(body, prefix, form):
        piece, end = next(pieces, (b"", end))
        if not piece:
            return None
        body += piece
    if body != first and (share_of_words(body) > 0.6 or (len(body) != form.usual and not looks_random(body))):
        return None
    if prefix.isalnum() and form.usual and (len(body) > form.usual or data[end : end + 1].isalnum()):
        return None  # a stretch of base64
    if not body.isalnum() and share_of_words(body) > 0.8:
        return None  # a name, or `xoxb-your-token`
    end += len(_run(data, end, form.alphabet))
    if len(body) != form.usual:
        end = wrapped_end(data, end, form.alphabet)
    return routing.end() if form.family == "gitlab_token" and (routing := _ROUTING.match(data, end)) else end


def _is_whole(body: bytes, prefix: bytes, form: TokenFormat) -> bool:
    if prefix == b"eyJ":  # other JSON in base64 starts alike, but has no second part
        return body.find(b".") >= 8 and (body.count(b".") >= 2 or b".eyJ" in body)
    return len(body) >= form.shortest


def _of_usual_length(data: bytes, end: int, body: bytes, form: TokenFormat) -> tuple[bytes, int] | None:
    """The body and its end, if joining the next lines to it gives exactly the vendor's length."""
    for piece, piece_end in _next_lines(data, end, form.alphabet) if len(body) < form.usual else ():
        body += piece
        if len(body) >= form.usual:
            return (body, piece_end) if len(body) == form.usual else None
    return None


def _next_lines(data: bytes, end: int, alphabet: str) -> Iterator[tuple[bytes, int]]:
    """The starts of the lines that may go on with a token that reaches `end`, and where each stops."""
    for _ in range(_MOST_WRAPS):
        if not (wrap := _WRAP.match(data, end)) or _ASSIGNED.match(data, wrap.end()):
            return
        if not (piece := _run(data, wrap.end(), alphabet, _JUDGED)):
            return
        end = wrap.end() + len(piece)
        yield piece, end
        if len(piece) < 8:
            return  # a list of short words, since nothing wraps so narrowly


def _may_be_wrapped(data: bytes, end: int) -> bool:
    """Whether the line that ends here is too long to be sure that it was not wrapped, or says that it goes on."""
    return data[end] == ord("\\") or (end >= _NARROWEST_WRAP and data.find(b"\n", end - _NARROWEST_WRAP, end) < 0)


def _is_rest_of_a_token(data: bytes, start: int, piece: bytes) -> bool:
    if _ASSIGNED.match(data, start) or (
        len(piece) > 16 and piece.startswith(_PREFIXES) and not piece.startswith(b"eyJ")
    ):
        return False
    before_colon = data.startswith(b":", start + len(piece))  # a time, or a file name and a line number
    if before_colon or _PLAIN.fullmatch(piece[:64]) or _DATE.match(piece):
        return False
    return share_of_words(piece) < (0.6 if len(piece) < 32 else 0.7)


def _run(data: bytes, start: int, alphabet: str, most: int | None = None) -> bytes:
    found = _run_of(alphabet).match(data, start, len(data) if most is None else start + most)
    return found[0] if found else b""


@cache
def _run_of(alphabet: str) -> re.Pattern[bytes]:
    return re.compile(f"[{alphabet}]+".encode())
