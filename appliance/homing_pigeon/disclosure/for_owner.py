"""Read a finished job's stored outcome for the owner, who sees everything."""

from collections.abc import Iterator

from homing_pigeon.config.settings import Settings
from homing_pigeon.disclosure.outcome import JobOutcome
from homing_pigeon.disclosure.service import render_unchanged
from homing_pigeon.disclosure.views import ViewFilter
from homing_pigeon.protocol.replies import JobResult
from homing_pigeon.store.jobs import JobRecord, Ledger

_UNFILTERED = ViewFilter("full", "full", Settings.model_construct())  # the full view reads no setting


def told_result(ledger: Ledger, record: JobRecord, settings: Settings) -> JobResult:
    """The most that the sender was told: its result under the view of when the job ended. Empty once swept."""
    if (stored := ledger.result(record)) is None:
        return JobResult()
    outcome = JobOutcome.load(stored)
    return render_unchanged(outcome, ViewFilter(outcome.view, "full", settings))


def whole_result(ledger: Ledger, record: JobRecord) -> JobResult:
    """A job's result with the judge's, the opinion's and the watch's findings unfiltered. Empty once swept."""
    stored = ledger.result(record)
    return render_unchanged(JobOutcome.load(stored), _UNFILTERED) if stored else JobResult()


def finding_lines(ledger: Ledger, record: JobRecord) -> Iterator[str]:
    """The findings and the steps' statuses, as sentences. They hold none of the job's output."""
    result = whole_result(ledger, record)
    if "judgment" in result:
        yield from (f"The judge objected: {reason}" for reason in result["judgment"]["reasons"])
    if "oracle_opinion" in result and (note := result["oracle_opinion"]["note"]):
        yield f"The Oracle's opinion before the run: {note}"
    if "remediation" in result:
        yield f"The watch found: {result['remediation']['divergence']}"
    yield from (f"Step {step['name']}: {step['status']}" for step in result.get("steps", ()))
