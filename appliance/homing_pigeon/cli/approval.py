"""The owner's word on jobs: approve, deny, pause and resume."""

from dataclasses import asdict
from typing import Annotated

import typer

from homing_pigeon.cli.options import ConfigOption, JsonOption
from homing_pigeon.cli.printing import print_rows
from homing_pigeon.cli.state import open_context
from homing_pigeon.jobs.approval import Approvals
from homing_pigeon.store import pause as switch
from homing_pigeon.text import one_line

_LISTED = ("job_id", "key_name", "expires_at", "title")


def approve(
    job_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Without one, list the jobs that wait.")] = None,
    show: Annotated[bool, typer.Option("--show", help="Print all that the job would run, and decide nothing.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Let a held job run, once and exactly as --show prints it."""
    approvals = Approvals(open_context(config))
    if job_id is None:
        rows = [{name: asdict(request)[name] for name in _LISTED} for request in approvals.waiting()]
        print_rows(rows, _LISTED, as_json=as_json, empty="No job is waiting for approval.")
        return
    request = approvals.for_job(one_line(job_id.strip()))
    if show:
        print(approvals.card(request).whole)
    else:
        approvals.decide(request.token, "approved", "the terminal")
        print(f"Approved {request.job_id} (digest {request.digest[:16]}).")


def deny(job_id: Annotated[str, typer.Argument(metavar="ID")], config: ConfigOption = None) -> None:
    """Reject a held job. Its sender gets a signed rejection."""
    approvals = Approvals(open_context(config))
    request = approvals.decide(approvals.for_job(one_line(job_id.strip())).token, "denied", "the terminal")
    print(f"Denied {request.job_id}.")


def pause(config: ConfigOption = None) -> None:
    """End running jobs and reject waiting and new ones, across restarts, until `pigeon resume`."""
    switch.pause(open_context(config), "the terminal")
    print("Paused. Running jobs are ended and new ones rejected until `pigeon resume`.")


def resume(config: ConfigOption = None) -> None:
    """Take jobs again after `pigeon pause` or /stop."""
    print("Resumed." if switch.resume(open_context(config)) else "The box was not paused.")
