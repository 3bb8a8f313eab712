"""`pigeon workspace`: list and remove workspaces, and review or undo what jobs changed."""

import json
from dataclasses import asdict
from typing import Annotated

from homing_pigeon.cli.asking import at_a_terminal, confirm
from homing_pigeon.cli.options import Argument, ConfigOption, JsonOption, Option, Subcommands
from homing_pigeon.cli.printing import print_rows
from homing_pigeon.cli.state import open_box
from homing_pigeon.control.client import ControlClient
from homing_pigeon.control.operations import changes, workspaces
from homing_pigeon.errors import PigeonError, UsageError
from homing_pigeon.text import printable

app = Subcommands("List and remove workspaces, and review or undo what jobs changed in them.")

FolderArgument = Annotated[str, Argument(metavar="NAME", help="A folder that has `review` set.")]
YesOption = Annotated[bool, Option("--yes", "-y", help="Ask nothing.")]


@app.command("list")
def list_(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List workspaces with their keys and sizes."""
    with open_box(config, quiet=as_json) as box:
        rows = [asdict(each) for each in box.call(workspaces.list_all)]
        print_rows(
            rows, ("name", "key", "bytes", "used_at", "path"), as_json=as_json, empty="No job has made a workspace."
        )


@app.command()
def remove(
    name: str,
    key: Annotated[str | None, Option("--key", metavar="NAME", help="Whose, if several keys have one.")] = None,
    config: ConfigOption = None,
) -> None:
    """Delete a workspace and all that is in it. A folder that you offered is never touched."""
    with open_box(config) as box:
        box.call(workspaces.remove, name, key)
        print(f"Removed {name}.")


@app.command()
def diff(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="A folder that has `review` set.")] = None,
    job: Annotated[str | None, Option("--job", metavar="ID", help="Show this job's changes instead.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the changes that wait for review in a folder, or those of one job in any workspace."""
    if not (name or job):
        raise UsageError("Name a folder that is under review, or give a job with --job.")
    client = ControlClient(config)
    shown = client.call(changes.job_changes, job) if job else client.call(changes.diff, name or "")
    if as_json:
        print(json.dumps(asdict(shown), indent=2))
    elif isinstance(shown, changes.FolderReview):
        _print_review(shown)
    else:
        print(printable(shown.report.diff()), end="")
        _print_reasons("Not tracked", shown.untracked)
        print(f"Job {shown.job_id} in {shown.workspace}: {shown.report.counts()}")
        if shown.note:
            print(f"Note: {shown.note}.")


@app.command()
def apply(name: FolderArgument, yes: YesOption = False, config: ConfigOption = None) -> None:
    """Show the changes that wait, and write them to your folder, unless you have changed one of the files."""
    client = ControlClient(config)
    review = client.call(changes.diff, name)
    _print_review(review)
    if review.report.is_empty:
        return
    if any(file.conflict for file in review.report.files):
        advice = f"Drop those changes with `pigeon workspace discard {name} PATH...`, and apply again"
        raise PigeonError(f"Nothing was applied, because of the paths under `Cannot be applied`. {advice}.")
    _require_consent(f"Apply this to {review.path}?", yes=yes)
    count = client.call(changes.apply, name, review.digest)
    print(f"Applied to {review.path}: {count:,} changed path{'s' * (count != 1)}.")


@app.command()
def discard(
    name: FolderArgument,
    paths: Annotated[list[str] | None, Argument(metavar="[PATH]...", help="Only these files or folders.")] = None,
    yes: YesOption = False,
    config: ConfigOption = None,
) -> None:
    """Drop the changes that wait for review. Your folder is not touched."""
    client, digest = ControlClient(config), None
    if not yes:
        review = client.call(changes.diff, name)
        digest, what = review.digest, ", ".join(paths) if paths else f"all that waits ({review.report.counts()[:-1]})"
        if not review.report.is_empty:
            _require_consent(printable(f"In {name}, discard {what}?"), yes=False)
    client.call(changes.discard, name, paths, digest)
    print(f"Discarded. Jobs in {name} see your own version of {'those paths' if paths else 'the folder'}.")


@app.command()
def undo(job_id: Annotated[str, Argument(metavar="ID")], config: ConfigOption = None) -> None:
    """Take back what a job changed in its workspace, unless one of those files has changed since."""
    undone = ControlClient(config).call(changes.undo, job_id)
    count = sum(undone.counts.values())
    restored = "1 path is as it was" if count == 1 else f"{count:,} paths are as they were"
    print(f"Undid {undone.job_id} in {undone.workspace}: {restored}.")
    _print_reasons("Left as it is", undone.left)
    print(f"To have its changes again: pigeon workspace undo {undone.undo_id}")


def _print_review(review: changes.FolderReview) -> None:
    """The overview comes last, where it is still on the screen after a long diff."""
    if review.report.is_empty:
        print(f"No changes wait for review in {review.folder}.")
    else:
        print(printable(f"{review.report.diff()}\nWaiting in {review.folder}: {review.report.overview()}"), flush=True)


def _print_reasons(title: str, reasons: dict[str, str]) -> None:
    for path, why in reasons.items():
        print(f"{title}: {path} ({why})")


def _require_consent(question: str, *, yes: bool) -> None:
    if not (yes or at_a_terminal()):
        raise UsageError("Nothing was changed: there is no terminal to ask at. Pass --yes.")
    if not (yes or confirm(question, default=False)):
        raise PigeonError("Nothing was changed.")
