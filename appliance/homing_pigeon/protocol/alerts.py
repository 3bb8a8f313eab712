"""What an alert is, and what the `senses` query may ask."""

import math
import textwrap
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from homing_pigeon.protocol.fields import Id, Label, Severity, parse_time
from homing_pigeon.protocol.messages import Message

MAX_ALERT_BYTES = 256 * 1024
MAX_TITLE_CHARS = 2000
MAX_DETAIL_DEPTH = 16

_YEAR_9999 = 253_370_764_800


def _read_time(value: object) -> float:
    seconds = parse_time(value)
    if seconds is None or not 0 <= seconds < _YEAR_9999:
        raise ValueError("give an RFC 3339 time with a zone, such as 2026-01-31T12:00:00Z")
    return seconds


def _shortened(title: str) -> str:
    """Cut a long title between words, so that no secret is cut into a half that redaction would miss."""
    return title if len(title) <= MAX_TITLE_CHARS else textwrap.shorten(title, MAX_TITLE_CHARS, break_on_hyphens=False)


def _json_safe(value: Any, depth: int = 0) -> Any:
    """Limit a detail's depth and spell out NaN, since it is repeated in results that senders must be able to read."""
    if depth > MAX_DETAIL_DEPTH:
        raise ValueError(f"it nests more than {MAX_DETAIL_DEPTH} deep")
    if isinstance(value, dict):
        return {name: _json_safe(item, depth + 1) for name, item in value.items()}
    if isinstance(value, list):
        return [_json_safe(item, depth + 1) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


Moment = Annotated[float, BeforeValidator(_read_time)]
BlankIsAbsent = BeforeValidator(lambda value: None if value == "" else value)


class Alert(Message):
    sensor: Id
    severity: Severity
    title: Annotated[str, Field(min_length=1), AfterValidator(_shortened)]
    observed_at: Moment
    signal: Annotated[Label | None, BlankIsAbsent] = None
    detail: Annotated[dict[str, Any], AfterValidator(_json_safe)] = Field({})
    job_id_hint: Annotated[Label | None, BlankIsAbsent] = None


class SignedAlert(Alert):
    api_version: int = Field(ge=1, le=1)
    job_id: Id
    issued_at: Moment


class AlertFilter(Message):
    sensor: Annotated[str | None, BlankIsAbsent] = None
    severity_floor: Severity = "info"
    since: Moment | None = None
    until: Moment | None = None
    limit: int = Field(20, ge=0)
