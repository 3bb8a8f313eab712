"""`pigeon quarantine`."""

from pathlib import Path
from typing import Annotated

from homing_pigeon.cli.options import ConfigOption, JobArgument, JsonOption, LimitOption, Option, Subcommands
from homing_pigeon.cli.printing import print_fields, print_json, print_rows
from homing_pigeon.cli.state import open_box
from homing_pigeon.control.operations import records
from homing_pigeon.text import one_line

app = Subcommands("List, show and release the outputs of jobs that crossed a tripwire.")


@app.command("list")
def list_(config: ConfigOption = None, limit: LimitOption = 50, as_json: JsonOption = False) -> None:
    """List the jobs that crossed a tripwire, newest first."""
    columns = ("job_id", "at", "tripwire", "act", "av_verdict", "state", "bytes")
    with open_box(config, quiet=as_json) as client:
        print_rows(
            client.call(records.quarantined, limit), columns, as_json=as_json, empty="No job has crossed a tripwire."
        )


@app.command()
def show(job_id: JobArgument, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Show what one such job did, and name the files that were kept."""
    with open_box(config, quiet=as_json) as client:
        entry = client.call(records.quarantine_entry, job_id)
        print_json(entry) if as_json else print_fields(entry)


@app.command()
def release(
    job_id: JobArgument,
    to: Annotated[Path, Option(metavar="FOLDER", help="Where to put it.")] = Path(),
    config: ConfigOption = None,
) -> None:
    """Move a job's outputs out of quarantine into a folder of yours. The sender still gets nothing."""
    with open_box(config) as client:
        print(one_line(f"Moved to {client.call(records.release, job_id, to.absolute())}"))
