"""Turning the words of `pigeon send` into a job's members."""

import json
import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from homing_pigeon.cli.sending import read_text
from homing_pigeon.errors import UsageError
from homing_pigeon.protocol.messages import MAX_FILES
from homing_pigeon.sender.messages import inline_file


def interpreter_command(text: str | None) -> Any:
    """`bash -e`, or a JSON list."""
    if text is None:
        return None
    try:
        return json.loads(text) if text.lstrip().startswith("[") else shlex.split(text)
    except ValueError as error:
        raise UsageError(f"--interpreter: {error}. Give a command, such as 'bash -e', or a JSON list.") from None


def variables(pairs: Sequence[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise UsageError("--env takes NAME=VALUE, and one of them has no `=`.")
    return dict(pair.split("=", 1) for pair in pairs)


def json_value(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{what} is not valid JSON: {error}.") from None


def runbook_steps(path: Path | None) -> Any:
    if path is None:
        return None
    runbook = json_value(read_text(path), str(path))
    return runbook.get("steps") if isinstance(runbook, dict) else runbook


def input_files(specs: Sequence[str], room: int) -> list[dict[str, str]]:
    """Each is `NAME=URL`, `NAME=PATH` or `PATH`. A folder is sent whole, less what is hidden or a link."""
    files = []
    for spec in specs:
        name, _, source = spec.partition("=") if "=" in spec else ("", "", spec)
        if "://" in source:
            files.append({"name": name, "url": source})
            continue
        for file_name, path in _local_files(name, Path(source)):
            room -= path.stat().st_size
            if room < 0 or len(files) >= MAX_FILES:
                raise UsageError(
                    f"--file: with {path} the job passes max_job_bytes or {MAX_FILES} files."
                    " Send fewer, or an archive, or give a URL."
                )
            files.append(inline_file(file_name, path.read_bytes()))
    return files


def _local_files(name: str, source: Path) -> Iterator[tuple[str, Path]]:
    if not name:
        name = source.name if source.is_absolute() or ".." in source.parts else source.as_posix()
    if source.is_file():
        yield name, source
        return
    if not source.is_dir():
        raise UsageError(f"--file: there is no file or folder {source}.")
    for folder, subfolders, file_names in os.walk(source):
        subfolders[:] = sorted(sub for sub in subfolders if not sub.startswith(".") and sub != "__pycache__")
        for path in (Path(folder, file_name) for file_name in sorted(file_names) if not file_name.startswith(".")):
            if path.is_file() and not path.is_symlink():
                yield (name / path.relative_to(source)).as_posix(), path
