"""`pigeon quarantine`."""

from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from homing_pigeon.cli.options import ConfigOption, JsonOption, LimitOption
from homing_pigeon.cli.printing import print_fields, print_json, print_rows
from homing_pigeon.cli.state import open_context
from homing_pigeon.oracle.watch.quarantine import Quarantine
from homing_pigeon.store import audit
from homing_pigeon.workspaces.trees import walk

app = typer.Typer(help="List, show and release the outputs of jobs that tripped a wire.")
JobArgument = Annotated[str, typer.Argument(metavar="JOB_ID")]
_FILES_NAMED = 200


@app.command("list")
def list_(config: ConfigOption = None, limit: LimitOption = 50, as_json: JsonOption = False) -> None:
    """List trips, newest first."""
    columns = ("job_id", "at", "tripwire", "act", "av_verdict", "state", "bytes")
    rows = Quarantine(open_context(config).db).entries(limit)
    print_rows(rows, columns, as_json=as_json, empty="No job has tripped a wire.")


@app.command()
def show(job_id: JobArgument, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Tell the story of one trip, and name the files that were kept."""
    entry = Quarantine(open_context(config).db).entry(job_id)
    if entry["state"] == "kept":
        files = (found for found in walk(entry["path"]) if not found.is_dir(follow_symlinks=False))
        entry["files"] = sorted(str(Path(file.path).relative_to(entry["path"])) for file in islice(files, _FILES_NAMED))
    print_json(entry) if as_json else print_fields(entry)


@app.command()
def release(
    job_id: JobArgument,
    to: Annotated[Path, typer.Option(metavar="FOLDER", help="Where to put it.")] = Path(),
    config: ConfigOption = None,
) -> None:
    """Move a job's outputs out of quarantine into a folder of yours. The sender still gets nothing."""
    context = open_context(config)
    target = Quarantine(context.db).release(job_id, to)
    audit.record(context.db, "released", job_id, str(target), keep=context.settings.security.audit_max_lines)
    print(f"Moved to {target}")
