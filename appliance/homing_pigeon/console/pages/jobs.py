"""Jobs: the list with its filters, one job, and its output a part at a time. Stop a job."""

import json
from contextlib import suppress
from typing import Any, cast

from homing_pigeon.console.diffs import diff_page
from homing_pigeon.console.routing import ActionDone, PageContent, Visit, action, page
from homing_pigeon.control.operations import changes, jobs, masked, overview
from homing_pigeon.errors import PigeonError
from homing_pigeon.execution.output import StreamName

JOBS_PER_PAGE = 50
_BESIDE_BYTES = 16 * 1024  # of each stream, on a job's page
_ALONE_BYTES = 64 * 1024
_MEMBER_CHARS = 2000
_ENVELOPE = {"v", "type", "job_id", "kind", "issued_at", "key_id", "runner", "received_digest", "completed_at"}


def list_jobs(visit: Visit) -> PageContent:
    chosen = {name: visit.text(name) for name in ("q", "key", "workspace", "outcome")}
    found = visit.box.call(
        jobs.list_jobs,
        JOBS_PER_PAGE,
        before=visit.number("before"),
        status=cast(jobs.Status | None, chosen["outcome"] or None),
        key=chosen["key"] or None,
        text=chosen["q"] or None,
        workspace=chosen["workspace"] or None,
    )
    filters = {name: value for name, value in chosen.items() if value}
    values = {"found": found, "chosen": filters, "choices": visit.box.call(overview.job_filters)}
    return PageContent("jobs.html", values | {"is_first_page": not visit.text("before")})


def show(visit: Visit) -> PageContent:
    job = visit.box.call(jobs.details, visit.text("job_id"))
    summary, request = job.summary, job.request
    if isinstance(request.get("env"), dict):
        request["env"] = list(request["env"])  # names only, since this is how a sender passes its tokens
    values = {
        "job": summary,
        "scripts": _scripts(request),
        "request": _members(request, "script", "steps"),
        "findings": job.findings,
        "prediction": visit.box.call(overview.prediction, summary.job_id),
        "printed": {
            name: visit.box.call(masked.output_window, summary.job_id, name, _BESIDE_BYTES) for name in jobs.STREAMS
        },
        "result": job.result,
        "told": {name: _shortened(job.result.get(name, ""), _BESIDE_BYTES) for name in jobs.STREAMS},
        "told_besides": _members(job.result, *jobs.STREAMS),
    }
    return PageContent("job.html", values | _changes(visit, summary), live=summary.status == "running")


def show_output(visit: Visit) -> PageContent:
    job, stream = visit.box.call(jobs.summary, visit.text("job_id")), cast(StreamName, visit.text("stream"))
    window = visit.box.call(masked.output_window, job.job_id, stream, _ALONE_BYTES, visit.number("start"))
    return PageContent("output.html", {"job": job, "stream": stream, "window": window}, live=job.status == "running")


def stop(visit: Visit) -> ActionDone:
    job = visit.box.call(jobs.stop, visit.text("job_id"))
    return ActionDone(f"Stopped {job.job_id}.", "/" if visit.text("from") == "now" else f"/jobs/{job.job_id}")


def _changes(visit: Visit, job: jobs.JobSummary) -> dict[str, Any]:
    """The job's diff, or why there is none."""
    changed, why = None, None
    if job.workspace and job.started_at and job.finished_at:
        try:
            changed = visit.box.call(changes.job_changes, job.job_id)
        except PigeonError as error:
            why = str(error)
    diff, undos = (diff_page(changed.report, visit), _count_undos(visit, job)) if changed else (None, 0)
    return {"changed": changed, "diff": diff, "undos": undos, "no_diff": why}


def _count_undos(visit: Visit, job: jobs.JobSummary) -> int:
    """An undo is recorded like a job, under the id with `+undo` added, and can be undone in turn."""
    undos = 0
    with suppress(PigeonError):
        while True:
            visit.box.call(changes.job_changes, job.job_id + "+undo" * (undos + 1))
            undos += 1
    return undos


def _scripts(request: dict[str, Any]) -> list[tuple[str, str]]:
    """Each script under its heading. A rejected job may have any shape, so nothing about it is assumed."""
    scripts = [("", request["script"])] if isinstance(request.get("script"), str) else []
    steps = request.get("steps") or []
    for number, step in enumerate(steps if isinstance(steps, list) else [steps], 1):
        members = step if isinstance(step, dict) else {"run": step}
        scripts += [
            (f"Step {number}: {members.get('name', '')}" + ("" if name == "run" else f" ({name})"), _as_text(value))
            for name, value in members.items()
            if name != "name"
        ]
    return scripts


def _members(message: dict[str, Any], *shown_elsewhere: str) -> dict[str, str]:
    return {
        name: _shortened(_as_text(value), _MEMBER_CHARS)
        for name, value in message.items()
        if name not in _ENVELOPE and name not in shown_elsewhere and value not in (None, "", [], {})
    }


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _shortened(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}\n[... {len(text) - most:,} more characters, not shown here ...]\n{text[-most // 2 :]}"


ROUTES = [
    page("/jobs", list_jobs),
    page("/jobs/{job_id}", show),
    page("/jobs/{job_id}/output/{stream}", show_output),
    action("/jobs/{job_id}/stop", stop),
]
