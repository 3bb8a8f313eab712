"""Turn the words of `pigeon send` into a job's members."""

import json
import os
import shlex
import stat
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from homing_pigeon.cli.sending import read_text
from homing_pigeon.errors import UsageError
from homing_pigeon.protocol.messages import MAX_FILES
from homing_pigeon.sender.messages import inline_file
from homing_pigeon.text import one_line

_TOOL_FOLDERS = (".git", ".hg", ".svn", ".venv", ".tox", ".mypy_cache", ".pytest_cache", ".ruff_cache", "__pycache__")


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


def extra_members(pairs: Sequence[str]) -> dict[str, Any]:
    """Each is `NAME=TEXT`, or `NAME:=JSON` for a number, a flag or a list."""
    members = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise UsageError("--with takes NAME=TEXT or NAME:=JSON, and one of them has no `=`.")
        members[name.removesuffix(":")] = json_value(value, f"--with {name[:-1]}") if name.endswith(":") else value
    return members


def input_files(specs: Sequence[str], room: int) -> list[dict[str, Any]]:
    """Each is `NAME=URL`, `NAME=PATH` or `PATH`. What is left out of a folder is named on stderr."""
    files: list[dict[str, Any]] = []
    for spec in specs:
        name, _, source = spec.partition("=") if "=" in spec and not os.path.lexists(spec) else ("", "", spec)
        if "://" in source:
            files.append({"name": name, "url": source})
            continue
        for file_name, path in _local_files(name, Path(source)):
            status = path.stat()
            room -= status.st_size
            if room < 0 or len(files) >= MAX_FILES:
                raise UsageError(
                    f"--file: with {path} the job passes max_job_bytes or {MAX_FILES} files."
                    " Copy them with `pigeon push DIR --workspace NAME`, or give a URL."
                )
            executable = {"executable": True} if status.st_mode & stat.S_IXUSR else {}
            files.append(inline_file(file_name, path.read_bytes()) | executable)
    return files


def _local_files(name: str, source: Path) -> Iterator[tuple[str, Path]]:
    if not name:
        name = source.name if source.is_absolute() or ".." in source.parts else source.as_posix()
    if source.is_file():
        yield name, source
        return
    if not source.is_dir():
        raise UsageError(f"--file: there is no file or folder {source}.")
    pending = sorted(source.iterdir(), reverse=True)
    while pending:
        path = pending.pop()
        if why := _why_left_out(path):
            print(f"pigeon: --file leaves out {one_line(str(path))}, {why}. `pigeon push` sends it.", file=sys.stderr)
        elif path.is_dir():
            pending += sorted(path.iterdir(), reverse=True)
        elif path.is_file():
            yield (name / path.relative_to(source)).as_posix(), path


def _why_left_out(path: Path) -> str | None:
    if path.is_symlink():
        return "a link"
    if path.is_dir() and path.name in _TOOL_FOLDERS:
        return "a tool's own folder"
    if path.is_dir() and not any(path.iterdir()):
        return "an empty folder"
    return None
