"""List jobs, read one with its output, and stop one. The owner sees everything, whatever the sender was shown."""

import json
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from homing_pigeon.control.exact_values import Between
from homing_pigeon.control.ids import find_job
from homing_pigeon.control.registry import Control, Limit, operation_without_settings
from homing_pigeon.errors import PigeonError
from homing_pigeon.events import Outcome
from homing_pigeon.execution.output import Output, StreamName
from homing_pigeon.store import job_lists
from homing_pigeon.store.database import Database
from homing_pigeon.store.jobs import JobRecord, Ledger
from homing_pigeon.store.secret_uses import SecretUses
from homing_pigeon.store.services import ServiceRecords

Status = Literal["queued", "held", "running"] | Outcome

STREAMS: tuple[StreamName, ...] = ("stdout", "stderr")
MOST_CHUNK_BYTES = 1024 * 1024
STOPPED = "the owner stopped it"
_UNDER_WAY: dict[str, Status] = {"received": "queued", "held": "held", "started": "running"}
_FINDINGS = ("judgment", "oracle_opinion", "remediation", "refused_hosts")


@dataclass(frozen=True)
class JobSummary:
    job_id: str
    key: str  # its holder's id
    key_name: str
    digest: str
    kind: str
    title: str
    workspace: str | None
    exit_code: int | None
    reason: str | None  # why it was rejected or ended
    issued_at: float
    received_at: float
    started_at: float | None
    finished_at: float | None
    swept: bool  # its script and output are no longer kept
    status: Status
    transport: str


@dataclass(frozen=True)
class JobPage:
    jobs: list[JobSummary]
    older: int | None  # pass it as `before` for the next page; None on the last


@dataclass(frozen=True)
class JobDetails:
    summary: JobSummary
    request_text: str  # JSON, since a rejected job may have any shape
    result: dict[str, Any]  # what the sender was told
    findings: dict[str, Any]  # of the judge, the opinion, the watch and the proxy, with nothing held back
    opening: dict[str, Any] | None  # the salt that opens its digest
    output_bytes: dict[StreamName, int]  # how much it has written, kept or not

    @property
    def request(self) -> dict[str, Any]:
        """The job as it was signed."""
        return dict(json.loads(self.request_text))


@dataclass(frozen=True)
class OutputChunk:
    start: int  # past the offset that was asked for, if the bytes between were not kept
    data: bytes  # empty if there is no more for now
    finished: bool  # whether the job had ended before this was read

    @property
    def end(self) -> int:
        return self.start + len(self.data)


@operation_without_settings
def list_jobs(
    control: Control,
    limit: Limit = 20,
    before: Annotated[int, Between(1, 2**62)] | None = None,
    status: Status | None = None,
    key: str | None = None,
    text: str | None = None,
    workspace: str | None = None,
) -> JobPage:
    """One page of jobs, newest first. `key` is a key's name. `text` is part of an id, a script or a workspace."""
    key, text, workspace = (word and word.encode(errors="replace").decode() for word in (key, text, workspace))
    ids = job_lists.newest_ids(
        control.db, limit + 1, before=before, status=status, key_name=key, text=text, workspace=workspace
    )
    records = list(filter(None, map(Ledger(control.db).find, ids)))
    older = records[limit - 1].seq if len(records) > limit else None
    return JobPage([summarize(record) for record in records[:limit]], older)


@operation_without_settings
def details(control: Control, job_id: str) -> JobDetails:
    from homing_pigeon.disclosure.digests import opening
    from homing_pigeon.disclosure.for_owner import told_result, whole_result

    ledger, record, settings = Ledger(control.db), find_job(control.db, job_id), control.settings
    whole: dict[str, Any] = dict(whole_result(ledger, record))
    return JobDetails(
        summary=summarize(record),
        request_text=json.dumps(ledger.request(record) or {}),
        result=dict(told_result(ledger, record, settings)),
        findings={name: whole[name] for name in _FINDINGS if name in whole}
        | SecretUses(control.db, record.seq).names(),
        opening=opening(control.db, record),
        output_bytes={name: Output(ledger.folder(record)).stream(name).size for name in STREAMS},
    )


@operation_without_settings
def output(
    control: Control,
    job_id: str,
    stream: StreamName,
    start: Annotated[int, Between(0, 2**62)] = 0,
    limit: Annotated[int, Between(1, MOST_CHUNK_BYTES)] = MOST_CHUNK_BYTES,
) -> OutputChunk:
    """The next kept bytes of a stream from an offset, also while the job runs. A chunk never spans a gap."""
    record = find_job(control.db, job_id)
    kept, finished = Output(Ledger(control.db).folder(record)).stream(stream), record.state == "finished"
    if (span := next((span for span in kept.spans if span.end > start), None)) is None:
        return OutputChunk(start, b"", finished)
    start = max(start, span.start)
    return OutputChunk(start, b"".join(kept.read(start, min(span.end, start + limit))), finished)


@operation_without_settings
def summary(control: Control, job_id: str) -> JobSummary:
    return summarize(find_job(control.db, job_id))


@operation_without_settings
def stop(control: Control, job_id: str) -> JobSummary:
    """End any key's job, or keep it from starting. Returns the job as it stood just before."""
    with control.db.transaction():
        record = ServiceRecords(control.db).standing_for(find_job(control.db, job_id))
        if record.state == "finished":
            raise PigeonError(f"Job {record.job_id} had already ended ({record.outcome}). Nothing was changed.")
        if control.jobs:
            control.jobs.stop(record, STOPPED)
        elif record.state != "started":  # one that was running ended with the runner
            _cancel_in_state(control.db, record)
        control.audit("stopped", record.job_id)
    control.apply()
    return summarize(record)


def _cancel_in_state(db: Database, record: JobRecord) -> None:
    """Finish a waiting job without a runner. The next runner sends its result, under the view of that time."""
    from homing_pigeon.disclosure.outcome import JobOutcome
    from homing_pigeon.execution.run import REJECTED, Ending
    from homing_pigeon.protocol.framing import Subject
    from homing_pigeon.protocol.signing import compact
    from homing_pigeon.store.outbox import Outbox

    ending = Ending(REJECTED, 0, halt="cancelled", detail=STOPPED)
    stored = JobOutcome(record.job_id, record.kind, record.digest, ending).dump()
    Ledger(db).finish(record, "cancelled", STOPPED, stored["exit_code"], compact(stored))
    Outbox(db).add(Subject("result", record.job_id), compact(stored), record.origin, record.received_at, "")


def summarize(record: JobRecord) -> JobSummary:
    columns = {name: value for name, value in asdict(record).items() if name in JobSummary.__dataclass_fields__}
    return JobSummary(**columns, status=record.outcome or _UNDER_WAY[record.state], transport=record.origin.transport)
