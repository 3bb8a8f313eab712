"""The checks between a verified message and a request that we act on. Each raises, or returns nothing."""

from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import ValidationError

from homing_pigeon.protocol.errors import Rejection, Unverified
from homing_pigeon.protocol.fields import parse_time
from homing_pigeon.protocol.framing import REPLY_TYPES, REPLY_VERBS, Subject
from homing_pigeon.protocol.messages import Message
from homing_pigeon.protocol.sealing import Opened

MAX_CLOCK_LEAD_SEC = 300
ANSWER_WITHIN_SEC = 86_400

# Anyone who saw one of these can send it again under another verb with the same id, and it would still decrypt.
_OUR_TYPES = (*REPLY_VERBS, *REPLY_TYPES.values())

M = TypeVar("M", bound=Message)


@dataclass(frozen=True)
class Rules:
    allow_cleartext: bool
    max_age_sec: float
    audience: str | None  # our runner_id, when it is enforced


def check_answerable(opened: Opened, subject: Subject, rules: Rules, now: float) -> None:
    """Raise Unverified for a message that an eavesdropper could have made from a real one."""
    declared = opened.payload.get("type")
    if declared != subject.verb and declared in _OUR_TYPES:
        raise Unverified("relabelled", f"it is a {declared} under the subject of a {subject.verb}")
    if not opened.sealed and (declared != subject.verb or _own_id(opened, subject) != subject.ident):
        raise Unverified("relabelled", "it is not sealed, and its subject does not match what is signed")
    issued_at = parse_time(opened.payload.get("issued_at"))
    if issued_at is not None and now - issued_at > max(ANSWER_WITHIN_SEC, rules.max_age_sec):
        raise Unverified("expired", "it was issued more than a day ago; if it is new, check this box's clock")


def check_header(opened: Opened, subject: Subject, rules: Rules, now: float) -> None:
    payload = opened.payload
    if not (opened.sealed or rules.allow_cleartext):
        raise Rejection("it is not sealed; seal it, or start the runner with --allow-cleartext", "cleartext")
    if not payload:
        raise Rejection("the signed text is not a valid JSON object")
    if type(payload.get("v")) is not int or payload["v"] != 1:
        raise Rejection("v must be the integer 1")
    if payload.get("type") != subject.verb or _own_id(opened, subject) != subject.ident:
        raise Rejection("its type and id must match its subject")
    if rules.audience is not None and not is_addressed_to(opened, subject, rules.audience):
        raise Rejection("its aud must be this box's runner_id", "audience")
    _check_age(parse_time(payload.get("issued_at")), rules.max_age_sec, now)


def audience(opened: Opened) -> object:
    return opened.payload.get("aud") or opened.payload.get("runner_id")


def is_addressed_to(opened: Opened, subject: Subject, runner_id: str) -> bool:
    # A question about a job needs no address: only the box that has the job can answer it.
    return audience(opened) == runner_id or (subject.verb != "job" and not audience(opened))


def read_shape(shape: type[M], payload: dict[str, Any]) -> M:
    try:
        return shape.model_validate(payload)
    except ValidationError as invalid:
        faults = (
            ": ".join(filter(None, (".".join(map(str, fault["loc"]))[:80], fault["msg"].removeprefix("Value error, "))))
            for fault in invalid.errors()[:5]
        )
        raise Rejection("; ".join(faults)) from None


def _own_id(opened: Opened, subject: Subject) -> object:
    return opened.payload.get("query_id" if subject.verb == "query" else "job_id")


def _check_age(issued_at: float | None, max_age_sec: float, now: float) -> None:
    if issued_at is None:
        raise Rejection("issued_at must be RFC 3339 with a zone, such as 2026-01-31T12:00:00Z")
    if now - issued_at > max_age_sec:
        raise Rejection(
            f"it expired: issued {now - issued_at:.0f} s ago, and max_job_age_sec is {max_age_sec:.0f};"
            " send it again with a new id and time, and if it is new, check both clocks",
            "expired",
        )
    if issued_at - now > MAX_CLOCK_LEAD_SEC:
        raise Rejection(f"issued_at is {issued_at - now:.0f} s in the future; check both clocks", "expired")
