"""Render the members of a result from a job's outcome and output, as far as a view allows."""

import base64
import hashlib
import socket
from typing import cast

from homing_pigeon.disclosure.findings import Findings
from homing_pigeon.disclosure.hints import hint_for
from homing_pigeon.disclosure.outcome import JobOutcome
from homing_pigeon.disclosure.reading import StreamReader
from homing_pigeon.disclosure.views import RedactingFilter, ViewFilter
from homing_pigeon.execution.output import Span, Stream
from homing_pigeon.execution.run import OutputFile, StepRun
from homing_pigeon.protocol.replies import JobResult, OutputReport, StepReport, StreamsReport
from homing_pigeon.workspaces.plain_text import is_text

LONGEST_NOTE = 500
JUDGE_OBJECTS = "the judge objects"

BothStreams = tuple[Stream, Stream]


def summary(outcome: JobOutcome, view_filter: ViewFilter) -> JobResult:
    """Everything but the job's output: which job it is, how it ended, and what the Oracle found."""
    ending = outcome.ending
    result = JobResult(v=1, type="result", job_id=outcome.job_id, kind=outcome.kind, completed_at=outcome.completed_at)
    result.update({"runner": socket.gethostname(), "received_digest": outcome.request_digest})
    result.update({"exit_code": ending.exit_code, "timed_out": ending.halt == "timed_out"})
    result["duration_sec"] = round(ending.duration_sec, 3)
    if ending.halt == "cancelled":
        result["cancelled"] = True
    if ending.halt == "interrupted":
        result["interrupted"] = True
    if ending.signal:
        result["signal"] = ending.signal
    if outcome.is_rejection:
        result.update({"stdout": "", "stderr": f"job rejected: {_rejection(outcome, view_filter)}"})
    elif ending.detail:
        result["reason"] = ending.detail
    return result | findings(outcome, view_filter)


def findings(outcome: JobOutcome, view_filter: ViewFilter) -> JobResult:
    found, result = outcome.findings, JobResult()
    if act := found.watch.remediation:
        result["remediation"] = {
            "mode": act.mode,
            "authority": act.authority,
            "divergence": ": ".join(filter(None, (act.tripwire, view_filter.text(act.detail)))),
            "act": act.act,
            "av_verdict": act.av_verdict,
            "received_digest": outcome.request_digest,
        }
    if found.watch.protected_paths_changed:
        result["confinement_detail"] = {"protected_paths_changed": list(found.watch.protected_paths_changed)}
    if found.objections is not None:
        reasons = _objections(found, view_filter)
        result["judgment"] = {"verdict": "fail" if reasons else "pass", "reasons": reasons}
    if (opinion := found.prediction) and (opinion.wanted or opinion.repaired or outcome.ending.exit_code != 0):
        whole = " ".join(filter(None, (opinion.note, opinion.model_note)))
        note = view_filter.text(whole) if view_filter.shows_text else opinion.plain_note
        result["oracle_opinion"] = {"mode": opinion.mode, "verdict": opinion.verdict, "note": note[:LONGEST_NOTE]}
        if opinion.repaired:
            result["oracle_opinion"].update({"repaired": True, "received_digest": outcome.request_digest})
    return result


def output(outcome: JobOutcome, both: BothStreams, view_filter: ViewFilter) -> JobResult:
    withheld, limit = outcome.findings.withholds_output, view_filter.settings.max_output_bytes
    result = cast(JobResult, {"view": view_filter.view, **streams(view_filter, both, limit)})
    if view_filter.view == "redacted":
        result["redacted_families"] = sorted(view_filter.families)
    if view_filter.view == "summary":
        result["result_class"] = "ok" if outcome.ending.exit_code == 0 and not withheld else "fail"
    if outcome.steps:
        result["steps"] = _steps(view_filter, outcome.steps, None if withheld else both, limit)
    if outcome.refused_hosts and view_filter.shows_text and not withheld:
        result["refused_hosts"] = [view_filter.text(host) for host in outcome.refused_hosts]
    if hint := hint_for(result, outcome.ending.exit_code, outcome.network):
        result["hint"] = hint
    return result


def streams(
    view_filter: ViewFilter, both: BothStreams, limit: int, spans: tuple[Span | None, Span | None] = (None, None)
) -> StreamsReport:
    if view_filter.view == "attested":
        return {"stdout": "", "stderr": ""}
    if view_filter.view == "summary":
        sizes = [span.end - span.start if span else stream.size for stream, span in zip(both, spans, strict=True)]
        return {"stdout_bytes": sizes[0], "stderr_bytes": sizes[1]}
    (out, out_cut), (err, err_cut) = (StreamReader(both[n], view_filter).excerpt(limit, spans[n]) for n in (0, 1))
    if view_filter.view == "redacted":
        between = "\n" if out and err and not out.endswith("\n") else ""
        out, err, out_cut, err_cut = out + between + err, "", out_cut or err_cut, False
    return {"stdout": out, "stderr": err, "stdout_truncated": out_cut, "stderr_truncated": err_cut}


def output_file(view_filter: ViewFilter, file: OutputFile, withheld: bool) -> OutputReport:
    """A file as far as the view shows it. Whatever is left out is named, with the reason."""
    view, content = view_filter.view, file.content
    wider = "the owner could widen max_result_view for this key"
    if view == "attested":
        return {"name": file.name, "omitted": f"the attested view shows no files; {wider}"}
    if withheld or content is None:
        return {"name": file.name, "omitted": "quarantined" if withheld else file.omitted or ""}
    if view == "summary" or (view == "redacted" and not is_text(content)):
        what = "no content" if view == "summary" else "only text, and this is binary"
        return {"name": file.name, "size": len(content), "omitted": f"the {view} view shows {what}; {wider}"}
    shown = b"".join(view_filter.show([content]))
    report = OutputReport(name=file.name, size=len(shown), sha384=hashlib.sha384(shown).hexdigest())
    report["content_b64"] = base64.b64encode(shown).decode()
    if shown != content:
        report["redacted"] = True
    return report


def _steps(
    view_filter: ViewFilter, runs: tuple[StepRun, ...], both: BothStreams | None, limit: int
) -> list[StepReport]:
    """Report a runbook's steps. Those that ran share the limit, so that its result is at most twice a script's."""
    share = limit // max(1, sum(step.status != "skipped" for step in runs))
    return [
        StepReport(
            name=step.name,
            status=step.status,
            exit_code=step.exit_code,
            duration_sec=round(step.duration_sec, 3),
            **streams(view_filter, both, share, (step.stdout, step.stderr)) if both else StreamsReport(),
        )
        for step in runs
    ]


def _rejection(outcome: JobOutcome, view_filter: ViewFilter) -> str:
    """Why a job was rejected. The reason is the runner's own words about the request, so every view shows it."""
    reason = outcome.ending.detail or JUDGE_OBJECTS
    if reason == JUDGE_OBJECTS and outcome.findings.objections:
        return f"{reason}: {'; '.join(_objections(outcome.findings, view_filter))}"
    return reason if view_filter.view == "full" else RedactingFilter(view_filter.settings).text(reason)


def _objections(found: Findings, view_filter: ViewFilter) -> list[str]:
    return [view_filter.text(each.text) if view_filter.shows_text else each.plain for each in found.objections or ()]
