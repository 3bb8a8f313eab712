"""Finding a value that is known as a secret only by the name that it is given: `DB_PASSWORD=...`, `api_key: ...`.

The name says how much proof the value needs. A password may be any literal, but a `key` must look generated.
What reads as code (a variable, a call, a type, a template) is never a secret.
"""

import codecs
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from homing_pigeon.disclosure.redaction.spans import SecretSpan
from homing_pigeon.disclosure.redaction.tokens import wrapped_end
from homing_pigeon.disclosure.redaction.values import is_placeholder, looks_random, share_of_words
from homing_pigeon.disclosure.redaction.vendors import BASE64

_JUDGED = 256  # bytes of a value that are read before it is taken for a secret
_LONGEST_NAME = 96
_REMEMBERED = 512  # verdicts, so that text which repeats itself is judged once

_KEYWORD = r"(?i:pass(?:w(?:or)?d|phrase)?|pwd|secret|token|key|auth|_pat|cred(?:ential)?s?)"
_BREAK = r"[ \t]*\r?\n[ \t]+"
_THEN_VALUE = rf"""["']?(?:,?{_BREAK}|, ?| )"?value"?[:=] ?"""  # as Kubernetes and XML list a name and a value
_OPERATOR = "|".join(
    (
        rf"""\\*["']?\]?[ \t]*(?:(?::{{1,3}}|[?+.]|\?\?)?=>?|:(?: [|>]-?{_BREAK})?)[ \t]*""",
        r"(?:: ?&?| )(?:[Ss]tr(?:ing)?) ?= ?",  # with a type
        _THEN_VALUE,
        rf">(?:{_BREAK})?",
    )
)
_BEFORE_ARGUMENT = r"""["']?, ?|\("""
# Where a name ends and its value starts. A space alone parts them only after a flag, before a quote, or in `.netrc`.
NAME = (
    rf"{_KEYWORD}[\w-]*(?:{_OPERATOR})(?:\\*[\"'`]|[^\s\"'`=>(\[{{,;)]{{3}})"
    rf"|{_KEYWORD}[\w-]*(?:{_BEFORE_ARGUMENT})(?:[\"'][^\s\"']{{6}}|[\w+/=-]{{16}})"
    r"|--[a-z-]*(?:password|passphrase|secret|token|key) [^\s-]"
    rf"|{_KEYWORD} [\"'][^\s\"']{{12}}"
    r"|machine \S+\s+login \S+\s+password \S"
)
_PARTS = re.compile(
    rf"(?:machine \S+\s+login \S+\s+)?(?P<name>[\w-]+)"
    rf"(?P<operator>{_OPERATOR}|{_BEFORE_ARGUMENT}| )(?P<quote>\\*[\"'`])?".encode()
)
_PARTS_WITH_A_GAP = re.compile(rf"""(?P<name>[\w-]+)(?P<operator>{_THEN_VALUE})(?P<quote>["'])?""".encode())
_NAME_BACKWARDS = re.compile(rb"[\w.-]*")
_WORDS = re.compile(rb"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")

_PASSWORD = re.compile(rb"(?:passw(?:or)?d|pass ?phrase|\b(?:db)?pass|. pwd|^pwd)$")
_SECRET = re.compile(
    rb"(?:secret|(?:api|access|secret|private|app|auth|master|license|encryption|signing) ?(?:key|token)|key base)$"
)
_TOKEN = re.compile(rb"(?:token|\bauth|\bpat|\bcred(?:ential)?s?)$")
_SOMEWHERE = re.compile(rb"passw(?:or)?d|secret|token\b|(?:api|access|private) ?key|\bkey$")
_HARMLESS = re.compile(
    rb"\b(?:pub(?:lic)?|publishable|primary|foreign|cache|sort|partition|idempotency|object|host|gpg|page|next"
    rb"|continuation|sync|cancel(?:lation)?) ?(?:key|token)$"
    rb"|\b(?:id|name|url|uri|file|path|dir|hash|digest|sha|type|version|arn|ref|prefix|pattern|regex|chars|re)s?$"
)

_UNQUOTED = re.compile(rb"[^\s\"'`<\\\x00-\x1f]+")
_IN_A_LIST = re.compile(rb"[^\s\"'`<\\\x00-\x1f&;,]+")
_WHOLE_WORD = re.compile(rb"[^\s\x00-\x1f]+")
_QUOTED = {quote: re.compile(rb"(?:[^\\\r\n\x1b%s]|\\[^\r\n])*+" % quote) for quote in (b'"', b"'", b"`")}
_ESCAPED = re.compile(rb"[^\\\r\n\x1b\"']*")
# What stands before a line of a `.env` file: also in a diff, in grep's output, a compose file or a Dockerfile.
_LINE_STARTS = (b"\n", codecs.BOM_UTF8, b"export ", b"\n+", b"\n-", b":", b"  - ", b"\nENV ")
_LINE_END = re.compile(rb"[ \t]*(?:[\r\n]|\Z)|[ \t]+#")
_GENERATED = re.compile(rb"[\w+/=.~:%|-]+")
_EXPRESSION = re.compile(rb"[-+!~*&@$:]*[A-Za-z_][\w$]*(?:(?:[?&!]?\.|->|::)[A-Za-z_$][\w$]*)*(?:[(\[].*|[!?:]?)")
_PLACE = re.compile(rb"[a-z]+://|~?\.{0,2}/[\w.-]+(?:/[a-z.]|$)|[A-Z]:\\|.*\.(?:pem|json|txt|key|ya?ml|py|js|html)$")
_NO_VALUE = re.compile(
    rb"(?i)true|false|yes|no|on|off|null|nil|none|undefined|empty|unset|required|optional|hidden|include|omit"
    rb"|str(?:ing)?|bytes|text|bool(?:ean)?|int|any|object|unknown|value|default|same-origin|final"
    rb"|[0-9]{1,3}|\d+\.[\d._]+|0x[0-9a-f]{1,16}|[a-z]+\?|[a-z]+\[(?:.*[\[\]])?"
)
_NAMES_ITSELF = re.compile(rb"(?i)pass|pwd|secret|token|key|auth|cred")
_CONSTANT = re.compile(rb"[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+")
_ONLY_WORDS = re.compile(rb"[A-Za-z_.:/\x80-\xff-]+")


class _Assignment(NamedTuple):
    name: bytes
    operator: bytes
    value: bytes
    quoted: bool
    starts_line: bool
    ends_line: bool

    @property
    def is_doubtful(self) -> bool:
        """Whether the operator often assigns nothing: a comma, a bracket, a space, or a colon as URLs have it."""
        if self.operator == b" ":
            return self.quoted and not self.name.startswith(b"--")
        return self.operator.strip(b"\"' ") in (b",", b"(") or (self.operator == b":" and not self.quoted)

    @property
    def is_variable(self) -> bool:
        """Whether it is written as environment variables are, in a shell, a `.env` file or a compose file."""
        if self.operator == b"=":
            return self.name.isupper() or (self.starts_line and self.ends_line)
        return self.name.isupper() and (b"value" in self.operator or (self.operator == b": " and not self.quoted))


def find_assignments(data: bytes, search: Callable[[bytes, int], Any]) -> Iterator[SecretSpan]:
    """Yield the secret values in `data`. `search` finds the next match of `NAME` from a position."""
    position, family_of = 0, lru_cache(_REMEMBERED)(_family)  # for this text alone, since it holds secrets
    while match := search(data, position):
        at, position = match.span()
        if parts := _PARTS_WITH_A_GAP.match(data, at, position) or _PARTS.match(data, at, position):
            secret = _secret_after(data, parts, family_of)
            position = secret.end if secret else parts.end()  # what is no secret may be the next name
            if secret:
                yield secret


def _secret_after(
    data: bytes, parts: re.Match[bytes], family_of: Callable[[_Assignment], str | None]
) -> SecretSpan | None:
    at, start = parts.span()
    before = _NAME_BACKWARDS.match(data[max(0, at - _LONGEST_NAME) : at][::-1])
    context = at - (before.end() if before else 0)
    name, quote = data[context : parts.end("name")].split()[-1][-_LONGEST_NAME:], parts["quote"] or b""
    lead = data[max(0, context - 8) : context]
    starts_line = not lead or lead.endswith(_LINE_STARTS)
    reader = _reader(quote, name, parts["operator"], starts_line=starts_line)
    if not (found := reader.match(data, start, start + _JUDGED)):
        return None
    value = found[0] if quote or reader is _WHOLE_WORD else found[0].rstrip(b",;)}]")
    end, is_long = start + len(value), len(found[0]) >= _JUDGED - 1
    if not (is_long or data.startswith(quote, end) or _GENERATED.fullmatch(value)):
        return None  # the quote closed a string, as in `"password=" + password`
    ends_line = bool(_LINE_END.match(data, end + len(quote), end + _JUDGED))
    if not (family := family_of(_Assignment(name, parts["operator"], value, bool(quote), starts_line, ends_line))):
        return None
    if is_long and (whole := reader.match(data, start)):
        end = whole.end()
    if looks_random(value):
        end = wrapped_end(data, end, BASE64, shortest_piece=6)
    return SecretSpan(start, end, family, context - len(lead))


def _reader(quote: bytes, name: bytes, operator: bytes, *, starts_line: bool) -> re.Pattern[bytes]:
    """The pattern that reads a value to its end."""
    if quote:
        return _QUOTED.get(quote, _ESCAPED)
    if operator == b"=" and starts_line and name.isupper():
        return _WHOLE_WORD
    return _IN_A_LIST if operator in (b"=", b",") and not starts_line else _UNQUOTED


def _family(given: _Assignment) -> str | None:
    """The family of the secret, or None if the value is no secret."""
    value = given.value
    if len(value) < 4 or _NO_VALUE.fullmatch(value) or not (family := _family_if_real(given)):
        return None
    return None if is_placeholder(value) or _PLACE.match(value) else family  # last, since these are slow


def _family_if_real(given: _Assignment) -> str | None:
    """The family that the value has unless it is a placeholder or a path."""
    value, words = given.value, b" ".join(_WORDS.findall(given.name)).lower()
    if _HARMLESS.search(words):
        return None
    if _CONSTANT.fullmatch(value) and share_of_words(value) > 0.5 and not (given.is_variable and given.starts_line):
        return None
    if given.name == b"PASS" and given.operator.startswith(b":") and not given.quoted:
        return None  # a test runner's verdict
    if given.operator == b": " and not given.quoted and re.match(rb"[a-z_]+=[^=]", value):
        return None  # a label before the next name
    if given.is_doubtful:
        return "secret" if _is_secret_in_doubt(given, words) else None
    if _PASSWORD.search(words):
        is_plain = given.name not in (b"pass", b"pwd", b"PWD") and not given.name.endswith((b"Pass", b"Pwd"))
        return "password" if _is_chosen(given, words_too=is_plain) or _is_generated(given, 8) else None
    return "secret" if _is_other_secret(given, words) else None


def _is_secret_in_doubt(given: _Assignment, words: bytes) -> bool:
    """Whether the value is a secret although it may only be the next argument, or the next word."""
    is_plain = bool(_SECRET.search(words) or _PASSWORD.search(words))
    if is_plain and given.name.isupper() and given.quoted and _is_chosen(given, words_too=False):
        return True  # the default in `getenv("DB_PASSWORD", "...")`
    return (is_plain or bool(_TOKEN.search(words))) and _is_generated(given, 16)


def _is_other_secret(given: _Assignment, words: bytes) -> bool:
    value = given.value
    if _SECRET.search(words):
        if given.is_variable:
            return _is_chosen(given, words_too=True) or _is_generated(given, 8)
        return (
            len(value) >= 8 and not _is_name(value) and (_is_chosen(given, words_too=False) or _is_generated(given, 8))
        )
    if _TOKEN.search(words):
        is_set = given.is_variable and not value.isupper() and _is_chosen(given, words_too=False)
        return is_set or _is_generated(given, 12)
    return bool(_SOMEWHERE.search(words)) and _is_generated(given, 16) and (words != b"key" or _is_mixed(value))


def _is_generated(given: _Assignment, shortest: int) -> bool:
    value = given.value
    if len(value) < shortest or not _GENERATED.fullmatch(value):
        return False
    if value.isdigit():
        return len(value) >= 16 and len(set(value)) > 4
    longest = max(re.split(rb"[_.:/-]", value), key=len)
    if not given.quoted and (_is_name(value) or re.search(rb"=[a-z_]+$|==\d{1,4}\b", value)):
        return False
    if not given.quoted and _EXPRESSION.fullmatch(value) and len(longest) < 12 and len(value) < 32:
        return False
    return (looks_random(value) and (len(longest) >= 8 or len(value) >= 24)) or (
        len(longest) >= 20 and share_of_words(longest) < 0.7 and not longest.isalpha() and _has_many_digits(longest)
    )


def _is_chosen(given: _Assignment, *, words_too: bool) -> bool:
    """Whether the value is a literal that a person may have chosen. Plain words count only with `words_too`."""
    value = given.value
    if b" " in value:
        return words_too and given.is_variable and value[:1].isalnum()
    if _ONLY_WORDS.fullmatch(value):
        return words_too and _is_chosen_word(given)
    if len(value) < 6 and not given.is_variable:
        return False
    if given.quoted:
        return not value.startswith((b"^", b"\\", b"(?", b"+", b",", b")"))
    if not _EXPRESSION.fullmatch(value):
        return given.is_variable or not re.search(rb"[()\[\]{}|]|^[/\\]|=.|-[a-z]+$", value)
    if re.search(rb"[.(\[]|->|::", value):
        return given.starts_line and given.is_variable and given.name.isupper() and not value.endswith((b")", b"]"))
    return given.is_variable or (not _is_name(value) and re.search(rb"\d|!$", value) is not None)


def _is_chosen_word(given: _Assignment) -> bool:
    """Whether a value with no digit is a password, and not a variable, a label or a field's name."""
    value = given.value
    if given.is_variable and given.operator == b"=" and given.name.isupper():
        return value != given.name
    if _NAMES_ITSELF.search(re.sub(rb"(?i)(?<=[a-z])secret$", b"", value)):  # `supersecret` is a password
        return False
    if given.quoted:
        return len(value) >= 6 and value.isascii() and not (value.istitle() and value.isalpha())
    if given.is_variable or (given.operator == b" " and given.name == b"password"):
        return True
    return given.ends_line and given.operator == b": " and value.replace(b"-", b"").isalpha() and value.islower()


def _is_name(value: bytes) -> bool:
    """Whether it reads as the name of a variable or a type that holds a secret: `password2`, `Ed25519PrivateKey`."""
    if not (_EXPRESSION.fullmatch(value) and _NAMES_ITSELF.search(value)) or re.search(rb"\d\d$|!$", value):
        return False
    return share_of_words(re.sub(rb"\d+", b"_", value)) > 0.6


def _is_mixed(value: bytes) -> bool:
    return len(value) >= 20 and value not in (value.lower(), value.upper())


def _has_many_digits(value: bytes) -> bool:
    return len(re.findall(rb"[0-9]+", value)) >= 3
