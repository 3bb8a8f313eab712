"""What an alert is, what it scores, and what the `senses` query may ask."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from homing_pigeon.config.sections import Severity
from homing_pigeon.protocol.fields import Id, parse_time
from homing_pigeon.protocol.messages import Message

MAX_ALERT_BYTES = 256 * 1024
SCORES = {"info": 0.5, "low": 1.0, "medium": 2.0, "high": 3.0, "critical": 4.0}
WAKING_SEVERITIES = ("high", "critical")

_YEAR_9999 = 253_370_764_800


def _read_time(value: object) -> float:
    seconds = parse_time(value)
    if seconds is None or not 0 <= seconds < _YEAR_9999:
        raise ValueError("give an RFC 3339 time with a zone, such as 2026-01-31T12:00:00Z")
    return seconds


Moment = Annotated[float, BeforeValidator(_read_time)]
BlankIsAbsent = BeforeValidator(lambda value: None if value == "" else value)


class Alert(Message):
    sensor: Id
    severity: Severity
    title: str = Field(min_length=1, max_length=2000)
    observed_at: Moment
    signal: Annotated[Id | None, BlankIsAbsent] = None
    detail: dict[str, Any] = Field({})
    job_id_hint: Annotated[Id | None, BlankIsAbsent] = None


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
