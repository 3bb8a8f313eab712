"""What happens on the box, for those who only watch: the exporter, the pager and the Oracle's memory."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar

Outcome = Literal["ok", "failed", "timed_out", "rejected", "cancelled", "interrupted", "remediated"]


class MessageRefused(NamedTuple):
    reason: str  # one of our own words, never a sender's text
    transport: str
    signed: bool


class MessageUnverified(NamedTuple):
    """A message that names one of our keys did not verify. Anyone could have sent it."""

    transport: str
    key_name: str
    detail: str  # our own words, never a sender's text


class JobJudged(NamedTuple):
    job_id: str
    objections: tuple[str, ...]
    blocked: bool


class JobHeld(NamedTuple):
    job_id: str


class ChangesWaiting(NamedTuple):
    folder: str  # one that is under review


class JobFinished(NamedTuple):
    job_id: str
    kind: str
    outcome: Outcome
    duration_sec: float
    stored_bytes: int = 0


class OpinionScored(NamedTuple):
    verdict: str
    correct: bool | None  # None for an abstention
    repaired: bool


class BudgetSpent(NamedTuple):
    budget: Literal["job_queries", "hourly_queries", "model_calls"]


class Remediated(NamedTuple):
    job_id: str
    tripwire: Literal["process_storm", "confinement_escape", "credential_artifact", "oracle"]
    act: Literal["killed", "quarantined", "recorded"]
    detail: str


class AlertFiled(NamedTuple):
    sensor: str
    severity: str
    title: str
    fused_score: float
    running_jobs: tuple[str, ...]


class BriefWritten(NamedTuple):
    sensor: str
    text: str


class PageSent(NamedTuple):
    delivered: bool


class ResultDelivered(NamedTuple):
    seconds_since_arrival: float


class OwnerNeeded(NamedTuple):
    """Something that only the owner can fix, such as an expired sign-in. It always pages."""

    topic: str
    advice: str


E = TypeVar("E")


class Events:
    """The event bus. Listeners run in the publisher's thread, outside any transaction, so they must be quick."""

    def __init__(self) -> None:
        self._listeners: defaultdict[type, list[Callable[[Any], object]]] = defaultdict(list)

    def subscribe(self, kind: type[E], listener: Callable[[E], object]) -> None:
        self._listeners[kind].append(listener)

    def publish(self, event: object) -> None:
        for listener in self._listeners.get(type(event), ()):
            listener(event)
