"""Credentials that are known by their shape or by what stands beside them, as RE2 patterns.

Where a pattern has a group, only the group is the secret. None rests on looking random alone, so hashes and UUIDs stay.
"""

import base64
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from homing_pigeon.disclosure.redaction.spans import START
from homing_pigeon.disclosure.redaction.values import is_placeholder, looks_random, share_of_words

SHORTEST_OWN_SECRET = 6  # a shorter password would blot out ordinary words

_IS = r"""\\?["']?[ \t]*(?:=>|[:=]|[ \t])[ \t]*\\?["']?"""
_B64 = "[A-Za-z0-9+/]"
_TOKEN = "[A-Za-z0-9._~+/=:%-]"
_WRAP = r"(?:\r?\n)?"
_AWS_NAMES = "secret_?access_?key|aws_?secret_?key|session_?token|aws_security_token"
_SCHEMES = "basic|bot|apikey|key|negotiate|ntlm"
_HEADERS = "authorization|x-api-key|x-auth-token|private-token"
_GAP = r"""(?:^|[\s"'`=:(\[,>])"""  # stricter than START, for shapes that also turn up inside paths and base64
_NAMED_KIND = re.compile(rb"(?:[a-z]+[_-]){0,3}(?:live|test|pat|sk|api|key|token|secret)_([A-Za-z0-9]{24,})")
_SHORT_PREFIX = re.compile(rb"(?:[a-z][a-z0-9]{1,15}|[A-Z]{2,16})(?:_[a-z0-9]{1,8})?_([A-Za-z0-9]{32,})")
_STAND_IN = re.compile(
    rb"(?i)(?:my|the|some|url)?[_-]?(?:pass(?:w(?:or)?d)?|pwd?|token|bar|baz|port|.)|\W+|(?-i:[A-Z_]*(?:PASS|TOKEN|KEY)[A-Z_]*)"
)


class Format(NamedTuple):
    family: str
    pattern: str
    accepts: Callable[[bytes], bool] = bool  # a last check of the matched secret
    # A part of the pattern that is looked for first. It stands in for a pattern that counts letters before it reaches
    # anything rare, which would multiply the states of the automaton that looks for all the patterns at once.
    clue: str = ""


def _is_password(value: bytes) -> bool:
    return not (
        is_placeholder(value) or _STAND_IN.fullmatch(value[:64]) or value.startswith((b"'", b"[", b"(", b"http"))
    )


def _is_not_words(value: bytes) -> bool:
    return _is_password(value) and (share_of_words(value) < 0.6 or re.search(rb"[0-9]", value) is not None)


def _is_base62(value: bytes) -> bool:
    return looks_random(value) and all(re.search(kind, value) for kind in (rb"[0-9]", rb"[G-Z]", rb"[g-z]"))


def _has_a_prefix(value: bytes) -> bool:
    """Whether it is a token by its prefix, as `acme_live_...`, or by a longer random part than ids have."""
    if named := _NAMED_KIND.match(value):
        return looks_random(named[1])
    return (short := _SHORT_PREFIX.match(value)) is not None and _is_base62(short[1])


def _is_token(value: bytes) -> bool:
    return _is_password(value) and not re.fullmatch(rb"(?i)[a-z_-]{0,32}token[a-z_-]{0,32}", value)


FORMATS = (
    Format("aws_key", rf"(?i:{_AWS_NAMES}){_IS}({_B64}{{40,}}=*)"),
    Format("aws_key", r"(?i:x-amz-(?:signature|security-token))=([\w%+/=]{32,})"),
    Format("azure_key", rf"(?i:AccountKey|SharedAccessKey)=({_B64}{{40,}}=*)"),
    Format("azure_key", r"[\w~.-]{3}\dQ~[\w~.-]{31,}", clue=r"\dQ~"),
    Format("azure_key", r"[?&]sig=([A-Za-z0-9%+/]{40,}=?)"),
    Format("terraform_token", r"[A-Za-z0-9]+\.atlasv1\.[\w=-]{40,}", clue=r"\.atlasv1\."),
    Format("harness_key", rf"{_GAP}([ps]at\.[\w-]{{22}}\.[0-9A-Za-z]{{24}}\.[0-9A-Za-z]{{20}})", clue=r"[ps]at\."),
    Format("vault_token", rf"{_GAP}(s\.[A-Za-z0-9]{{24}})(?:$|[^\w(.])", _is_base62, r"\bs\.[A-Za-z0-9]{24}"),
    Format("maxmind_key", r"[A-Za-z0-9]{6}_[A-Za-z0-9]{29}_mmk", clue="_mmk"),
    Format("authress_key", r"[a-z]+_[A-Za-z0-9]+\.[A-Za-z0-9]+\.acc[_-][\w-]+\.[\w+/=-]{30,}", clue=r"\.acc[_-]"),
    Format("onepassword_token", r"A3-[A-Z0-9]{6}-[A-Z0-9-]{11,12}(?:-[A-Z0-9]{5}){3}"),
    Format("npm_token", rf":_(?:authToken|auth|password){_IS}({_TOKEN}{{8,}})", _is_not_words),
    Format("rubygems_token", r"""BUNDLE_[A-Z0-9_]+__[A-Z]+ ?[:=] ?["']?([\w.-]+:[\w.-]{6,})""", _is_password),
    Format("docker_token", rf'"auth": ?"({_B64}{{12,}}=*)"', _is_not_words),
    Format("slack_token", r"hooks\.slack\.com/(?:services|workflows|triggers)/([\w/]{20,})"),
    Format("teams_webhook", r"\.office(?:365)?\.com/webhook(?:b2)?/([\w@/-]{40,})"),
    Format("discord_token", r"discord(?:app)?\.com/api/webhooks/\d+/([\w-]{20,})"),
    Format(
        "discord_token",
        rf"{START}([MNO][\w-]{{23,27}}\.[\w-]{{6}}\.[\w-]{{27,}})",
        looks_random,
        r"\.[\w-]{6}\.[\w-]{27}",
    ),
    Format("telegram_token", r"\d{5,}:A[\w-]{34,}", looks_random, r"\d:A"),
    Format("mailchimp_key", r"[0-9a-f]{32}-us\d\d?\b", clue=r"-us\d"),
    Format("mailgun_key", rf"{_GAP}(key-[0-9a-f]{{32}})\b"),
    Format("airtable_token", r"pat[A-Za-z0-9]{14}\.[0-9a-f]{64}", clue=r"\.[0-9a-f]{64}"),
    Format("private_key", rf"Private-Lines: \d+\r?\n((?:{_B64}+=*\r?\n)+)"),  # PuTTY
    Format("private_key", rf"(?:PrivateKey|PresharedKey) ?= ?({_B64}{{43}}=)"),  # WireGuard
    Format("bearer_token", rf"(?i:bearer)[ \t]+({_TOKEN}{{16,}})", _is_not_words),
    Format(
        "bearer_token",
        rf"""(?i:authorization)\\?["']?[ \t]*[:=][ \t]*\\?["']?(?i:bearer|token) +({_TOKEN}+)""",
        _is_token,
    ),
    Format("authorization", rf"(?i:authorization){_IS}(?i:{_SCHEMES}) +({_TOKEN}{{8,}})", _is_not_words),
    Format("authorization", rf"""(?i:{_HEADERS})\\?["']?: *\\?["']?({_TOKEN}{{16,}})""", _is_not_words),
    # The first choice is the login that database manuals use as their example.
    Format("url_password", r"""://scott:tiger@|://[^\s/:"'<>\[]*:([^\s/"<>]+)@[\w\[]""", _is_password),
    Format("password", r"""curl (?:[^\s|;&]+ +)*?(?:-u ?|--user[ =])["']?[^\s:"']*:([^\s"']+)""", _is_password),
    Format("password", r"""(?:mysql[a-z]*|mariadb) (?:[^\s|;&]+ +)*?-p["']?([^\s"']{4,})""", _is_password),
    # Most vendors now follow one convention, a short prefix and a long random part. This covers those without a row.
    Format("secret", rf"{_GAP}([A-Za-z][\w-]*_[A-Za-z0-9]{{24}}[\w-]*)", _has_a_prefix, "_[A-Za-z0-9]{24}"),
    Format("secret", rf"{_GAP}(sk[_-][\w-]{{32,}})", looks_random, r"\bsk[_-]"),
)


def spellings(secret: str) -> Iterator[str]:
    """Patterns for one known value: plain, wrapped, JSON- or URL-escaped, and anywhere inside base64."""
    if len(secret) >= SHORTEST_OWN_SECRET:
        yield _WRAP.join(map(_escaped_or_not, secret))
        yield from in_base64(secret.encode())


def in_base64(value: bytes) -> Iterator[str]:
    """One pattern for each of the three ways that the value can lie in base64's groups, wrapped or not."""
    either = {"+": "(?:[+-]|%2[Bb])", "/": "(?:[/_]|%2[Ff])"}
    for offset in range(3):
        encoded = base64.b64encode(bytes(offset) + value).decode()
        certain = encoded[(offset * 8 + 5) // 6 : (offset + len(value)) * 8 // 6]  # the rest mix in its neighbours
        yield f"{_B64}?{_WRAP.join(either.get(letter, letter) for letter in certain)}{_B64}?=*"


def _escaped_or_not(letter: str) -> str:
    if letter.isascii() and letter.isalnum():
        return letter
    raw = "".join(rf"\x{byte:02x}" for byte in letter.encode())
    percent = "".join(f"%{byte:02x}" for byte in letter.encode())
    plus = f"|{re.escape('+')}" if letter == " " else ""
    return rf"(?:\\?{raw}|(?i:{percent}|\\u{ord(letter):04x}){plus})"
