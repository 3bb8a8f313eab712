"""The members of a result, as a lens lets them be seen."""

import base64
import hashlib
from contextlib import suppress
from typing import Any

from homing_pigeon.disclosure.findings import Findings, Prediction, WatchReport
from homing_pigeon.disclosure.reading import StreamReader
from homing_pigeon.disclosure.views import ViewFilter
from homing_pigeon.execution.output import Span, Stream
from homing_pigeon.execution.run import Ending, OutputFile, StepRun

Members = dict[str, Any]

LONGEST_NOTE = 500
NOTE_GRACE_SEC = 1
MODEL_LABEL = "Local model, unverified:"


def ending(end: Ending) -> Members:
    members: Members = {
        "exit_code": end.exit_code,
        "timed_out": end.halt == "timed_out",
        "duration_sec": round(end.duration_sec, 3),
    }
    if end.halt in ("cancelled", "interrupted"):
        members[end.halt] = True
    return members | {name: value for name, value in (("signal", end.signal), ("reason", end.detail)) if value}


def streams(
    view_filter: ViewFilter,
    both: tuple[Stream, Stream],
    limit: int,
    spans: tuple[Span | None, Span | None] = (None, None),
) -> Members:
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


def steps(
    view_filter: ViewFilter, runs: tuple[StepRun, ...], both: tuple[Stream, Stream] | None, limit: int
) -> list[Members]:
    """The steps that ran share the limit, so that a runbook's result is at most twice a script's."""
    share = limit // max(1, sum(step.status != "skipped" for step in runs))
    return [
        {"name": step.name, "status": step.status, "exit_code": step.exit_code}
        | {"duration_sec": round(step.duration_sec, 3)}
        | (streams(view_filter, both, share, (step.stdout, step.stderr)) if both else {})
        for step in runs
    ]


def output_file(view_filter: ViewFilter, file: OutputFile, withheld: bool) -> Members:
    if withheld or file.content is None:
        return {"name": file.name, "omitted": "quarantined" if withheld else file.omitted}
    members: Members = {"name": file.name, "size": len(file.content)}
    if view_filter.view == "full":
        content = b"".join(view_filter.show([file.content]))
        members |= {"sha384": hashlib.sha384(content).hexdigest(), "content_b64": base64.b64encode(content).decode()}
    return members


def objections(view_filter: ViewFilter, found: Findings) -> list[str]:
    if view_filter.shows_text:
        return [view_filter.text(objection) for objection in found.objections or ()]
    return list(found.plain_objections or ["a destructive command" for _ in found.objections or ()])


def findings(view_filter: ViewFilter, found: Findings, received_digest: str, *, failed: bool, wait: bool) -> Members:
    members = _watch(view_filter, found.watch, received_digest)
    if found.objections is not None:
        members["judgment"] = {
            "verdict": "fail" if found.objections else "pass",
            "reasons": objections(view_filter, found),
        }
    if (call := found.prediction) and (call.wanted or call.repaired or failed):
        members["oracle_opinion"] = {"mode": call.mode, "verdict": call.verdict, "note": _note(view_filter, call, wait)}
        if call.repaired:
            members["oracle_opinion"] |= {"repaired": True, "received_digest": received_digest}
    return members


def _note(view_filter: ViewFilter, call: Prediction, wait: bool) -> str:
    if not view_filter.shows_text:
        return call.plain_note[:LONGEST_NOTE]
    notes = [call.note, call.model_note]
    with suppress(TimeoutError):
        if note := call.coming_note and call.coming_note.result(NOTE_GRACE_SEC if wait else 0):
            notes.append(f"{MODEL_LABEL} {note}")
    return view_filter.text(" ".join(filter(None, notes)))[:LONGEST_NOTE]


def _watch(view_filter: ViewFilter, watch: WatchReport, received_digest: str) -> Members:
    members: Members = {}
    if act := watch.remediation:
        members["remediation"] = {
            "mode": act.mode,
            "authority": act.authority,
            "divergence": ": ".join(filter(None, (act.tripwire, view_filter.text(act.detail)))),
            "act": act.act,
            "av_verdict": act.av_verdict,
            "received_digest": received_digest,
        }
    if watch.protected_paths_changed:
        members["confinement_detail"] = {"protected_paths_changed": list(watch.protected_paths_changed)}
    return members
