"""`pigeon push` and `pigeon pull`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from rich import filesize, progress
from rich.console import Console

from homing_pigeon.cli.options import ConfigOption, JsonOption
from homing_pigeon.cli.printing import print_json
from homing_pigeon.cli.sending import KeyOption, TransportOption, sender_settings
from homing_pigeon.errors import Unavailable
from homing_pigeon.sender.client import Client, NoReply
from homing_pigeon.sender.transfer import Progress, TransferReport
from homing_pigeon.text import one_line

ExcludeOption = Annotated[
    list[str] | None,
    typer.Option("--exclude", metavar="GLOB", help="Leave out what matches, such as node_modules. Repeatable."),
]
AudienceOption = Annotated[str | None, typer.Option("--aud", metavar="RUNNER_ID", help="The runner, in a fleet.")]
_MOST_NAMED = 50


def push(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder whose content is sent.")],
    workspace: Annotated[str, typer.Option("--workspace", metavar="NAME", help="It is made if it is new.")],
    exclude: ExcludeOption = None,
    aud: AudienceOption = None,
    key_id: KeyOption = "",
    transport: TransportOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy a folder into a workspace, with modes, links and dotfiles.

    Only what differs is sent, and nothing is removed. If it is interrupted, the same command goes on from there.
    """
    with _client(config, key_id, transport) as client, _progress_bar(f"Pushing to {workspace}") as show:
        report = client.push(folder, workspace, exclude=exclude or (), progress=show, aud=aud)
    _finish(report, f"the {'new ' * report.workspace_created}workspace {workspace}", as_json=as_json)


def pull(
    workspace: Annotated[str, typer.Argument(metavar="WORKSPACE", help="A workspace or an offered folder.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where it goes. Files that differ are replaced.")],
    exclude: ExcludeOption = None,
    aud: AudienceOption = None,
    key_id: KeyOption = "",
    transport: TransportOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy a workspace into a folder, with modes, dotfiles and the links that stay inside it.

    Only what differs is fetched, and nothing is removed. If it is interrupted, the same command goes on from there.
    """
    with _client(config, key_id, transport) as client, _progress_bar(f"Pulling {workspace}") as show:
        report = client.pull(workspace, folder, exclude=exclude or (), progress=show, aud=aud)
    _finish(report, str(folder), as_json=as_json)


@contextmanager
def _client(config: Path | None, key_id: str, transport: str | None) -> Iterator[Client]:
    with Client(sender_settings(config, None, key_id), key_id=key_id, transport=transport) as client:
        try:
            yield client
        except (KeyboardInterrupt, NoReply, Unavailable):
            print("pigeon: the same command goes on from where this stopped.", file=sys.stderr)
            raise


@contextmanager
def _progress_bar(title: str) -> Iterator[Progress]:
    columns = (progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn())
    console = Console(stderr=True)
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        *columns,
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _finish(report: TransferReport, place: str, *, as_json: bool) -> NoReturn:
    if as_json:
        print_json(asdict(report))
        raise typer.Exit(0 if report.ok else 1)
    for what, paths in (("left out", report.skipped), ("did not arrive", report.failed)):
        for path, why in list(paths.items())[:_MOST_NAMED]:
            print(f"pigeon: {what}: {one_line(path)}: {one_line(why)}", file=sys.stderr)
        if len(paths) > _MOST_NAMED:
            print(f"pigeon: {what}: {len(paths) - _MOST_NAMED} more, which --json lists", file=sys.stderr)
    for path in report.runs_later[:_MOST_NAMED]:
        print(f"pigeon: read {one_line(path)} before you run git there: it can name programs to run", file=sys.stderr)
    failed = f", {len(report.failed)} failed" if report.failed else ""
    moved = filesize.decimal(report.content_bytes)
    print(f"Copied {report.changed} entries ({moved}) to {place}; {report.unchanged} were the same{failed}.")
    raise typer.Exit(0 if report.ok else 1)
