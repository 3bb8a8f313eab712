"""The shapes of replies, as PROTOCOL.md describes them. A member that does not apply is absent."""

from typing import Any, Literal, NotRequired, TypedDict

from homing_pigeon.protocol.fields import Latitude, View

Answer = dict[str, Any]  # its members depend on the query's `op`


class StreamsReport(TypedDict, total=False):
    stdout: str
    stderr: str
    stdout_truncated: bool
    stderr_truncated: bool
    stdout_bytes: int
    stderr_bytes: int


class StepReport(StreamsReport):
    name: str
    status: str
    exit_code: int | None
    duration_sec: float


class OutputReport(TypedDict, total=False):
    name: str
    size: int
    sha384: str
    content_b64: str
    redacted: bool
    omitted: str


class JudgmentReport(TypedDict):
    verdict: Literal["pass", "fail"]
    reasons: list[str]


class OpinionReport(TypedDict):
    mode: Latitude
    verdict: str
    note: str
    repaired: NotRequired[bool]
    received_digest: NotRequired[str]


class RemediationReport(TypedDict):
    mode: str
    authority: str
    divergence: str
    act: str
    av_verdict: str
    received_digest: str


class Reply(TypedDict, total=False):
    """What every reply has."""

    v: int
    type: str
    job_id: str
    received_digest: str


class JobResult(Reply, StreamsReport, total=False):
    """The reply to a job. A kind of job that has members of its own declares them in a subclass."""

    kind: str
    completed_at: str
    runner: str
    exit_code: int
    timed_out: bool
    duration_sec: float
    cancelled: bool
    interrupted: bool
    signal: int
    reason: str
    view: View
    output_digest: str
    redacted_families: list[str]
    result_class: Literal["ok", "fail"]
    steps: list[StepReport]
    outputs: list[OutputReport]
    workspace_created: bool
    service: dict[str, Any]
    refused_hosts: list[str]
    secrets_allowed: list[str]
    secrets_used: list[str]
    hint: str
    answers: list[Answer]
    attestations: list[Answer]
    platform: dict[str, Any]
    judgment: JudgmentReport
    oracle_opinion: OpinionReport
    remediation: RemediationReport
    confinement_detail: dict[str, list[str]]


class QuestionReply(Reply, total=False):
    """The members that a query, a status or a cancel gets when it is refused."""

    rejected: str
    reason: str


class QueryReply(QuestionReply, total=False):
    query_id: str
    answers: list[Answer]
    budget_remaining: int


class StatusReply(QuestionReply, total=False):
    state: str
    elapsed_sec: float
    tail: list[str]


class CancelReply(QuestionReply, total=False):
    status: Literal["killed", "finished", "will_refuse"]
