"""The extent of a private key, which spans lines and may have lost its BEGIN, its END or both."""

import re
from collections.abc import Iterator

from homing_pigeon.disclosure.redaction.formats import in_base64
from homing_pigeon.disclosure.redaction.spans import LONGEST_KEY
from homing_pigeon.disclosure.redaction.values import share_of_words

_BETWEEN_LINES = 128  # room for PEM's headers, or for what a logger puts before each line

_LABEL = r"[A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)?"
# How the base64 of PKCS #1, PKCS #8, SEC 1 and OpenSSH keys starts, and a whole PEM file encoded once more.
_BARE = "|".join(
    (
        r"MII[A-Za-z0-9+/]{3}IBA(?:AKC|AKB|DAN)|MC4CAQAwBQYDK2V|MHcCAQEEI|MIG[kH]AgE[AB][BM]|b3BlbnNzaC1rZXktdjE",
        *in_base64(b"PRIVATE KEY-----"),
    )
)
LANDMARK = rf"(-{{4,5}} ?BEGIN {_LABEL} ?-*)|(-{{4,5}} ?END {_LABEL} ?-*)|{_BARE}"

_FULL_LINE = re.compile(rb"[A-Za-z0-9+/=]{32}")
_REST_OF_LINE = re.compile(rb"[A-Za-z0-9+/=]*")
_LAST_LINE = re.compile(  # it is short, and stands alone or after a logger's prefix
    rb"(?:(?:\\{1,2}[rn]|\s){1,16}[A-Za-z0-9+/=]{1,31}|\r?\n.{0,128} (?:[A-Za-z0-9+/=]{4}){2,7})(?=[\\\r\n\"']|\Z)"
)
_KEY_MATERIAL = re.compile(rb"[A-Za-z0-9+/]{16,}")
_ONLY_BASE64 = re.compile(rb"(?:\\+[rn]|\s)*+[A-Za-z0-9+/=]{4}(?:\\+[rn]|[A-Za-z0-9+/=\r\n])*+\s*+")

Landmark = tuple[int, int, int | None]  # its start, its end, and the group that matched: 1 for BEGIN, 2 for END


def extents(data: bytes, landmarks: list[Landmark]) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each private key, given where `LANDMARK` matched.

    A BEGIN or END line with no key beside it, as in a program that reads keys, is no secret.
    """
    begun: int | None = None
    covered = body = 0
    for start, end, group in landmarks:
        landmark_end = end
        if group == 2 and begun is not None and start - begun <= LONGEST_KEY:
            if _ONLY_BASE64.fullmatch(data, body, start) or _holds_key_material(data[body:start]):
                yield begun, end
        elif start >= covered or group == 2:
            landmark_start = start
            before = data[max(covered, start - LONGEST_KEY) : start][::-1]
            if group == 2:
                start -= _body_end(before, 0)
            else:
                if group != 1:
                    start -= _run_end(before, 0)
                end = _body_end(data, _run_end(data, end))
                end = last.end() if (last := _LAST_LINE.match(data, end)) else end
            beside = data[start:landmark_start] + data[landmark_end:end]
            if _holds_key_material(beside) if group else beside:
                yield start, end
        if group == 1:
            begun, body = start, landmark_end
        elif group == 2:
            begun = None
        covered = max(covered, end)


def _holds_key_material(text: bytes) -> bool:
    return any(share_of_words(run[0]) < 0.6 for run in _KEY_MATERIAL.finditer(text))


def _body_end(data: bytes, position: int) -> int:
    while line := _FULL_LINE.search(data, position, position + _BETWEEN_LINES + 32):
        position = _run_end(data, line.end())
    return position


def _run_end(data: bytes, position: int) -> int:
    run = _REST_OF_LINE.match(data, position)
    return run.end() if run else position
