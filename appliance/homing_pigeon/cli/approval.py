"""`pigeon approve`, `deny`, `pause` and `resume`."""

from dataclasses import asdict
from typing import Annotated

from homing_pigeon.cli.options import Argument, ConfigOption, JobArgument, JsonOption, Option
from homing_pigeon.cli.printing import print_rows
from homing_pigeon.cli.state import open_box
from homing_pigeon.control.operations import approvals, box, grants
from homing_pigeon.errors import PigeonError

_LISTED = ("job_id", "key_name", "expires_at", "title")


def approve(
    job_id: Annotated[str | None, Argument(metavar="[ID]", help="Without one, list the jobs that wait.")] = None,
    show: Annotated[bool, Option("--show", help="Print all that the job would run, and decide nothing.")] = False,
    digest: Annotated[str, Option(metavar="HEX", help="Approve only if its card still has this digest.")] = "",
    for_good: Annotated[
        bool,
        Option("--for-good", help="Grant the hosts that it asks for until you revoke them, not for an hour."),
    ] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Let a held job run, once and exactly as --show prints it, or grant the hosts that it asks for."""
    with open_box(config, quiet=as_json) as client:
        if job_id is None:
            rows = [{name: asdict(request)[name] for name in _LISTED} for request in client.call(approvals.waiting)]
            print_rows(rows, _LISTED, as_json=as_json, empty="No job is waiting for approval.")
            return
        card = client.call(approvals.card, job_id)
        if show:
            print(card.text)
            return
        if not card.request.digest.startswith(digest.strip().lower()):
            raise PigeonError(f"Job {card.request.job_id} has another digest now. Read it again with --show.")
        request = client.call(approvals.decide, card.request.token, "approved", for_good)
        print(f"Approved {request.job_id} (digest {request.digest[:16]}).")
        if request.asks_for_hosts:
            print(*(line for line in card.text.splitlines(keepends=True) if line.startswith("WARNING")), sep="", end="")
            for grant in client.call(grants.list_grants):
                if grant.job_id == request.job_id:
                    print(f"{grant.key_name} may reach {grant.host} {grant.term}. Undo: pigeon grant revoke {grant.id}")


def deny(job_id: JobArgument, config: ConfigOption = None) -> None:
    """Reject a held job. Its sender gets a signed rejection."""
    with open_box(config) as client:
        token = client.call(approvals.card, job_id).request.token
        print(f"Denied {client.call(approvals.decide, token, 'denied').job_id}.")


def pause(config: ConfigOption = None) -> None:
    """End running jobs and reject waiting and new ones, across restarts, until `pigeon resume`."""
    with open_box(config) as client:
        client.call(box.pause)
        if client.runner == "running":
            print("Paused. Running jobs are ended and new ones rejected until `pigeon resume`.")
        else:
            print("Paused. When the runner starts, it rejects every job until `pigeon resume`.")


def resume(config: ConfigOption = None) -> None:
    """Take jobs again after `pigeon pause` or /stop."""
    with open_box(config) as client:
        print("Resumed." if client.call(box.resume) else "The box was not paused.")
