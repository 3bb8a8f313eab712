"""The value types that messages and settings share."""

import base64
import re
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field

from homing_pigeon.protocol.framing import is_id
from homing_pigeon.protocol.severities import SeverityName

View = Literal["full", "redacted", "summary", "attested"]
Latitude = Literal["off", "diagnose", "advise", "repair"]
# The kinds that work on a workspace's files and run no program.
FileKind = Literal[
    "read_file", "write_file", "edit_file", "list_files", "search_files", "delete_workspace",
    "list_tree", "get_files", "put_files", "show_changes", "undo",
]  # fmt: skip
ServiceKind = Literal["start_service", "service_logs", "stop_service"]
Kind = Literal["exec", "ping", "runbook", "recipe", "sensor_alert", "box_info", "request_access", FileKind, ServiceKind]

_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)", re.ASCII)
_ADDRESS = re.compile(r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~.-]{1,64}@[A-Za-z0-9.-]{1,253}")
_NOT_IN_A_NAME = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")  # control characters, and what is not UTF-8
MAX_PATH_BYTES = 4095
_MAX_NAME_BYTES = 255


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


def relative_path(text: str) -> str:
    """The path without `.` parts or spare slashes, so that one file has one spelling. "" is the top folder.

    Raises ValueError unless it is relative UTF-8 with no control character and no `..` part.
    """
    if _NOT_IN_A_NAME.search(text):
        raise ValueError("use a relative path of UTF-8 text without control characters")
    if text.startswith("/"):
        raise ValueError("use a relative path, with no / at its start")
    parts = [part for part in text.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise ValueError("use a relative path with no .. part")
    if len(text.encode()) > MAX_PATH_BYTES or any(len(part.encode()) > _MAX_NAME_BYTES for part in parts):
        raise ValueError(f"a path has at most {MAX_PATH_BYTES} bytes, and each of its parts {_MAX_NAME_BYTES}")
    return "/".join(parts)


def file_name(text: str) -> str:
    """Like `relative_path`, but the top folder itself is refused."""
    if not (path := relative_path(text)):
        raise ValueError("give a relative path that names a file")
    return path


def _decode(content: object) -> object:
    return base64.b64decode("".join(content.split()), validate=True) if isinstance(content, str) else content


# People type `Enforce` or `full ` and mean the word.
Word = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)

Id = Annotated[str, _must(is_id, "use 1 to 128 characters of A-Z a-z 0-9 . _ -")]
Address = Annotated[str, _must(is_address, "give one plain address, such as me@example.org")]
Argument = Annotated[str, Field(max_length=100_000), _must(lambda text: "\0" not in text, "remove the NUL character")]
EnvName = Annotated[
    str, _must(re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,255}").fullmatch, "a variable's name is letters, digits and _")
]
Base64 = Annotated[bytes, BeforeValidator(_decode)]
FileName = Annotated[str, AfterValidator(file_name)]
RelativePath = Annotated[str, AfterValidator(relative_path)]
HttpsUrl = Annotated[
    str, Field(max_length=8192), _must(lambda url: url.lower().startswith("https://"), "use an https:// URL")
]
Sha384 = Annotated[str, Word, _must(re.compile(r"[0-9a-f]{96}").fullmatch, "a SHA-384 digest is 96 hex digits")]
Label = Annotated[str, Field(min_length=1, max_length=128)]
Seconds = Annotated[float, Field(gt=0, le=10**9, allow_inf_nan=False)]
Severity = Annotated[SeverityName, Word]


def _encodes(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("it must be valid UTF-8; send other bytes as a file") from None
    return text


Text = Annotated[str, AfterValidator(_encodes)]
