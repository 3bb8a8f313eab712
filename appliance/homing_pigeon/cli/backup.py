"""`pigeon backup` and `pigeon restore`."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Annotated

import typer

from homing_pigeon.cli.asking import tell
from homing_pigeon.cli.options import ConfigOption
from homing_pigeon.config.settings import Settings
from homing_pigeon.control.backup.reading import BackupReader
from homing_pigeon.control.backup.restoring import restore_backup
from homing_pigeon.control.backup.writing import write_backup
from homing_pigeon.control.locate import locate_box
from homing_pigeon.errors import ConfigError, UsageError
from homing_pigeon.protocol.fields import format_time
from homing_pigeon.system.disk import keep_private, sync
from homing_pigeon.system.home import expand_home
from homing_pigeon.text import one_line
from homing_pigeon.workspaces.exposure import shown_to_jobs

_MOST_NAMED = 20


def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write it. - is standard output.")],
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    config: ConfigOption = None,
) -> None:
    """Save the config, the state and the workspaces to one file. The runner may be running."""
    location = locate_box(config)
    if isinstance(loaded := location.loaded, ConfigError):
        raise loaded
    piped = str(file) == "-"
    if piped and sys.stdout.isatty():
        raise UsageError("A backup is not text. Name a file, or redirect the output to one.")
    if not piped and (shown := _folder_that_jobs_read(expand_home(file), loaded.settings)):
        raise UsageError(f"Jobs can read {shown}, and a backup holds the box's secrets. Write it somewhere else.")
    with nullcontext(sys.stdout.buffer) if piped else _new_file(expand_home(file), force=force) as destination:
        report = write_backup(location.base_dir, loaded, destination)
    say = tell if piped else print
    say(one_line(f"Saved {report.files} files, {report.size / 1e6:.1f} MB, to {'standard output' if piped else file}."))
    say("The backup holds the box's secrets and is not encrypted. Keep it as you keep the config.")
    if variables := sorted({source for source in loaded.sources.values() if source.startswith("environment")}):
        say(one_line(f"It does not hold the settings from the {', '.join(variables)}."))
    for folder in loaded.settings.private_paths:
        if os.access(folder / "agent.json", os.F_OK) and not folder.is_relative_to(location.base_dir.resolve()):
            say(one_line(f"It does not hold the agent's home. Stop the agent, and copy {folder} too."))
    for skipped in report.skipped[:_MOST_NAMED]:
        tell(one_line(f"Left out: {skipped}", 300))
    if len(report.skipped) > _MOST_NAMED:
        tell(f"Left out: {len(report.skipped) - _MOST_NAMED} more.")


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file from `pigeon backup`. - is standard input.")],
    force: Annotated[
        bool, typer.Option("--force", help="Restore over a stopped box, setting its files aside.")
    ] = False,
    base_dir: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="The state folder. Default: this config's, or else the backup's."),
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Bring back a box from a backup. No job runs twice, and a key that was revoked here stays revoked."""
    with nullcontext(sys.stdin.buffer) if str(file) == "-" else expand_home(file).open("rb") as source:
        folder = base_dir and expand_home(base_dir).absolute()
        report = restore_backup(BackupReader(source), config, folder, force=force)
    print(one_line(f"Restored the box of {format_time(report.made_at)} to {report.base_dir}."))
    print(f"Jobs issued up to {format_time(report.refused_until)} will not run; send those that you miss again.")
    if report.kept:
        print(one_line(f"Kept from since the backup: {', '.join(report.kept)}."))
    for path in report.set_aside:
        print(one_line(f"What was there before is in {path}"))
    if not report.sandboxed:
        print("The restored config runs jobs WITHOUT the sandbox, with all your rights. See `pigeon posture`.")
    print("Check `pigeon key list`, then start the runner.")


def _folder_that_jobs_read(file: Path, settings: Settings) -> Path | None:
    """The offered folder, bind or workspace that `file` would be in, if there is one."""
    folders = [*shown_to_jobs(settings), settings.base_dir / "workspaces"]
    return next((folder for folder in folders if file.parent.resolve().is_relative_to(folder.resolve())), None)


@contextmanager
def _new_file(path: Path, *, force: bool) -> Iterator[IO[bytes]]:
    """A private file that gets its name only once it is whole."""
    if path.is_dir() or not path.parent.is_dir():
        raise UsageError(f"Cannot write a file at {path}. Name a file in a folder that exists.")
    if path.exists() and not (force and path.is_file()):
        raise UsageError(f"{path} exists. Choose another name, or pass --force to replace an older backup.")
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".", suffix=".part")
    try:
        with os.fdopen(descriptor, "wb") as file:
            keep_private(Path(name))
            yield file
            file.flush()
            sync(descriptor)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)
