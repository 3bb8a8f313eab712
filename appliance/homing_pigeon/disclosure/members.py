"""The members of a result, as a lens lets them be seen."""

import base64
import hashlib
from contextlib import suppress
from typing import Any

from homing_pigeon.disclosure.findings import Findings, Prediction, WatchReport
from homing_pigeon.disclosure.reading import Reader
from homing_pigeon.disclosure.views import Lens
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
    lens: Lens, both: tuple[Stream, Stream], limit: int, spans: tuple[Span | None, Span | None] = (None, None)
) -> Members:
    if lens.view == "attested":
        return {"stdout": "", "stderr": ""}
    if lens.view == "summary":
        sizes = [span.end - span.start if span else stream.size for stream, span in zip(both, spans, strict=True)]
        return {"stdout_bytes": sizes[0], "stderr_bytes": sizes[1]}
    (out, out_cut), (err, err_cut) = (Reader(both[n], lens).excerpt(limit, spans[n]) for n in (0, 1))
    if lens.view == "redacted":
        between = "\n" if out and err and not out.endswith("\n") else ""
        out, err, out_cut, err_cut = out + between + err, "", out_cut or err_cut, False
    return {"stdout": out, "stderr": err, "stdout_truncated": out_cut, "stderr_truncated": err_cut}


def steps(lens: Lens, runs: tuple[StepRun, ...], both: tuple[Stream, Stream] | None, limit: int) -> list[Members]:
    """The steps that ran share the limit, so that a runbook's result is at most twice a script's."""
    share = limit // max(1, sum(step.status != "skipped" for step in runs))
    return [
        {"name": step.name, "status": step.status, "exit_code": step.exit_code}
        | {"duration_sec": round(step.duration_sec, 3)}
        | (streams(lens, both, share, (step.stdout, step.stderr)) if both else {})
        for step in runs
    ]


def output_file(lens: Lens, file: OutputFile, withheld: bool) -> Members:
    if withheld or file.content is None:
        return {"name": file.name, "omitted": "quarantined" if withheld else file.omitted}
    members: Members = {"name": file.name, "size": len(file.content)}
    if lens.view == "full":
        content = b"".join(lens.show([file.content]))
        members |= {"sha384": hashlib.sha384(content).hexdigest(), "content_b64": base64.b64encode(content).decode()}
    return members


def objections(lens: Lens, found: Findings) -> list[str]:
    if lens.shows_text:
        return [lens.text(objection) for objection in found.objections or ()]
    return list(found.plain_objections or ["a destructive command" for _ in found.objections or ()])


def findings(lens: Lens, found: Findings, received_digest: str, *, failed: bool, wait: bool) -> Members:
    members = _watch(lens, found.watch, received_digest)
    if found.objections is not None:
        members["judgment"] = {"verdict": "fail" if found.objections else "pass", "reasons": objections(lens, found)}
    if (call := found.prediction) and (call.wanted or call.repaired or failed):
        members["oracle_opinion"] = {"mode": call.mode, "verdict": call.verdict, "note": _note(lens, call, wait)}
        if call.repaired:
            members["oracle_opinion"] |= {"repaired": True, "received_digest": received_digest}
    return members


def _note(lens: Lens, call: Prediction, wait: bool) -> str:
    if not lens.shows_text:
        return call.plain_note[:LONGEST_NOTE]
    notes = [call.note, call.model_note]
    with suppress(TimeoutError):
        if note := call.coming_note and call.coming_note.result(NOTE_GRACE_SEC if wait else 0):
            notes.append(f"{MODEL_LABEL} {note}")
    return lens.text(" ".join(filter(None, notes)))[:LONGEST_NOTE]


def _watch(lens: Lens, watch: WatchReport, received_digest: str) -> Members:
    members: Members = {}
    if act := watch.remediation:
        members["remediation"] = {
            "mode": act.mode,
            "authority": act.authority,
            "divergence": ": ".join(filter(None, (act.tripwire, lens.text(act.detail)))),
            "act": act.act,
            "av_verdict": act.av_verdict,
            "received_digest": received_digest,
        }
    if watch.protected_paths_changed:
        members["confinement_detail"] = {"protected_paths_changed": list(watch.protected_paths_changed)}
    return members
