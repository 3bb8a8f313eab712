"""The value types that messages and settings share."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field

from homing_pigeon.protocol.framing import is_id

View = Literal["full", "redacted", "summary", "attested"]
Latitude = Literal["off", "diagnose", "advise", "repair"]
Kind = Literal["exec", "ping", "runbook", "recipe", "sensor_alert"]

_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)", re.ASCII)
_ADDRESS = re.compile(r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~.-]{1,64}@[A-Za-z0-9.-]{1,253}")
_NAME_PART = re.compile(r"[A-Za-z0-9._][A-Za-z0-9._-]{0,254}")


def narrower(first: View, second: View) -> View:
    return max(first, second, key=get_args(View).index)


def lesser(first: Latitude, second: Latitude) -> Latitude:
    return min(first, second, key=get_args(Latitude).index)


def format_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_time(value: object) -> float | None:
    """Seconds since the epoch, or None unless the value is RFC 3339 with a zone."""
    if not isinstance(value, str) or not _TIMESTAMP.fullmatch(value.upper()):
        return None
    try:
        return datetime.fromisoformat(value.upper()).timestamp()
    except ValueError:
        return None


def is_address(value: object) -> bool:
    # `=?` would start an encoded word, which a mail library turns into other characters.
    return isinstance(value, str) and _ADDRESS.fullmatch(value) is not None and "=?" not in value


def _must(holds: Any, message: str) -> AfterValidator:
    def check(value: str) -> str:
        if not holds(value):
            raise ValueError(message)
        return value

    return AfterValidator(check)


def _is_file_name(name: str) -> bool:
    parts = name.split("/")
    return len(parts) <= 32 and all(_NAME_PART.fullmatch(part) and part not in (".", "..") for part in parts)


# People type `Enforce` or `full ` and mean the word.
Word = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)

Id = Annotated[str, _must(is_id, "use 1 to 128 characters of A-Z a-z 0-9 . _ -")]
Address = Annotated[str, _must(is_address, "give one plain address, such as me@example.org")]
Argument = Annotated[str, Field(max_length=100_000), _must(lambda text: "\0" not in text, "remove the NUL character")]
EnvName = Annotated[
    str, _must(re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,255}").fullmatch, "a variable's name is letters, digits and _")
]
FileName = Annotated[
    str,
    Field(max_length=1024),
    _must(_is_file_name, "use a relative path whose parts are A-Z a-z 0-9 . _ -, none . or .. or starting with -"),
]
HttpsUrl = Annotated[
    str, Field(max_length=8192), _must(lambda url: url.lower().startswith("https://"), "use an https:// URL")
]
Sha384 = Annotated[str, Word, _must(re.compile(r"[0-9a-f]{96}").fullmatch, "a SHA-384 digest is 96 hex digits")]
Label = Annotated[str, Field(min_length=1, max_length=128)]
Seconds = Annotated[float, Field(gt=0, le=10**9, allow_inf_nan=False)]
