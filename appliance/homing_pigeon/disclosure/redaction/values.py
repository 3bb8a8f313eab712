"""Telling a generated value from words, and a real value from a placeholder."""

import re
from itertools import pairwise

# The letters that commonly follow each letter in English words and in programmers' abbreviations.
_FOLLOWERS = (
    "a:bcdfgiklmnprstuvwxy b:aeijlorsuy c:acehiklorstuy d:adeilorsuy e:abcdefglmnpqrstvwxy f:aefilortuy g:aeghilnorsu "
    "h:aeimortu i:abcdefglmnoprstvxz j:aeosu k:aeinsu l:adefilopstuvy m:abeilmopsu n:acdefgiklnopstuvy "
    "o:abcdfgiklmnoprstuvwx p:aehiloprstuy q:lu r:acdefgiklmnorstuvy s:acehiklopstuwy t:acehiloprstuy "
    "u:abcdefgilmnprst v:aeio w:aehinors x:aceipt y:elmnopst z:aeio"
)
_COMMON_PAIRS = frozenset((ord(row[0]), ord(letter)) for row in _FOLLOWERS.split() for letter in row[2:])
_PART = re.compile(rb"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_SAMPLE = 128  # a longer value is judged by its start, so that judging takes constant time
_TEMPLATE = re.compile(
    rb"^\$\(|\$\{|\$\(\w+[ )]|\{\{|[#%]\{|%\(\w+\)[sdr]|:%s\b"
    rb"|\{[\w.\[\]]*\}|<[\w .-]+>|\.\.\.|\*\*\*|\xe2\x80[\xa2\xa6]|\[REDACTED:"
    rb"|^(?:\$(?:[A-Z_][A-Z0-9_]*|[a-z_][A-Za-z_]*\d?|\d)(?!\w)|%[sdrvq]\b|%\w+%|@\w+@$|\[\w+\]$|[xX*#_.-]+$|\{)"
)
_INVITATION = re.compile(rb"(?i)(?<![a-z])your|[_-]here$|placeholder|redacted|^x{4}|[_-]x{4}")


def share_of_words(value: bytes) -> float:
    """How much of the value's letters and digits, from 0 to 1, reads as words. `getUserName` has 1."""
    parts = _PART.findall(value[:_SAMPLE])
    return sum(len(part) for part in parts if _is_word(part.lower())) / max(1, sum(map(len, parts)))


def looks_random(value: bytes) -> bool:
    """Whether the value looks generated: it is not mostly words, a number, one repeated sign or an alphabet."""
    sample = value[:_SAMPLE]
    if len(set(sample)) < min(7, len(sample) // 2 + 1) or not sample.strip(b"0123456789.-_:"):
        return False
    return (
        b"abcdefghijklmnopqrstuvwxyz" not in sample
        and b"ABCDEFGHIJKLMNOPQRSTUVWXYZ" not in sample
        and share_of_words(sample) < 0.45
    )


def is_placeholder(value: bytes) -> bool:
    """Whether the value stands for a secret without being one: `${TOKEN}`, `{password}`, `<key>`, `your-key-here`."""
    return bool(_TEMPLATE.search(value, 0, _SAMPLE) or _INVITATION.search(value, 0, _SAMPLE))


def _is_word(part: bytes) -> bool:
    if len(part) < 3 or not part.strip(b"abcdef"):  # hexadecimal digits often spell something
        return False
    return sum(pair not in _COMMON_PAIRS for pair in pairwise(part)) <= len(part) // 6
